import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

__version__: str
NEWEST_OPSET: int

class Error(Exception): ...

class Port:
    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int | str | None, ...] | None: ...
    @property
    def required(self) -> bool: ...

class DeviceArray:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def device(self) -> str: ...
    def numpy(self) -> NDArray[Any]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def _address(self) -> int: ...
    def _overwrite(self, source: object, stream: int | None, /) -> None: ...

def check_cuda(ordinal: int, /) -> int: ...
def wait_for_gpu(ordinal: int, stream: int | None, /) -> None: ...
def copy_to_gpu(array: NDArray[Any], ordinal: int, /) -> DeviceArray: ...
def view_on_gpu(producer: object, /) -> DeviceArray | None: ...
def device_array_at(address: int, element_type: int, shape: Sequence[int], ordinal: int, /) -> DeviceArray: ...

class StopFlag:
    raised: bool

_Span = tuple[str, str, tuple[int, ...], tuple[int, ...], int, int]
_Declared = tuple[str, int, Any] | None
_Operand = tuple[int, list[int | str | None] | None, bool]

class Session:
    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        device: str,
        precision: str,
        threads: int | None,
        simplify: bool,
        reference_only: bool,
        cache: str | os.PathLike[str] | None,
        node_precisions: dict[str, str],
        recipe: str | os.PathLike[str] | None,
        shapes: dict[str, Sequence[int | None]],
        fallback: bool,
        max_device_memory: int,
        shape_ranges: dict[str, Sequence[Sequence[int]]],
    ) -> None: ...
    def run(
        self, inputs: dict[str, Any], *, stream: object = None, outputs_on_device: bool | None = None
    ) -> dict[str, Any]: ...
    def _run_watched(
        self,
        inputs: dict[str, Any],
        stop: StopFlag,
        spans: list[_Span] | None,
        stream: object = None,
        outputs_on_device: bool = False,
    ) -> dict[str, Any]: ...
    @property
    def device_memory(self) -> dict[str, int]: ...
    def _tuned_options(self) -> tuple[str, str, dict[str, str]]: ...
    def _data_files(self) -> dict[str, str]: ...
    def _runner_count(self) -> int: ...
    @property
    def inputs(self) -> list[Port]: ...
    @property
    def outputs(self) -> list[Port]: ...
    @property
    def threads(self) -> int: ...

def declarations(
    model: str | bytes, /
) -> tuple[dict[str, Any], list[tuple[str, _Declared, bool]], list[tuple[str, _Declared, bool]]]: ...
def infer_outputs(model: str | bytes, shapes: dict[str, Sequence[int | None]], /) -> list[_Operand]: ...
def infer_nodes(
    model: str | bytes, shapes: dict[str, Sequence[int | None]], /
) -> dict[int, tuple[list[_Operand], list[_Operand]]]: ...
def write_simplified(
    model: str | bytes, path: str, external_data: bool, /
) -> list[tuple[str, str, list[tuple[str, str]]]]: ...
def source_nodes(model: str | bytes, /) -> list[tuple[str, str]]: ...
def operators() -> list[tuple[str, str, int]]: ...
def set_log_level(level: str) -> None: ...

class Workload:
    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        inputs: Mapping[str, Any] | str | os.PathLike[str] | None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        dims: Mapping[str, int] | None = None,
        seed: int = 0,
        device: str = "cpu",
        precision: str = "f32",
        threads: int | None = None,
        simplify: bool = True,
        cache: str | os.PathLike[str] | None = None,
        recipe: str | os.PathLike[str] | None = None,
        fallback: bool = True,
        max_device_memory: int | None = None,
        shape_ranges: Mapping[str, Sequence[Sequence[int]]] | None = None,
    ) -> None: ...
    def run(self, tensors: list[str]) -> dict[str, Any]: ...
    def bench(self, settings: dict[str, Any]) -> tuple[str, str, str, str]: ...
    def profile(
        self,
        warmup: float,
        seconds: float,
        runs: int,
        engine: str,
        baseline: str | os.PathLike[str] | bytes | None,
        overhead: bool,
        trace: str | os.PathLike[str] | None,
        black_box: bool,
        budget: float,
        compiles: int,
    ) -> str: ...

def inspect(
    model: str | os.PathLike[str] | bytes,
    shapes: Mapping[str, Sequence[int]] | None,
    dims: Mapping[str, int] | None,
    target: str | os.PathLike[str] | None,
    device: str | None,
) -> str: ...
def quantize(
    model: str | os.PathLike[str] | bytes, output: str | os.PathLike[str] | None, settings: dict[str, Any]
) -> tuple[str, str, bytes]: ...
def tune(
    model: str | os.PathLike[str] | bytes, output: str | os.PathLike[str] | None, settings: dict[str, Any]
) -> tuple[str, str]: ...
def peak_flops() -> float: ...
def write_html(json: str, path: str | os.PathLike[str]) -> None: ...

class Check:
    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        inputs: Mapping[str, Any] | str | os.PathLike[str] | None,
        shapes: Mapping[str, Sequence[int]] | None,
        dims: Mapping[str, int] | None,
        tolerance: float,
        runs: int,
        seed: int,
        fill: str,
        threads: int | None,
    ) -> None: ...
    def verify(
        self,
        candidate: str | os.PathLike[str] | bytes | None,
        device: str,
        precision: str,
        engine: str = "strop",
        fallback: bool = True,
        max_device_memory: int | None = None,
        shape_ranges: Mapping[str, Sequence[Sequence[int]]] | None = None,
    ) -> str: ...
    def optimize(self, output: str | os.PathLike[str] | None, settings: dict[str, Any]) -> tuple[str, str, bytes]: ...

def rules(for_targets: bool = False) -> list[tuple[str, str, str]]: ...
def split(
    model: str | os.PathLike[str] | bytes,
    folder: str | os.PathLike[str],
    at: Sequence[str],
    memory_limit: str | None,
    target: str | os.PathLike[str] | None,
    shapes: Mapping[str, Sequence[int]] | None,
    dims: Mapping[str, int] | None,
) -> tuple[str, str]: ...
def targets() -> dict[str, str]: ...
def compare(
    workload: Workload,
    engines: list[str],
    aim: str,
    max_error: float | None,
    timeout: float,
    warmup: float,
    seconds: float,
    runs: int,
) -> str: ...
def load_plugin(path: str | os.PathLike[str]) -> None: ...
def define_operator(domain: str, op_type: str, definition: object) -> None: ...
def check_worker(
    engine: str,
    model: str | os.PathLike[str] | bytes | None,
    device: str,
    precision: str,
    threads: int | None,
    tolerance: float,
    timeout: float,
) -> str: ...
def doctor(programs: os.PathLike[str]) -> str: ...
def serve_as_worker() -> None: ...
def set_worker_programs(python: str, strop: list[str | os.PathLike[str]]) -> None: ...
