"""Seeded random graphs, dense in what the rules look for, must give the same answers once simplified."""

import math
import os
import random

import numpy as np
import pytest
import support
from onnx import TensorProto, helper, numpy_helper
from rewriting import feeds, judge

GRAPHS = int(os.environ.get("STROP_RANDOM_GRAPHS", "150"))
BATCH = 7  # No other size is a multiple of it, so the sizes that depend on the batch can be told apart.


class RandomGraph:
    """Each value is its name and its shape at a batch of `BATCH`. Every step is valid for any batch."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rng = np.random.default_rng(seed)
        self.opset = self.random.choice([11, 13, 17, 21])
        self.nodes, self.constants = [], []
        self.input = [BATCH] + [self.random.choice([1, 2, 3, 4, 6]) for _ in range(self.random.randint(1, 3))]
        self.values = [("x", self.input)]

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def ints(self, values):
        return self.constant(np.array(values, np.int64))

    def weights(self, *shape, positive=False):
        values = self.rng.uniform(0.5, 1.5, shape)
        return self.constant((values if positive else values * self.rng.choice([-1, 1], shape)).astype(np.float32))

    def add(self, op_type, inputs, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op_type, inputs, names, **attributes))
        return names if outputs > 1 else names[0]

    def with_list(self, op_type, x, name, values, since, outputs=1, **attributes):
        if self.opset >= since:
            return self.add(op_type, [x, self.ints(values)], outputs, **attributes)
        return self.add(op_type, [x], outputs, **{name: values}, **attributes)

    def fixed_axis(self, shape, least=1):
        axes = [i for i, size in enumerate(shape) if size % BATCH and size >= least]
        return self.random.choice(axes) if axes else None

    def unary(self, x, shape):
        op_type = self.random.choice(["Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Identity", "Clip", "Softmax"])
        bounds = [self.constant(np.float32(self.random.choice(c))) for c in ([-1, 0], [1, 6]) if op_type == "Clip"]
        attributes = {"axis": self.random.randrange(len(shape))} if op_type == "Softmax" else {}
        return [(self.add(op_type, [x, *bounds], **attributes), shape)]

    def with_constant(self, x, shape):
        sizes = [size if size % BATCH and self.random.random() < 0.4 else 1 for size in shape]
        sizes = sizes[self.random.randint(0, len(sizes)) :]
        op_type = self.random.choice(["Add", "Sub", "Mul", "Div"])
        neutral = self.constant(np.full(sizes, op_type in ("Mul", "Div"), np.float32))
        operands = [x, neutral if self.random.random() < 0.2 else self.weights(*sizes)]
        if op_type != "Div":
            self.random.shuffle(operands)
        return [(self.add(op_type, operands), shape)]

    def alike(self, shape):
        is_fixed = all(size % BATCH for size in shape)
        names = [name for name, other in self.values if other == shape]
        return self.weights(*shape) if is_fixed and self.random.random() < 0.2 else self.random.choice(names)

    def binary(self, x, shape):
        return [(self.add(self.random.choice(["Add", "Sub", "Mul", "Max"]), [x, self.alike(shape)]), shape)]

    def transpose(self, x, shape):
        order = self.random.sample(range(len(shape)), len(shape))
        return [(self.add("Transpose", [x], perm=order), [shape[i] for i in order])]

    def transposed_detour(self, x, shape):
        order = self.random.sample(range(len(shape)), len(shape))
        value = (self.add("Transpose", [x], perm=order), [shape[i] for i in order])
        for _ in range(self.random.randint(1, 3)):
            self.values.append(value)
            step = self.random.choice([self.unary, self.with_constant, self.binary, self.pad, self.slice, self.concat])
            value = (step(*value) or [value])[0]
        back = np.argsort(order).tolist()
        return [(self.add("Transpose", [value[0]], perm=back), [value[1][i] for i in back])]

    def reshape(self, x, shape):
        sizes, axis = list(shape), self.random.randrange(len(shape))
        factors = [factor for factor in (2, 3) if sizes[axis] % factor == 0]
        if axis + 1 < len(sizes) and self.random.random() < 0.5:
            sizes[axis : axis + 2] = [sizes[axis] * sizes[axis + 1]]
        elif factors and len(sizes) < 5:
            factor = self.random.choice(factors)
            sizes[axis : axis + 1] = self.random.sample([factor, sizes[axis] // factor], 2)
        parts = []
        for i, size in enumerate(sizes):
            copies = i < len(shape) and size == shape[i] and self.random.random() < 0.5
            if size % BATCH or copies:
                parts.append(self.ints([0 if copies else size]))
            elif self.random.random() < 0.5:
                parts.append(self.ints([-1]))
            else:
                batch = self.add("Gather", [self.add("Shape", ["x"]), self.ints([0])])
                parts.append(self.add("Mul", [batch, self.ints([size // BATCH])]))
        return [(self.add("Reshape", [x, self.add("Concat", parts, axis=0)]), sizes)]

    def squeeze(self, x, shape):
        if 1 in shape and len(shape) > 1:
            axis = shape.index(1)
            return [(self.with_list("Squeeze", x, "axes", [axis], 13), shape[:axis] + shape[axis + 1 :])]
        axis = self.random.randint(0, len(shape))
        return [(self.with_list("Unsqueeze", x, "axes", [axis], 13), [*shape[:axis], 1, *shape[axis:]])]

    def resized(self, shape, axis, size):
        return [*shape[:axis], size, *shape[axis + 1 :]]

    def slice(self, x, shape):
        if (axis := self.fixed_axis(shape)) is None:
            return None
        step = self.random.choice([1, 1, 2, -1])
        start, end = self.random.choice([0, 1, -1, -2]), self.random.choice([-1, 1, 2, 99]) if step > 0 else -99
        count = len(range(shape[axis])[start:end:step])
        if count % BATCH == 0 or not -shape[axis] <= start < shape[axis]:
            return None
        lists = [self.ints([value]) for value in (start, end, axis, step)]
        return [(self.add("Slice", [x, *lists]), self.resized(shape, axis, count))]

    def pieces(self, x, shape):
        axis = self.fixed_axis(shape, 2)
        if axis is None or shape[axis] > 6:
            return None
        if len(shape) > 1 and shape[axis] <= 3 and self.random.random() < 0.4:
            rest = shape[:axis] + shape[axis + 1 :]
            return [(self.add("Gather", [x, self.ints(i)], axis=axis), rest) for i in range(shape[axis])]
        cut = self.random.randint(1, shape[axis] - 1)
        sizes = [cut, shape[axis] - cut]
        if self.random.random() < 0.5:
            names = self.with_list("Split", x, "split", sizes, 13, outputs=2, axis=axis)
        else:
            names = [self.add("Slice", [x, *(self.ints([v]) for v in (*ends, axis))]) for ends in ((0, cut), (cut, 99))]
        return [(name, self.resized(shape, axis, size)) for name, size in zip(names, sizes, strict=True)]

    def concat(self, x, shape):
        axis = self.random.randrange(len(shape))
        return [(self.add("Concat", [x, self.alike(shape)], axis=axis), self.resized(shape, axis, shape[axis] * 2))]

    def pad(self, x, shape):
        amounts = [
            self.random.randint(0, 1) if size < 5 and i >= 2 else 0 for _ in range(2) for i, size in enumerate(shape)
        ]
        sizes = [size + amounts[i] + amounts[i + len(shape)] for i, size in enumerate(shape)]
        return [(self.add("Pad", [x, self.ints(amounts)]), sizes)]

    def reduce(self, x, shape):
        axis, keep = self.random.randrange(len(shape)), len(shape) == 1 or self.random.random() < 0.5
        name = self.with_list(
            self.random.choice(["ReduceMean", "ReduceMax"]), x, "axes", [axis], 18, keepdims=int(keep)
        )
        return [(name, shape[:axis] + [1] * keep + shape[axis + 1 :])]

    def project(self, x, shape):
        if shape[-1] % BATCH == 0 or len(shape) == 1:
            return None
        results = []
        for width in self.random.choices([1, 2, 4, 6], k=self.random.choice([1, 1, 3])):
            name = self.add("MatMul", [x, self.weights(shape[-1], width)])
            name = self.add("Add", [name, self.weights(width)]) if self.random.random() < 0.6 else name
            results.append((name, [*shape[:-1], width]))
        return results

    def window(self, x, shape):
        if len(shape) not in (3, 4) or any(size % BATCH == 0 for size in shape[1:]):
            return None
        kernel = [2 if size > 1 and (size - 1) % BATCH else 1 for size in shape[2:]]
        sizes = [size - k + 1 for size, k in zip(shape[2:], kernel, strict=True)]
        op_type = self.random.choice(["Conv", "Conv", "MaxPool", "AveragePool"])
        if op_type != "Conv":
            return [(self.add(op_type, [x], kernel_shape=kernel), [*shape[:2], *sizes])]
        return [(self.add("Conv", [x, self.weights(4, shape[1], *kernel)]), [shape[0], 4, *sizes])]

    def batch_norm(self, x, shape):
        if len(shape) < 2 or shape[1] % BATCH == 0:
            return None
        return [
            (self.add("BatchNormalization", [x, *(self.weights(shape[1], positive=i == 3) for i in range(4))]), shape)
        ]

    def model(self):
        steps = [self.unary, self.binary, self.transposed_detour, self.squeeze, self.slice, self.pieces, self.concat]
        steps += [self.pad, self.reduce, self.project, self.window, self.batch_norm]
        steps += [self.with_constant, self.transpose, self.reshape] * 2
        for _ in range(self.random.randint(4, 20)):
            x, shape = self.random.choice(self.values[-self.random.choice([1, 1, 1, 3, 99]) :])
            if math.prod(shape) < 4000:
                self.values += self.random.choice(steps)(x, shape) or []
        read = {name for node in self.nodes for name in node.input}
        outputs = [name for name, _ in self.values[1:] if name not in read or self.random.random() < 0.05]
        graph = helper.make_graph(
            self.nodes,
            "random",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", *self.input[1:]])],
            [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(outputs or ["x"])],
            self.constants,
        )
        return helper.make_model(
            graph, ir_version=support.IR_VERSION, opset_imports=[helper.make_opsetid("", self.opset)]
        )


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_random_graph(seed):
    model = RandomGraph(seed).model()
    judge(model, feeds(model, sizes=(2, 1)))
