"""Quantised copies of the models: `python -m bench.suite.quantised KIND NAME ...`."""

import argparse
import logging
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import onnx

from bench.suite.catalog import MODELS, STATICALLY_QUANTISED
from bench.suite.export import exported
from bench.suite.model import Model, Tensors

PRODUCTS = ("Conv", "MatMul", "Gemm")
CALIBRATION_SEEDS = range(1, 5)  # The timed input has seed 0.


def outside_the_layers(graph: onnx.GraphProto) -> list[str]:
    """Nodes that the image does not reach, or that feed no product: geometry and box decoding, too fine for 8 bits."""
    reached = {graph.input[0].name}
    for node in graph.node:
        if node.op_type != "Shape" and reached.intersection(node.input):
            reached.update(node.output)
    needed: set[str] = set()
    outside = []
    for node in reversed(graph.node):
        if node.output[0] in reached and (node.op_type in PRODUCTS or needed.intersection(node.output)):
            needed.update(node.input)
        else:
            outside.append(node.name)
    return outside


def write_int8(model: Model, source: Path, target: Path) -> None:
    from onnxruntime import quantization

    if model.name not in STATICALLY_QUANTISED:
        # Dynamically quantised convolutions are slower in ONNX Runtime than float ones.
        quantization.quantize_dynamic(source, target, op_types_to_quantize=["MatMul"], per_channel=True)
        return

    feeds = (model.feed(model.sizes[0], seed) for seed in CALIBRATION_SEEDS)

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Tensors | None:
            return next(feeds, None)

    quantization.quantize_static(
        source,
        target,
        Reader(),
        quant_format=quantization.QuantFormat.QDQ,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        per_channel=True,
        nodes_to_exclude=outside_the_layers(onnx.load(source).graph),
    )


def write_int4(_model: Model, source: Path, target: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.quantization.onnx_model import ONNXModel

    graph = ONNXModel(onnx.load(source))
    graph.replace_gemm_with_matmul()  # The quantiser knows only MatMul.
    # Level 4 lets an engine round activations to 8 bits, which is ONNX Runtime's fastest kernel.
    quantizer = MatMulNBitsQuantizer(graph.model, block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


WRITERS: dict[str, Callable[[Model, Path, Path], None]] = {"int8": write_int8, "int4": write_int4}


def quantised(model: Model, kind: str) -> Path:
    """The file that ONNX Runtime's quantiser makes of the model, made first if the cache lacks it."""
    path = model.path.with_stem(f"{model.name}-{kind}")
    if not path.exists():
        from onnxruntime.quantization import quant_pre_process

        exported(model)
        print(f"Quantising {model.name} to {kind}", file=sys.stderr, flush=True)
        logging.disable(logging.WARNING)  # The quantisers log every node.
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            folded, draft = Path(folder, "folded.onnx"), Path(folder, path.name)
            # Folds constants and BatchNorm, so that the quantiser sees every weight as one.
            quant_pre_process(model.path, folded, skip_symbolic_shape=True)
            WRITERS[kind](model, folded, draft)
            draft.replace(path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description="Quantise models into $STROP_CACHE/suite, skipping those there.")
    parser.add_argument("kind", choices=WRITERS)
    parser.add_argument("names", nargs="+", choices=MODELS, metavar="NAME", help=", ".join(MODELS))
    arguments = parser.parse_args()
    for name in arguments.names:
        print(quantised(MODELS[name], arguments.kind))


if __name__ == "__main__":
    main()
