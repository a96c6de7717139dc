"""Exports models into the cache: `python -m bench.suite.export [NAME ...]`."""

import argparse
import sys
from pathlib import Path

from bench.suite.catalog import MODELS, SUITE
from bench.suite.model import Model


def exported(model: Model) -> Path:
    """The model's file, exported first if the cache lacks it."""
    if not model.path.exists():
        from bench.suite.torch_export import export  # A full cache needs no PyTorch.

        print(f"Exporting {model.name} ({model.exporter}, opset {model.opset})", file=sys.stderr, flush=True)
        export(model)
    return model.path


def main() -> None:
    parser = argparse.ArgumentParser(description="Export models into $STROP_CACHE/suite, skipping those already there.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: the suite; any of {', '.join(MODELS)}")
    names = parser.parse_args().names or list(SUITE)
    if unknown := [name for name in names if name not in MODELS]:
        parser.error(f"no model named {', '.join(unknown)}")
    for name in names:
        print(exported(MODELS[name]))


if __name__ == "__main__":
    main()
