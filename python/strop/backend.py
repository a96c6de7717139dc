"""Strop behind the `onnx.backend` interface. This module needs the `onnx` package."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from strop._core import Error
from strop._session import Session

_SESSION_OPTIONS = ("precision", "threads", "simplify", "reference_only", "fallback")


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, session: Session) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict by name, a list in the model's order, or one array. Outputs are indexed by position or name."""
        results = self.session.run(self._by_name(inputs))
        names = [port.name for port in self.session.outputs]
        outputs: tuple[Any, ...] = base.namedtupledict("Outputs", names)(*(results[name] for name in names))
        return outputs

    def _by_name(self, inputs: Any) -> dict[str, Any]:
        if isinstance(inputs, Mapping):
            return dict(inputs)
        values = list(inputs) if isinstance(inputs, (list, tuple)) else [inputs]
        ports = self.session.inputs
        if len(values) < len(ports):
            ports = [port for port in ports if port.required]
        if len(values) != len(ports):
            raise Error(f"the model takes {len(ports)} inputs, but got {len(values)}")
        return {port.name: value for port, value in zip(ports, values, strict=True)}


@functools.cache
def _can_open(device: str) -> bool:
    """ONNX's test runner asks once for each of its thousands of tests."""
    port = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1])
    try:
        Backend.prepare(helper.make_model(helper.make_graph([], "probe", [port], [port])), device, threads=1)
    except Error:
        return False
    return True


class Backend(base.Backend):
    """Keyword arguments that `strop.Session` takes are passed on to it. Others are ignored, as the interface asks."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """True for "CPU", and for "CUDA" or "CUDA:N" where that GPU can be used."""
        return device == "CPU" or (device.partition(":")[0] == "CUDA" and _can_open(device))

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        options = {name: kwargs[name] for name in _SESSION_OPTIONS if name in kwargs}
        return BackendRep(Session(model.SerializeToString(), device=device.lower(), **options))

    @classmethod
    def run_model(cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Runs one node on a dict or a list of arrays, at `opset_version` or else at its operator's newest opset."""
        names = [name for name in node.input if name]
        named = inputs.items() if isinstance(inputs, Mapping) else zip(names, inputs, strict=True)
        feed = {name: np.asarray(value) for name, value in named}
        graph = helper.make_graph(
            [node],
            node.op_type,
            [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
                for n, a in feed.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        opsets = {"": onnx.defs.onnx_opset_version()}
        if "opset_version" in kwargs:
            opsets[node.domain] = kwargs["opset_version"]
        elif node.domain:
            known = onnx.defs.has(node.op_type, node.domain)
            opsets[node.domain] = onnx.defs.get_schema(node.op_type, node.domain).since_version if known else 1
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*item) for item in opsets.items()])
        return cls.run_model(model, feed, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
