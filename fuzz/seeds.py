"""Writes the fuzz targets' seeds: `python fuzz/seeds.py FOLDER`.

Models come from ONNX's node tests, which cover every standard operator, and from `graphs.txt`.
"""

import io
import json
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from PIL import Image

MAX_BYTES = 12_000
HEADER = '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3, "com.microsoft" : 1, "local" : 1]>\n'

Seeds = Iterator[tuple[str, bytes]]


def to_tensor(value: Any, name: str) -> onnx.TensorProto:
    array = numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    return numpy_helper.from_array(array, name)


def embed_input(graph: onnx.GraphProto, port: onnx.ValueInfoProto, value: Any) -> None:
    """Makes `value` the input's default. Only a tensor can be one, so nodes build anything else."""
    if port.type.HasField("tensor_type"):
        graph.initializer.append(to_tensor(value, port.name))
        return
    if value is None or (isinstance(value, list) and not value):
        return
    items = value if isinstance(value, list) else [value]
    names = [f"{port.name}_{i}" for i in range(len(items))]
    graph.initializer.extend(map(to_tensor, items, names))
    content = f"{port.name}_content"
    wrapper = "Optional" if port.type.HasField("optional_type") else "Identity"
    graph.node.append(
        helper.make_node("SequenceConstruct" if isinstance(value, list) else "Identity", names, [content])
    )
    graph.node.append(helper.make_node(wrapper, [content], [port.name]))
    graph.input.remove(port)


def node_tests() -> Seeds:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases()
    for case in cases:
        if case.model is None or not case.data_sets:
            continue
        # Where the data is too large, the target generates inputs instead.
        without_data = case.model.SerializeToString()
        for port, value in zip(list(case.model.graph.input), case.data_sets[0][0], strict=False):
            embed_input(case.model.graph, port, value)
        fitting = [seed for seed in (case.model.SerializeToString(), without_data) if len(seed) <= MAX_BYTES]
        if fitting:
            yield case.name, fitting[0]


def own_graphs() -> Seeds:
    random = np.random.default_rng(0)
    for text in Path(__file__).with_name("graphs.txt").read_text().split("\n\n")[1:]:
        model = onnx.parser.parse_model(HEADER + text)
        for port in list(model.graph.input):
            tensor_type = port.type.tensor_type
            values = random.uniform(0.1, 3, [dim.dim_value for dim in tensor_type.shape.dim])
            embed_input(model.graph, port, values.astype(helper.tensor_dtype_to_np_dtype(tensor_type.elem_type)))
            if port.name.startswith("w"):
                model.graph.input.remove(port)
        yield model.graph.name, model.SerializeToString()


def typed_tensors() -> list[onnx.TensorProto]:
    """Every element type, in its typed field rather than as raw bytes."""
    return [
        helper.make_tensor(f"t{number}", number, [2, 2], [b"text" if number == onnx.TensorProto.STRING else 1] * 4)
        for number in sorted(helper.get_all_tensor_dtypes())
    ]


def storage_models() -> Seeds:
    tensors = typed_tensors()
    outputs = [onnx.ValueInfoProto(name=tensor.name) for tensor in tensors]
    sparse = helper.make_sparse_tensor(to_tensor([1.0, 2.0], "s"), to_tensor([[0, 1], [2, 0]], ""), [3, 2])
    constant = helper.make_node("Constant", [], ["c"], sparse_value=sparse, doc_string="text")
    model = helper.make_model(helper.make_graph([constant], "g", [], outputs, tensors, sparse_initializer=[sparse]))
    helper.set_model_props(model, {"key": "value"})
    yield "storage", model.SerializeToString()
    external = model.graph.initializer[0]
    external.data_location = onnx.TensorProto.EXTERNAL
    external.external_data.add(key="location", value="weights")
    external.external_data.add(key="offset", value="16")
    yield "external", model.SerializeToString()


def saved(save: Any, *arguments: Any, **options: Any) -> bytes:
    file = io.BytesIO()
    save(file, *arguments, **options)
    return file.getvalue()


def tensor_files() -> Seeds:
    grid = np.arange(6).reshape(2, 3)
    for i, dtype in enumerate(["?", "u1", ">i2", "<i8", "<f2", ">f4", ">c8", "S2", "<U2", ">U2"]):
        yield f"{i}.npy", saved(np.save, grid.astype(dtype))
        yield f"{i}_columns.npy", saved(np.save, grid.astype(dtype).T)
    yield "stored.npz", saved(np.savez, a=grid, b=grid.T)
    yield "compressed.npz", saved(np.savez_compressed, a=grid)
    for tensor in typed_tensors():
        yield f"{tensor.name}.pb", tensor.SerializeToString()
        yield f"{tensor.name}_raw.pb", to_tensor(tensor, "x").SerializeToString()
    yield "sequence.pb", numpy_helper.from_list([grid, grid], "x").SerializeToString()
    yield "optional.pb", numpy_helper.from_optional([grid], "x").SerializeToString()
    yield "map.pb", numpy_helper.from_dict({np.int64(1): np.float32(2)}, "x").SerializeToString()
    image = Image.linear_gradient("L").resize((9, 9))
    for mode in ("L", "P", "RGBA"):
        yield f"{mode}.png", saved(image.convert(mode).save, "PNG")
    for progressive in (False, True):
        yield f"{progressive}.jpg", saved(image.convert("RGB").save, "JPEG", progressive=progressive)


def http_bodies() -> Seeds:
    numbers = ("UINT8", "INT16", "INT64", "UINT64", "FP16", "BF16", "FP32", "FP64")
    values: dict[str, Any] = {"BOOL": [True, False], "BYTES": ["", "é"], **dict.fromkeys(numbers, (0, 1e2))}
    for datatype, data in values.items():
        tensor = {"name": "x", "shape": [1, 2], "datatype": datatype}
        rest = {
            "id": "a",
            "outputs": [{"name": "y", "parameters": {"binary_data": True}}],
            "parameters": {"timeout": 1},
        }
        yield f"{datatype}.json", json.dumps({"inputs": [{**tensor, "data": [data]}], **rest}).encode()
        raw = {**tensor, "parameters": {"binary_data_size": 8}}
        yield f"{datatype}.raw", json.dumps({"inputs": [raw]}).encode() + bytes(9)


def main() -> None:
    models = [*node_tests(), *own_graphs(), *storage_models()]
    others = {"tensor_file": list(tensor_files()), "http_body": list(http_bodies())}
    for target, seeds in {"model_file": models, "run_model": models, **others}.items():
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        for name, contents in seeds:
            (folder / name).write_bytes(contents)
        print(f"{target}: {len(seeds)} seeds")


if __name__ == "__main__":
    main()
