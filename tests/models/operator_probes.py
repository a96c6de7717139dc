"""One small model for each operator, to ask a vendor's compiler where it runs."""

import numpy as np
import onnx
import onnx.parser

CONSTANTS = {
    "one": np.float32(1),
    "two": np.float32(2),
    "three": np.float32(3),
    "axis": np.int64([1]),
    "last": np.int64([3]),
    "zeros": np.int64([0]),
    "fours": np.int64([4]),
    "gain": np.linspace(1, 2, 16, dtype=np.float32),
    "slope": np.linspace(0, 1, 16, dtype=np.float32).reshape(16, 1, 1),
    "matrix": np.linspace(0, 1, 256, dtype=np.float32).reshape(16, 16),
    "kernel": np.linspace(0, 1, 2304, dtype=np.float32).reshape(16, 16, 3, 3),
    "double": np.float32([1, 1, 2, 2]),
    "odd": np.int64([1, 16, 23, 25]),
    "pads": np.int64([0, 0, 1, 1, 0, 0, 1, 1]),
    "picks": np.int64([5, 0, 3]),
    "grid": np.arange(4096, dtype=np.int64).reshape(1, 16, 16, 16) % 7,
    "twice": np.int64([1, 1, 2, 1]),
    "wide": np.int64([1, 16, 8, 32]),
}

UNARY = "Cos Elu Erf Exp Floor GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish LeakyRelu"
UNARY += " Log LogSoftmax LpNormalization Mish Relu Sigmoid Sin Softmax Softplus Sqrt Tanh"
BINARY = "Add Div Equal Greater GreaterOrEqual Less LessOrEqual MatMul Max Min Mul Pow Sub"

INPUTS = {
    **dict.fromkeys(["x", "z"], "float[1, 16, 16, 16]"),
    **dict.fromkeys(["mask", "other_mask"], "bool[1, 16, 16, 16]"),
    **dict.fromkeys(["matrix_x", "matrix_z"], "float[16, 64]"),
    "deep": "float[2, 3, 4, 5, 6]",
    "deep_z": "float[2, 1, 4, 1, 6]",
    "indices": "int64[1, 8]",
}

FORMULAS = {
    **{op: f"y = {op}(x)" for op in UNARY.split()},
    **{op: f"y = {op}(x, z)" for op in BINARY.split()},
    **{op: f"y = {op}(x, axis)" for op in ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")},
    **{op: f"y = {op}<axis = 1>(x)" for op in ("ArgMax", "ArgMin")},
    **{op: f"y = {op}<kernel_shape = [2, 2]>(x)" for op in ("AveragePool", "MaxPool")},
    **{op: f"y = {op}(x, kernel)" for op in ("Conv", "ConvTranspose")},
    **{op: f"y = {op}<blocksize = 2>(x)" for op in ("DepthToSpace", "SpaceToDepth")},
    **{op: f"y = {op}(x, gain, gain)" for op in ("InstanceNormalization", "LayerNormalization")},
    "LayerNormalization-explicit": "y = LayerNormalization<axis = -1, epsilon = 0.001>(x, gain, gain)",
    "Max-matrix": "y = Max(matrix_x, matrix_z)",
    "Add-rank-5": "y = Add(deep, deep_z)",
    "Transpose-rank-5": "y = Transpose<perm = [4, 2, 0, 3, 1]>(deep)",
    "Gather-free": "y = Gather(matrix_x, indices)",
    "Pow-square": "y = Pow(x, two)",
    "BatchNormalization": "y = BatchNormalization(x, gain, gain, gain, gain)",
    "Clip": "y = Clip(x, one, three)",
    "Concat": "y = Concat<axis = 1>(x, z)",
    "Gather": "y = Gather<axis = 1>(x, picks)",
    "GatherElements": "y = GatherElements<axis = 1>(x, grid)",
    "LRN": "y = LRN<size = 3>(x)",
    "MatMul-weights": "y = MatMul(x, matrix)",
    "MeanVarianceNormalization": "y = MeanVarianceNormalization<axes = [0, 2, 3]>(x)",
    "Mod": "y = Mod<fmod = 1>(x, z)",
    "Pad": "y = Pad(x, pads)",
    "Pad-reflect": 'y = Pad<mode = "reflect">(x, pads)',
    "PRelu": "y = PRelu(x, slope)",
    "Reshape": "y = Reshape(x, wide)",
    "Resize-nearest": 'y = Resize<mode = "nearest">(x, , double)',
    "Resize-linear": 'y = Resize<mode = "linear">(x, , double)',
    "Resize-nearest-odd": 'y = Resize<mode = "nearest">(x, , , odd)',
    "Resize-linear-odd": 'y = Resize<mode = "linear">(x, , , odd)',
    "Slice": "y = Slice(x, zeros, fours, last)",
    "Split": "y, rest = Split<axis = 1, num_outputs = 2>(x)",
    "Tile": "y = Tile(x, twice)",
    "Transpose": "y = Transpose<perm = [0, 2, 3, 1]>(x)",
    "Where": "y = Where(mask, x, z)",
    "And": "y = And(mask, other_mask)",
}


def probe(formula):
    read = set(onnx.parser.parse_node(formula).input)
    inputs = ", ".join(f"{kind} {name}" for name, kind in INPUTS.items() if name in read)
    graph = onnx.parser.parse_graph(f"probe ({inputs}) => () {{ {formula} }}")
    graph.initializer.extend(onnx.numpy_helper.from_array(v, name) for name, v in CONSTANTS.items() if name in read)
    model = onnx.helper.make_model(graph, ir_version=9, opset_imports=[onnx.helper.make_opsetid("", 19)])
    model.graph.output.extend(onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.value_info)
    return model
