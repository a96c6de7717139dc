"""`SessionOptions` and `RunOptions`."""

import enum
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from strop import _core
from strop.onnxruntime import _errors
from strop.onnxruntime._errors import warn

# Entries that steer only ONNX Runtime's own threads, memory and passes, by the start of their keys.
ENTRIES_WITHOUT_EFFECT_ON_RESULTS = (
    "disable_synchronize_execution_providers",
    "memory.",
    "optimization.disable_specified_optimizers",
    "session.disable_aot_function_inlining",
    "session.disable_prepacking",
    "session.dynamic_block_base",
    "session.force_spinning_stop",
    "session.inter_op.",
    "session.intra_op.",
    "session.use_device_allocator_for_initializers",
    "session.use_env_allocators",
)
# Entries that say what Strop does in any case.
ENTRIES_ALREADY_MET = {
    ("optimization.enable_gelu_approximation", "0"),
    ("session.load_model_format", "ONNX"),
    ("session.save_model_format", "ONNX"),
    ("session.set_denormal_as_zero", "0"),
}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def refuse(member: str, advice: str) -> NoReturn:
    raise _errors.fault(_errors.NotImplemented, f"Strop does not support {member}: {advice}")


class Entries(dict[str, str]):
    def add(self, key: str, value: str) -> None:
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError("a configuration entry's key and value must be of type str")
        if not key.startswith(ENTRIES_WITHOUT_EFFECT_ON_RESULTS) and (key, value) not in ENTRIES_ALREADY_MET:
            warn(f"Strop ignores the configuration entry {key}={value}, which may change ONNX Runtime's results")
        self[key] = value

    def __missing__(self, key: str) -> NoReturn:
        raise RuntimeError(f"the options have no configuration entry with the key {key}")


@dataclass(slots=True, eq=False)
class SessionOptions:
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    intra_op_num_threads: int = 0
    optimized_model_filepath: str | os.PathLike[str] = ""
    enable_profiling: bool = False
    profile_file_prefix: str | os.PathLike[str] = "onnxruntime_profile_"
    # The rest change no result, and have no counterpart in Strop.
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _entries: Entries = field(default_factory=Entries, init=False, repr=False)
    _sizes_by_name: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _providers: list[tuple[str, dict[Any, Any]]] = field(default_factory=list, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._entries.add(key, value)

    def get_session_config_entry(self, key: str, /) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        self._sizes_by_name[name] = int(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        self._sizes_by_denotation[denotation.lower()] = int(size)

    def add_provider(self, name: str, options: Mapping[str, str], /) -> None:
        self._providers.append((name, dict(options)))

    def has_providers(self) -> bool:
        return bool(self._providers)

    def register_custom_ops_library(self, path: str, /) -> None:
        refuse("ONNX Runtime's libraries of operators", "see strop.load_plugin and strop.register_operator")

    def add_initializer(self, name: str, value: object, /) -> None:
        refuse("add_initializer", "put the value in the model, or feed it as an overridable initializer")

    def add_external_initializers(self, names: Sequence[str], values: Sequence[object], /) -> None:
        refuse("add_external_initializers", "load the model from a path, with its data files beside it")

    def add_external_initializers_from_files_in_memory(self, *files: object) -> None:
        refuse("external data in memory", "load the model from a path, with its data files beside it")


class RunOptions:
    __slots__ = (
        "_entries",
        "_stop",
        "log_severity_level",
        "log_verbosity_level",
        "logid",
        "only_execute_path_to_fetches",
    )

    def __init__(self) -> None:
        self._entries = Entries()
        self._stop = _core.StopFlag()
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False

    @property
    def terminate(self) -> bool:
        """While it is set, runs with these options fail. Those under way stop between two kernels."""
        return self._stop.raised

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop.raised = bool(value)

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._entries.add(key, value)

    def get_run_config_entry(self, key: str, /) -> str:
        return self._entries[key]

    def add_active_adapter(self, adapter: object, /) -> None:
        refuse("LoRA adapters", "feed the adapter's parameters as inputs")
