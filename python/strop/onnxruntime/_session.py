"""`InferenceSession`, on a `strop.Session`."""

from __future__ import annotations

import os
import sys
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, Literal

import numpy as np

import strop
from strop import _core
from strop._session import Session
from strop._source import MODEL
from strop.onnxruntime._errors import Fail, InvalidArgument, fault, load_fault, run_fault, warn
from strop.onnxruntime._options import GraphOptimizationLevel, RunOptions, SessionOptions
from strop.onnxruntime._profile import Profile
from strop.onnxruntime._providers import CPU, CUDA, Cuda, ProviderOptions, Providers, choose, session_options
from strop.onnxruntime._types import (
    STRING,
    Declared,
    ModelMetadata,
    NodeArg,
    Size,
    as_tensor,
    sizes_of,
    spell,
    to_dtype,
)
from strop.onnxruntime._values import IOBinding, OrtValue

LEVELS: dict[int, Literal["none", "basic", "extended"]] = {0: "none", 1: "basic", 2: "extended"}
PLAIN = {np.ndarray}
NEVER_STOP = _core.StopFlag()

Feed = Mapping[str, Any]


def adapted(name: str, value: Any, element_type: int) -> Any:
    """ONNX Runtime casts a list to its input's type whatever is lost, and takes any object for its text."""
    if isinstance(value, OrtValue):
        return value._value
    if not element_type:
        return [adapted(name, item, 0) for item in value] if isinstance(value, list) else value
    if isinstance(value, list):
        try:
            value = np.array(value, to_dtype(element_type))
        except (ValueError, TypeError, OverflowError) as error:
            raise RuntimeError(f"the list for input '{name}' does not make a tensor: {error}") from None
    if element_type == STRING and isinstance(value, np.ndarray) and value.dtype.hasobject:
        texts = [item if isinstance(item, str | bytes) else str(item) for item in value.flat]
        return np.array(texts, object).reshape(value.shape)
    return value


def inferred_outputs(model: str | bytes, shapes: dict[str, Sequence[int | None]], count: int) -> list[_core._Operand]:
    try:
        return _core.infer_outputs(model, shapes)
    except strop.Error:  # One name may stand for sizes that differ, which a session allows. It reports any real fault.
        return [(0, None, False)] * count


