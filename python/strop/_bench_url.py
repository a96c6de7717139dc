"""`strop.bench(url=...)`. It runs the program, since the network client is kept out of this module."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from strop import _core
from strop._installation import prefix
from strop._measure import Inputs, Report

_ERROR = "strop: error: "


def _input_options(inputs: Inputs, folder: Path) -> Iterator[str]:
    if not isinstance(inputs, Mapping):
        yield from [] if inputs is None else [os.fspath(inputs)]
        return
    for position, (name, value) in enumerate(inputs.items()):
        if not isinstance(value, os.PathLike):
            array = np.asarray(value)
            if array.dtype == object:
                array = np.array([text.encode() if isinstance(text, str) else text for text in array.flat])
                array = array.reshape(np.shape(value))
            np.save(value := folder / f"{position}.npy", array, allow_pickle=False)
        yield f"{name}={os.fspath(value)}" if name else os.fspath(value)


def bench_url(model: str | None, inputs: Inputs, token: str | None, options: Mapping[str, Any]) -> Report:
    """`options` are those of the command, without their dashes. A list repeats one, and None leaves it out."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        options = {**options, "input": list(_input_options(inputs, folder)), "json": "-"}
        if isinstance(options["baseline"], dict):
            (folder / "report").write_text(json.dumps(options["baseline"]))
            options["baseline"] = folder / "report"
        command = [os.fspath(prefix() / "bin" / "strop"), "bench"]
        for option, values in options.items():
            for value in values if isinstance(values, list) else [values]:
                if value is not None:
                    text = os.fspath(value) if isinstance(value, os.PathLike) else value
                    command.append(f"--{option}" if value is True else f"--{option}={text}")
        environment = {**os.environ, **({} if token is None else {"STROP_BENCH_TOKEN": token})}
        command += [] if model is None else ["--", model]
        process = subprocess.run(command, env=environment, capture_output=True, check=False)
    log, _, error = process.stderr.decode(errors="replace").partition(_ERROR)
    sys.stderr.write(log)
    if error or not process.stdout:
        raise _core.Error(error.strip() or f"strop bench ended with status {process.returncode}")
    report: Report = json.loads(process.stdout)
    return report
