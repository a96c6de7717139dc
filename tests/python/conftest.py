"""Settings for every Python test."""

import os
from pathlib import Path

import strop
from hypothesis import settings

settings.register_profile("strop", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("strop")

# ONNX Runtime would report to its makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# The processes that tests start import the same package.
os.environ["PYTHONPATH"] = str(Path(strop.__file__).parents[1])
