"""The parts of `python -m bench.engines`. Each takes a `Request`, and returns a `Result` if it has models to run."""
