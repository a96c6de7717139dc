"""Makes `onnxruntime` another name for this package."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

PACKAGE = "strop.onnxruntime"
STAND_IN = os.path.join(os.path.dirname(__file__), "_stand_in")


def alias_loaded_modules() -> None:
    for name, module in list(sys.modules.items()):
        if name == PACKAGE or name.startswith(f"{PACKAGE}."):
            sys.modules[name.removeprefix("strop.")] = module


class Aliases:
    """Without it, a submodule would be run once under each name, and have two of every class."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.startswith("onnxruntime.") and importlib.util.find_spec(f"strop.{name}") is not None:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        importlib.import_module(f"strop.{module.__name__}")
        alias_loaded_modules()  # An import returns what it finds in `sys.modules` at its end.


def take_the_name() -> None:
    sys.meta_path.insert(0, Aliases())
    alias_loaded_modules()


def shadow_onnxruntime() -> None:
    """Puts a module and a distribution of that name ahead of any that is installed, here and in child processes."""
    sys.path.insert(0 if getattr(sys.flags, "safe_path", sys.flags.isolated) else 1, STAND_IN)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [STAND_IN, os.environ.get("PYTHONPATH")]))
