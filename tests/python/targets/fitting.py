"""Targets written on the spot, and models fitted to them."""

import warnings

import numpy as np
import onnx
import strop
from support import assert_same, run_onnxruntime, run_strop

RNG = np.random.default_rng(0)


def floats(*shape, scale=2):
    return (scale * RNG.standard_normal(shape)).astype(np.float32)


def target(folder, *lines):
    """The path of a target that accelerates whatever the lines do not name."""
    path = folder / "board.target"
    path.write_text("\n".join(["strop-target: 1", "unlisted: accelerated", *lines]))
    return path


def declared(model):
    """The model with its outputs' types, which ONNX's checker wants."""
    return onnx.shape_inference.infer_shapes(model)


def placed(model, described, **options):
    return strop.inspect(model.SerializeToString(), target=described, **options)["target"]


def fit(model, feed, atol=1e-5, **options):
    """Optimises, and checks that the result is valid and that ONNX Runtime gives the original's answers on it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        report = strop.optimize(declared(model).SerializeToString(), threads=1, **options)
    assert report["check"]["verdict"] == "same" and not report["left_out"], report["text"]
    result = onnx.load_from_string(report["model"])
    onnx.checker.check_model(result, full_check=True)
    assert_same(run_onnxruntime(result, feed), run_strop(model, feed, simplify=False), atol=atol)
    return result, report


def operators(model):
    return [node.op_type for node in model.graph.node]
