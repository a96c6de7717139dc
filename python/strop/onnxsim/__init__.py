"""Stands in for onnx-simplifier: `from strop.onnxsim import simplify`, or `python -m strop.onnxsim IN OUT`."""

from __future__ import annotations

import os
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from strop import CheckFailed, Error, __version__
from strop._optimize import Fill
from strop.onnxsim._request import DEFAULT_ATOL, DEFAULT_RTOL, DEFAULT_THRESHOLD, Request, Shapes

if TYPE_CHECKING:
    from onnx import ModelProto

    Rewriter = Callable[[ModelProto], ModelProto | bool | None]

__all__ = ["__version__", "simplify"]

_MAX_REWRITER_ROUNDS = 20
_PROTOBUF_LIMIT = 2**31 - 1


def simplify(
    model: str | os.PathLike[str] | ModelProto,
    check_n: int = 0,
    perform_optimization: bool = True,
    skip_fuse_bn: bool = False,
    overwrite_input_shapes: Shapes = None,
    test_input_shapes: Shapes = None,
    skipped_optimizers: Sequence[str] | None = None,
    skip_constant_folding: bool = False,
    skip_shape_inference: bool = False,
    input_data: Mapping[str, Any] | None = None,
    dynamic_input_shape: bool = False,
    custom_lib: str | None = None,
    include_subgraph: bool = False,
    unused_output: Sequence[str] | None = None,
    tensor_size_threshold: str = DEFAULT_THRESHOLD,
    mutable_initializer: bool = False,
    *,
    initializers_as_constants: bool = True,
    inline_functions: bool = False,
    import_custom_schemas: bool = True,
    input_shapes: Shapes = None,
    target_opset_version: int | Literal["latest"] | None = None,
    extra_optimizers: Sequence[str] | None = None,
    custom_rewriter: Rewriter | None = None,
    function_rewrite_rules: Sequence[Any] | None = None,
    check_rtol: float = DEFAULT_RTOL,
    check_atol: float = DEFAULT_ATOL,
    input_fill: Fill = "random",
    providers: Sequence[Any] | None = None,
    gemm_fusion_backend: str = "ort_cpu",
    profile: str | None = None,
    ort_profile: str | None = None,
    merge_ort_profile: bool = False,
    output_path: str | os.PathLike[str] | None = None,
    external_data_threshold: str = "2GB",
    certify: bool | None = None,
) -> tuple[ModelProto, bool]:
    """Returns the simplified model, and whether it passed the check. docs/optimize.md lists what differs.

    The result is always checked. Where that cannot be done in full, the flag is False only if `check_n` asked for it.
    """
    import onnx  # Only this function needs it, and the command line starts faster without.

    if function_rewrite_rules:
        raise Error("function_rewrite_rules is not supported: pass a custom_rewriter instead")
    if input_shapes is not None:
        warnings.warn("input_shapes is now overwrite_input_shapes and test_input_shapes", stacklevel=2)
        overwrite_input_shapes = test_input_shapes = input_shapes
    unused = {
        "custom_lib": custom_lib,
        "dynamic_input_shape": dynamic_input_shape,
        "extra_optimizers": extra_optimizers,
        "profile": profile,
        "ort_profile": ort_profile,
        "merge_ort_profile": merge_ort_profile,
        "certify": certify,
    }
    for name in (name for name, value in unused.items() if value):
        warnings.warn(f"{name} has no effect", stacklevel=2)
    request = Request(
        check_n=check_n,
        skipped_passes=(skipped_optimizers or ()) if perform_optimization else None,
        skip_fuse_bn=skip_fuse_bn,
        skip_constant_folding=skip_constant_folding,
        overwrite_input_shapes=overwrite_input_shapes,
        test_input_shapes=test_input_shapes,
        input_data=input_data,
        unused_output=unused_output or (),
        tensor_size_threshold=tensor_size_threshold,
        mutable_initializer=mutable_initializer,
        initializers_as_constants=initializers_as_constants,
        inline_functions=inline_functions,
        target_opset=target_opset_version,
        check_rtol=check_rtol,
        check_atol=check_atol,
        input_fill=input_fill,
        external_data_threshold=external_data_threshold if output_path else None,
    )
    with tempfile.TemporaryDirectory() as folder:
        output = Path(output_path or Path(folder, "simplified.onnx"))
        try:
            passed = request.passed(request.run(_source(model, folder), output))
            if custom_rewriter is not None:
                passed &= _alternate(custom_rewriter, request.again(), output, folder)
        except CheckFailed as failure:
            warnings.warn(f"the model is returned as it was, since {failure}", stacklevel=2)
            return (model if isinstance(model, onnx.ModelProto) else onnx.load(model)), False
        return onnx.load(output), passed


def _source(model: str | os.PathLike[str] | ModelProto, folder: str) -> str | os.PathLike[str] | bytes:
    """A path or bytes. A model that is too large for one message goes through a file with external data."""
    import onnx
    from google.protobuf.message import EncodeError

    if not isinstance(model, onnx.ModelProto):
        return model
    try:
        if len(encoded := model.SerializeToString()) <= _PROTOBUF_LIMIT:
            return bytes(encoded)
    except (EncodeError, ValueError):
        pass
    copy = onnx.ModelProto()  # Saving empties the tensors of the model that it is given.
    copy.CopyFrom(model)
    path = Path(tempfile.mkdtemp(dir=folder), "large.onnx")
    onnx.save(copy, path, save_as_external_data=True, convert_attribute=True)
    return path


def _alternate(rewriter: Rewriter, request: Request, path: Path, folder: str) -> bool:
    """Takes turns with the user's rewriter on the model at `path`, until one of the two has nothing left to do."""
    import onnx

    passed = True
    for _ in range(_MAX_REWRITER_ROUNDS):
        model = onnx.load(path)
        result = rewriter(model)
        if result is False:
            break
        report = request.run(_source(result if isinstance(result, onnx.ModelProto) else model, folder), path)
        passed &= request.passed(report)
        if not report["rules"]:
            break
    return passed
