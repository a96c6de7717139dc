"""`strop.Session`: the engine's session, with runs in the background and pickling."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from strop import _core
from strop._source import MODEL, Files, HeldFile, Source, keep_bytes, keep_files, loadable

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

PICKLE_VERSION = 1

Result = TypeVar("Result")


class Session(_core.Session):
    """A model that is ready to run, from any number of threads at once."""

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        device: str = "cpu",
        precision: str = "f32",
        threads: int | None = None,
        simplify: bool = True,
        reference_only: bool = False,
        cache: str | os.PathLike[str] | None = None,
        node_precisions: Mapping[str, str] | None = None,
        recipe: str | os.PathLike[str] | None = None,
        shapes: Mapping[str, Sequence[int | None]] | None = None,
        fallback: bool = True,
        max_device_memory: int | None = None,
        shape_ranges: Mapping[str, Sequence[Sequence[int]]] | None = None,
    ) -> None:
        if max_device_memory is not None and max_device_memory < 1:
            raise _core.Error(f"max_device_memory must be a positive number of bytes, not {max_device_memory}")
        options: dict[str, Any] = {
            "device": device,
            "precision": precision,
            "threads": threads,
            "simplify": simplify,
            "reference_only": reference_only,
            "cache": None if cache is None else os.fspath(cache),
            "node_precisions": dict(node_precisions or {}),
            "shapes": {name: tuple(shape) for name, shape in (shapes or {}).items()},
            "fallback": fallback,
            "max_device_memory": max_device_memory or 0,
            "shape_ranges": dict(shape_ranges or {}),
        }
        if isinstance(model, bytes):
            super().__init__(model, recipe=recipe, **options)
            source = keep_bytes({MODEL: model})
        else:
            source = self._load_file(os.fspath(model), recipe, options)
        if recipe is not None:
            options["device"], options["precision"], options["node_precisions"] = self._tuned_options()
            options["threads"] = self.threads
        self._adopt(source, options)

    def _load_file(self, path: str, recipe: str | os.PathLike[str] | None, options: dict[str, Any]) -> Source:
        # Held before it is loaded, so that a write during the load shows too. The engine explains a bad path.
        file = HeldFile(path, keep_open=True) if os.path.isfile(path) and os.access(path, os.R_OK) else None
        _core.Session.__init__(self, path, recipe=recipe, **options)
        return keep_files(file or HeldFile(path, keep_open=True), self._data_files())

    def _adopt(self, source: Source, options: dict[str, Any]) -> None:
        self._source = source
        self._options = options
        self._runners: dict[int, ThreadPoolExecutor] = {}

    def run_async(self, inputs: dict[str, Any]) -> Future[dict[str, Any]]:
        """Starts `run` in the background, and returns a `concurrent.futures.Future` of its outputs."""
        if not isinstance(inputs, dict):
            raise TypeError(f"the inputs must be a dict, not {type(inputs).__name__}")
        return self._submit(self.run, dict(inputs))

    def _submit(self, job: Callable[..., Result], *arguments: object) -> Future[Result]:
        """Python's own executor makes the futures, keeps the inputs alive, and is joined at exit."""
        from concurrent.futures import ThreadPoolExecutor

        process = os.getpid()  # A forked child has none of its parent's threads.
        if process not in self._runners:
            self._runners.setdefault(process, ThreadPoolExecutor(self._runner_count(), "strop"))
        return self._runners[process].submit(job, *arguments)

    def _reloaded(self, **changes: Any) -> Session:
        """The same model with other options."""
        options = {**self._options, **changes}
        options["max_device_memory"] = options["max_device_memory"] or 0
        return restore(PICKLE_VERSION, Session, self._source.read(), options)

    def __reduce__(self) -> tuple[Any, ...]:
        added = {name: value for name, value in vars(self).items() if name not in ("_source", "_options", "_runners")}
        return restore, (PICKLE_VERSION, type(self), self._source.read(), self._options), added


def restore(version: int, kind: type[Session], files: Files, options: dict[str, Any]) -> Session:
    if version != PICKLE_VERSION:
        raise _core.Error(f"the pickled session is of version {version}, but this Strop reads version {PICKLE_VERSION}")
    session = kind.__new__(kind)
    with loadable(files) as model:
        _core.Session.__init__(session, model, recipe=None, **options)
    session._adopt(keep_bytes(files), options)
    return session