class InferenceSession:
    """ONNX Runtime's class of this name, on Strop's engine."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"a model must be a path or bytes, not {type(path_or_bytes).__name__}")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options must be a strop.onnxruntime.SessionOptions, not {type(sess_options)}")
        if not providers and sess_options is not None and sess_options.has_providers():
            providers, provider_options = sess_options._providers, None
        self._use(choose(providers, provider_options))
        if kwargs.get("read_config_from_model"):
            warn("Strop ignores the session options that a model holds")
        model = os.fspath(path_or_bytes)
        self._model_path = model if isinstance(model, str) else None
        self._sess_options = deepcopy(sess_options) or SessionOptions()
        self._profile: Profile | None = None
        self._profiling_start_time_ns = 0
        try:
            self._load(model, self._sess_options)
        except strop.Error as error:
            raise load_fault(error, model) from None

    def _use(self, cuda: Cuda | None) -> None:
        self._cuda = cuda
        self._stream = cuda.user_compute_stream if cuda else None
        self._provider_options: dict[str, dict[str, str]] = {CUDA: cuda.as_strings(), CPU: {}} if cuda else {CPU: {}}
        self._providers = list(self._provider_options)

    def _load(self, model: str | bytes, options: SessionOptions) -> None:
        profile = Profile(options.profile_file_prefix) if options.enable_profiling else None
        start = time.monotonic_ns()
        shapes = self._read_interface(model, options)
        read = time.monotonic_ns()
        level = GraphOptimizationLevel(options.graph_optimization_level)
        threads = options.intra_op_num_threads if options.intra_op_num_threads > 0 else None
        self._sess = Session(model, threads=threads, simplify=level > 0, shapes=shapes, **session_options(self._cuda))
        if options.optimized_model_filepath:
            named = {size for arg in _core.declarations(model)[1] for size in sizes_of(arg[1], {}, {}) or ()}
            dims = {name: size for name, size in options._sizes_by_name.items() if name in named}
            strop.optimize(
                model, options.optimized_model_filepath, level=LEVELS.get(level, "all"), dims=dims, verify=False
            )
        if profile is not None:
            profile.add_step("model_loading_uri" if self._model_path else "model_loading_array", start, read)
            profile.provider = self._providers[0]
            profile.add_step("session_initialization", read, time.monotonic_ns())
            self._profile, self._profiling_start_time_ns = profile, profile.start_time_ns
            # A profile that nobody ends is written when its session goes.
            self._write_profile = weakref.finalize(self, profile.write, self._sess._source)

    def _read_interface(self, model: str | bytes, options: SessionOptions) -> dict[str, Sequence[int | None]]:
        """Returns the shapes of the inputs whose free dimensions are overridden."""

        def sizes(declared: Declared) -> list[Size] | None:
            return sizes_of(declared, options._sizes_by_name, options._sizes_by_denotation)

        about, inputs, outputs = _core.declarations(model)
        self._model_meta = ModelMetadata(**about)
        self._input_types = {name: as_tensor(declared)[0] for name, declared, _ in inputs}
        self._takes_text = STRING in self._input_types.values()
        self._inputs_meta: list[NodeArg] = []
        self._overridable_initializers: list[NodeArg] = []
        fixed: dict[str, Sequence[int | None]] = {}
        for name, declared, has_default in inputs:
            shape = sizes(declared) or []
            group = self._overridable_initializers if has_default else self._inputs_meta
            group.append(NodeArg(name, spell(declared), tuple(shape)))
            if shape != (sizes_of(declared, {}, {}) or []):
                fixed[name] = [size if isinstance(size, int) else None for size in shape]

        self._output_names = [name for name, _, _ in outputs]
        self._outputs_meta = []
        inferred = None
        for index, (name, declared, _) in enumerate(outputs):
            found = sizes(declared)
            if (declared is None or declared[0] == "tensor") and (found is None or None in found):
                inferred = inferred or inferred_outputs(model, fixed, len(outputs))
                element_type, more, _ = inferred[index]
                declared = declared or ("tensor", element_type, None)
                if found is None:
                    found = more
                elif more is not None and len(more) == len(found):
                    found = [other if size is None else size for size, other in zip(found, more, strict=True)]
            self._outputs_meta.append(NodeArg(name, spell(declared), tuple(found or ())))
        return fixed

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        run_options: RunOptions | None = None,
        _on_device: bool = False,
    ) -> list[Any]:
        """Returns the outputs that are named, or all of them for `None` or an empty list."""
        feed: Any = input_feed
        if self._takes_text or type(feed) is not dict or not PLAIN.issuperset(map(type, feed.values())):
            feed = {name: adapted(name, value, self._input_types.get(name, 0)) for name, value in feed.items()}
        try:
            if run_options is None and self._profile is None and self._cuda is None:
                outputs = self._sess.run(feed)
            else:
                outputs = self._run_watched(feed, run_options, _on_device)
        except strop.Error as error:
            self._check_request(output_names, input_feed)
            raise run_fault(error) from None
        try:
            return [outputs[name] for name in output_names or self._output_names]
        except KeyError:
            self._check_request(output_names, input_feed)
            raise

    def _run_watched(self, feed: dict[str, Any], options: RunOptions | None, on_device: bool) -> dict[str, Any]:
        stop, profile = NEVER_STOP if options is None else options._stop, self._profile

        def work(spans: list[_core._Span] | None) -> dict[str, Any]:
            return self._sess._run_watched(feed, stop, spans, self._stream, on_device)

        return work(None) if profile is None else profile.run(feed, work)

    def _check_request(self, output_names: Sequence[str] | None, feed: Feed) -> None:
        """`run` comes here only once it has failed, so that a good call pays nothing."""
        required = (arg.name for arg in self._inputs_meta if not arg.type.startswith("optional"))
        if missing := [name for name in required if name not in feed]:
            raise ValueError(f"Required inputs ({missing}) are missing from input feed ({list(feed)}).") from None
        if isinstance(output_names, str):
            raise TypeError("output_names must be a list of names, not one name") from None
        for name in output_names or ():
            if name not in self._output_names:
                cause = f"the model has no output '{name}': its outputs are {self._output_names}"
                raise fault(InvalidArgument, cause) from None

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(outputs, user_data, error)` on another thread. The error is empty if the run succeeded."""
        self._check_request(None, input_feed)

        def answer(names: list[str], feed: Feed) -> None:
            try:
                outputs, message = InferenceSession.run(self, names, feed, run_options), ""
            except Exception as error:
                outputs, message = [], str(error)
            try:
                callback(outputs, user_data, message)
            except Exception as error:  # Nobody reads the future, which would hide it.
                sys.excepthook(type(error), error, error.__traceback__)

        self._sess._submit(answer, list(output_names or ()), dict(input_feed))

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, InferenceSession.run(self, output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if iobinding._session is not self:
            raise ValueError("the IOBinding belongs to another session")
        if not iobinding._buffers:
            raise RuntimeError("no output is bound")
        names, on_device = list(iobinding._buffers), bool(iobinding._on_device)
        waits = run_options is None or run_options._entries.get("disable_synchronize_execution_providers") != "1"
        try:
            iobinding._store(InferenceSession.run(self, names, iobinding._inputs, run_options, on_device))
            if waits and self._cuda is not None and self._stream is not None:
                _core.wait_for_gpu(self._cuda.device_id, self._stream)
        except (ValueError, InvalidArgument, Fail, strop.Error) as error:
            raise RuntimeError(f"Error in execution: {error}") from None

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable_initializers

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        cuda = choose(providers, provider_options)
        if session_options(cuda) != session_options(self._cuda):
            try:
                self._sess = self._sess._reloaded(**session_options(cuda))
            except strop.Error as error:
                raise fault(Fail, error) from None
        self._use(cuda)

    def enable_fallback(self) -> None:
        """A run that fails is never tried again on another provider."""

    def disable_fallback(self) -> None:
        """A run that fails is never tried again on another provider."""

    def end_profiling(self) -> str:
        """Writes the trace and returns its path, or an empty string if no profile is being taken."""
        profile, self._profile = self._profile, None
        return (profile and self._write_profile()) or ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns

    @property
    def _model_bytes(self) -> bytes | None:
        return self._sess._source.read()[MODEL] if self._model_path is None else None

    def __getstate__(self) -> dict[str, Any]:
        """Unlike ONNX Runtime's, a session can be pickled. The copy takes no profile, and has no user's stream."""
        copy = InferenceSession.__new__(InferenceSession)
        vars(copy).update(vars(self), _profile=None)
        vars(copy).pop("_write_profile", None)
        copy._use(self._cuda and replace(self._cuda, user_compute_stream=None))
        return vars(copy)
