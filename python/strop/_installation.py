"""Where Strop is installed, and the job of `strop doctor`."""

from pathlib import Path

from strop import _core
from strop._measure import Report, _parse


def prefix() -> Path:
    """The folder with the `bin`, `include` and `lib` of this package, for `CMAKE_PREFIX_PATH`."""
    return Path(_core.__file__).parent


def doctor() -> Report:
    """What this machine can run, and what to install for the rest. `passed` is false if an answer was wrong."""
    return _parse(_core.doctor(prefix() / "bin"))
