"""Runs a Python program in which `import onnxruntime` gives `strop.onnxruntime`.

usage: python -m strop.onnxruntime SCRIPT [ARGUMENT ...]
       python -m strop.onnxruntime -m MODULE [ARGUMENT ...]

example: python -m strop.onnxruntime -m piper -m voice.onnx -f hello.wav -- Hello
"""

import importlib.util
import os
import runpy
import sys

from strop.onnxruntime._alias import shadow_onnxruntime


def has_module(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except (ImportError, ValueError):
        return False


def refuse(message: str) -> int:
    print(f"strop.onnxruntime: error: {message}", file=sys.stderr)
    return 2


def main() -> int:
    shadow_onnxruntime()
    match sys.argv[1:]:
        case ["-h" | "--help", *_]:
            print(__doc__, end="")
        case ["-m", module, *arguments]:
            if not has_module(module):
                return refuse(f"there is no module '{module}'")
            sys.argv[:] = [module, *arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *arguments] if not script.startswith("-"):
            if not os.path.exists(script):
                return refuse(f"there is no file '{script}'")
            sys.argv[:] = [script, *arguments]
            if not getattr(sys.flags, "safe_path", sys.flags.isolated):
                sys.path[0] = os.path.dirname(
                    os.path.realpath(script)
                )  # In place of the current folder, as Python does.
            runpy.run_path(script, run_name="__main__")
        case _:
            return refuse("give a script, or -m and a module. --help has an example")
    return 0


if __name__ == "__main__":
    sys.exit(main())
