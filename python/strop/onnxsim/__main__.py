"""onnx-simplifier's command line."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import strop
from strop.onnxsim._passes import PASSES
from strop.onnxsim._request import DEFAULT_ATOL, DEFAULT_RTOL, DEFAULT_THRESHOLD, Request

PROGRAM = "python -m strop.onnxsim"

# What Strop does in any case, or has no need of.
SILENT: dict[str, dict[str, Any]] = {
    "--include-subgraph": {"action": "store_true"},
    "--skip-shape-inference": {"action": "store_true"},
    "--skip-schema-import": {"action": "store_true"},
    "--enable-onnxruntime-optimization": {"action": "store_true"},
    "--no-certify": {"action": "store_true"},
}
IGNORED: dict[str, dict[str, Any]] = {
    "--dynamic-input-shape": {"action": "store_true"},
    "--enable-fuse-bn": {"action": "store_true"},
    "--custom-lib": {},
    "--enable-optimization": {"nargs": "+"},
    "--providers": {"nargs": "+"},
    "--cuda": {"action": "store_true"},
    "--certify": {"action": "store_true"},
    "--profile": {"nargs": "?", "const": True},
    "--ort-profile": {"nargs": "?", "const": True},
    "--merge-ort-profile": {"action": "store_true"},
    "--node-reduction-plot": {"nargs": "?", "const": True},
    "--graph-diff": {"action": "store_true"},
}
RENAMED = {"--input-shape": "--overwrite-input-shape", "--skip-optimizer": "--skip-optimization"}


def opset(text: str) -> int | Literal["latest"]:
    return "latest" if text == "latest" else int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(PROGRAM, description="Simplifies an ONNX model, with onnx-simplifier's flags.")
    add = parser.add_argument
    add("input_model", nargs="?")
    add("output_model", nargs="?")
    add("check_n", nargs="?", type=int, default=0, help="how many sets of inputs to check with; at least 2 are used")
    add("--overwrite-input-shape", nargs="+", metavar="NAME:SIZES", help="fix shapes, as in input:1,3,224,224")
    add("--test-input-shape", nargs="+", metavar="NAME:SIZES", help="shapes for the check alone")
    add("--input-data-path", nargs="+", metavar="NAME:FILE", help=".npy files for the check")
    add("--input-fill", choices=["random", "ones", "zeros", "arange"], default="random")
    add("--check-rtol", type=float, default=DEFAULT_RTOL)
    add("--check-atol", type=float, default=DEFAULT_ATOL)
    add("--skip-optimization", nargs="*", metavar="PASS", help="skip these passes, or all of them")
    add("--skip-fuse-bn", action="store_true")
    add("--skip-constant-folding", action="store_true")
    add("--unused-output", nargs="+", default=(), metavar="NAME", help="remove these outputs")
    add("--no-large-tensor", nargs="?", const="1KB", default=DEFAULT_THRESHOLD, metavar="SIZE")
    add("--mutable-initializer", action="store_true", help="keep initializers among the inputs")
    add("--initializers-as-non-constants", action="store_true")
    add("--inline-functions", action="store_true")
    add("--target-opset", type=opset, metavar="N|latest")
    add("--save-as-external-data", action="store_true", help="put the weights in OUTPUT_MODEL.data")
    add("--external-data-threshold", metavar="SIZE")
    add("--list-default-optimizers", action="store_true")
    add("--list-other-optimizers", action="store_true")
    add("-v", "--version", action="version", version=f"strop {strop.__version__}")
    for old, new in RENAMED.items():
        add(old, nargs="+", help=f"now {new}")
    for flag, settings in (SILENT | IGNORED).items():
        add(flag, help="has no effect", **settings)
    return parser


def attribute(flag: str) -> str:
    return flag.removeprefix("--").replace("-", "_")


def split_names(texts: Sequence[str] | None) -> dict[str, str]:
    """Splits at the last colon, since `input:0` is a legal name."""
    return {name: value for name, _, value in (text.rpartition(":") for text in texts or ())}


def parse_shapes(texts: Sequence[str] | None) -> dict[str, list[int]]:
    try:
        return {name: [int(size) for size in sizes.split(",") if sizes] for name, sizes in split_names(texts).items()}
    except ValueError:
        raise strop.Error(f"{' '.join(texts or ())} is not a shape: write it as in input:1,3,224,224") from None


def make_request(arguments: argparse.Namespace) -> Request:
    for flag in IGNORED:
        if getattr(arguments, attribute(flag)):
            warnings.warn(f"{flag} has no effect", stacklevel=1)
    for old, new in RENAMED.items():
        if value := getattr(arguments, attribute(old)):
            warnings.warn(f"{old} is now {new}", stacklevel=1)
            setattr(arguments, attribute(new), value)
    return Request(
        check_n=arguments.check_n,
        skipped_passes=None if arguments.skip_optimization == [] else arguments.skip_optimization or (),
        skip_fuse_bn=arguments.skip_fuse_bn,
        skip_constant_folding=arguments.skip_constant_folding,
        overwrite_input_shapes=parse_shapes(arguments.overwrite_input_shape),
        test_input_shapes=parse_shapes(arguments.test_input_shape),
        input_data={name: Path(file) for name, file in split_names(arguments.input_data_path).items()},
        unused_output=arguments.unused_output,
        tensor_size_threshold=arguments.no_large_tensor,
        mutable_initializer=arguments.mutable_initializer,
        initializers_as_constants=not arguments.initializers_as_non_constants,
        inline_functions=arguments.inline_functions,
        target_opset=arguments.target_opset,
        check_rtol=arguments.check_rtol,
        check_atol=arguments.check_atol,
        input_fill=arguments.input_fill,
        external_data_threshold="0B" if arguments.save_as_external_data else arguments.external_data_threshold,
    )


def simplify_file(arguments: argparse.Namespace) -> int:
    request = make_request(arguments)
    report = request.run(arguments.input_model, arguments.output_model)
    print(report["text"], end="")
    return 0 if request.passed(report) else 3


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_args()
    if arguments.list_default_optimizers or arguments.list_other_optimizers:
        print("".join(f"{name}\n" for name in PASSES if arguments.list_default_optimizers), end="")
        return 0
    if arguments.output_model is None:
        parser.error("input_model and output_model are required")
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        return simplify_file(arguments)
    except (strop.Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, strop.CheckFailed) else 2


if __name__ == "__main__":
    sys.exit(main())
