"""Scores every row of a Parquet table with an ONNX model, on a Ray cluster.

    python score.py model.onnx rows/ scores/ --actors 8

Each of the model's inputs is the column of its name. The result has the other columns, and one for each output.
Ray gives the work of a lost actor or node to another, so every row is written once, in no particular order.
"""

import argparse
import pickle
from typing import Any

import numpy as np
import ray
import strop

Batch = dict[str, Any]


class Scorer:
    """Each actor loads the model once. A pickled session holds its model, so no worker needs the file."""

    def __init__(self, pickled_session: bytes) -> None:
        self.session: strop.Session = pickle.loads(pickled_session)

    def __call__(self, batch: Batch) -> Batch:
        inputs = {port.name: stacked(batch[port.name], port) for port in self.session.inputs if port.required}
        others = {name: column for name, column in batch.items() if name not in inputs}
        return others | self.session.run(inputs)


def stacked(column: Any, port: strop.Port) -> Any:
    """Parquet holds a row's tensor as a flat list, and often in wider types than the model takes."""
    rows = np.stack(column) if column.dtype == object and port.dtype != "string" else column
    row_shape = (port.shape or ())[1:]
    if row_shape and all(isinstance(size, int) for size in row_shape):
        rows = rows.reshape(len(rows), *row_shape)
    return rows if port.dtype == "string" else rows.astype(port.dtype, casting="same_kind", copy=False)


def score(
    rows: ray.data.Dataset, model: str, actors: int, threads: int = 1, batch_size: int = 64, scorer: type = Scorer
) -> ray.data.Dataset:
    # Loaded here first, so that a bad model fails at once and not in every actor.
    pickled = pickle.dumps(strop.Session(model, threads=threads))
    return rows.map_batches(
        scorer,
        fn_constructor_args=[pickled],
        batch_size=batch_size,
        compute=ray.data.ActorPoolStrategy(size=actors),
        num_cpus=threads,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("input", help="Parquet files that every node can read")
    parser.add_argument("output", help="a new folder that every node can write to")
    parser.add_argument("--address", default="auto", help="of a running cluster")
    parser.add_argument("--actors", type=int, default=1, help="copies of the model. Leave CPUs to read and write")
    parser.add_argument("--threads", type=int, default=1, help="for each actor")
    parser.add_argument("--batch-size", type=int, default=64)
    options = parser.parse_args()
    ray.init(address=options.address)
    rows = ray.data.read_parquet(options.input)
    scores = score(rows, options.model, options.actors, options.threads, options.batch_size)
    scores.write_parquet(options.output, mode=ray.data.SaveMode.ERROR)


if __name__ == "__main__":
    main()
