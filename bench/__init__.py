"""Benchmarks, and the models that they run on."""

import os

# Both rivals report usage over the network from a background thread, which has no place in a timing.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
