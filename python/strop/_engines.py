"""Tells the library how to start workers from this interpreter."""

import sys
from pathlib import Path

from strop import _core

_SERVE = "import sys; sys.path[0] = sys.argv[1]; from strop import _core; _core.serve_as_worker()"
_core.set_worker_programs(sys.executable, [sys.executable, "-c", _SERVE, Path(__file__).parent.parent])
