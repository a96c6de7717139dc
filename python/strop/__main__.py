"""`python -m strop` becomes the `strop` program."""

import os
import sys

from strop._installation import prefix

if __name__ == "__main__":
    os.environ.setdefault("STROP_PYTHON", sys.executable)
    os.execv(prefix() / "bin" / "strop", ["strop", *sys.argv[1:]])
