"""Small models in a short notation, and the judgement of what the simplifier makes of them."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnx
import strop
import support
from onnx import helper

LITERAL = re.compile(r"(?<=[(,])\s*(\[[^\]]*\]f?|-?inf|-?[\d.]+(?:e-?\d+)?|true|false)\s*(?=[,)])")
WEIGHT = re.compile(r"\b([a-z])_(\d+(?:x\d+)*)\b")


def _literal(text):
    if text in ("true", "false"):
        return np.array(text == "true")
    dtype = np.float32 if re.search(r"[.ef]", text) else np.int64
    if not text.startswith("["):
        return np.array(dtype(text))
    return np.array([dtype(item) for item in re.findall(r"[^\[\], f]+", text)], dtype)


def _weight(kind, shape, rng):
    if kind == "q":
        return rng.integers(-100, 100, shape).astype(np.int8)
    return (rng.uniform(0.5, 2, shape) if kind in "ps" else rng.normal(size=shape)).astype(np.float32)


def build(inputs, body, opset=17, constants=None):
    """A model from nodes in `onnx.parser` syntax, split by `;`. Its outputs are those of `y` and `z` that it has.

    An operand may be a literal: `2` and `[2, 3]` are int64, `2.0` and `[2, 3]f` float32. A name such as `w_4x3` is a
    random float32 constant of that shape, which is positive after `p_` or `s_`, and int8 after `q_`.
    """
    rng = np.random.default_rng(0)
    constants = dict(constants or {})
    for kind, sizes in dict.fromkeys(WEIGHT.findall(body)):
        constants[f"{kind}_{sizes}"] = _weight(kind, [int(size) for size in sizes.split("x")], rng)

    def name_literal(match):
        constants[name := f"literal{len(constants)}"] = _literal(match[1])
        return name

    parts = re.split(r"(<[^<>]*>)", body)
    body = "".join(
        part if part.startswith("<") and "{" not in part else LITERAL.sub(name_literal, part) for part in parts
    )
    outputs = [name for name in ("y", "z") if re.search(rf"\b{name}\b", body)]
    return support.parse(f"g ({inputs}) => ({', '.join(outputs)}) {{ {body.replace(';', chr(10))} }}", opset, constants)


def feeds(model, sizes=(3, 1)):
    """Inputs at several sizes. Sizes with different names differ, and bools take both values."""
    rng = np.random.default_rng(1)
    for turn, base in enumerate(sizes):
        named, feed = {}, {}
        for port in model.graph.input:
            tensor = port.type.tensor_type
            shape = [d.dim_value if not d.dim_param else named.setdefault(d.dim_param, base + len(named))
                     for d in tensor.shape.dim]  # fmt: skip
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            values = rng.normal(size=shape) * (2 if dtype.kind == "f" else 50)
            if dtype.kind == "b":
                values = values > 0 if shape else turn % 2 == 0
            feed[port.name] = np.asarray(values).astype(dtype)
        yield feed


def operators(graph):
    counts = Counter(node.op_type for node in graph.node)
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        counts += operators(attribute.g)
    return counts


def simplify(model, **options):
    """The simplified model and how often each rule applied."""
    report = strop.optimize(model.SerializeToString(), verify=False, **options)
    return onnx.load_from_string(report["model"]), report["rules"]


def judge(model, inputs=None, **options):
    """Like `simplify`, once the result is valid, stable, and right in ONNX Runtime, and Strop's engine agrees too."""
    inputs = list(inputs or feeds(model))
    expected = [support.run_onnxruntime(model, feed) for feed in inputs]
    for port in model.graph.output:
        array = expected[0][port.name]
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        port.CopyFrom(helper.make_tensor_value_info(port.name, dtype, [None] * array.ndim))
    result, rules = simplify(model, **options)
    onnx.checker.check_model(result, full_check=True)
    assert simplify(result, **options) == (result, {})
    session = support.load(model)
    for feed, outputs in zip(inputs, expected, strict=True):
        largest = max(np.abs(a[np.isfinite(a)].astype(float)).max(initial=1) for a in outputs.values())
        support.assert_same(support.run_onnxruntime(result, feed), outputs, atol=1e-5 * largest)
        support.assert_same(session.run(feed), outputs, atol=1e-5 * largest)
    return result, rules


@dataclass
class Case:
    """A model for one rule. If the rule is to apply, `leaves` lists the operators that are then left."""

    rule: str
    inputs: str
    body: str
    leaves: str | None = None
    opset: int = 17

    def check(self):
        result, rules = judge(build(self.inputs, self.body, self.opset))
        assert (self.rule in rules) == (self.leaves is not None), rules
        if self.leaves is not None:
            assert operators(result.graph) == Counter(self.leaves.split())
