"""examples/ray/score.py loses and repeats no row when a worker dies."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
import score
from conftest import WORKER_NODE

ROWS, FILES, WIDTH = 2048, 16, 8
RANDOM = np.random.default_rng(0)
FEATURES, WEIGHTS = RANDOM.standard_normal((ROWS, WIDTH)), RANDOM.standard_normal(WIDTH, np.float32)

# The workers cannot import the example, as they could not import a script.
ray.cloudpickle.register_pickle_by_value(score)


@pytest.fixture
def folder(tmp_path):
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 18]>
        g (float[n, {WIDTH}] features) => (float[n] score) {{ sum = MatMul(features, weights)  score = Tanh(sum) }}"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "weights"))
    onnx.save(model, tmp_path / "model.onnx")
    (tmp_path / "rows").mkdir()
    for index, ids in enumerate(np.split(np.arange(ROWS), FILES)):
        pq.write_table(pa.table({"id": ids, "features": FEATURES[ids].tolist()}), tmp_path / f"rows/{index}.parquet")
    return tmp_path


def checked_scores(folder):
    table = pq.read_table(folder / "scores").sort_by("id")
    np.testing.assert_array_equal(table["id"], np.arange(ROWS))
    np.testing.assert_allclose(table["score"], np.tanh(FEATURES @ WEIGHTS), atol=1e-5)
    return table


@pytest.mark.parametrize("lost", ["process", "node"])
def test_no_row_is_lost_or_repeated(cluster, folder, lost):
    (worker_node,) = cluster.worker_nodes
    doomed_node, marker = worker_node.node_id, folder / "stalled"

    class Stalling(score.Scorer):
        """An actor on the worker node stalls once it has scored some batches. Until then the head's go slowly."""

        batches = 0

        def __call__(self, batch):
            self.batches += 1
            on_worker_node = ray.get_runtime_context().get_node_id() == doomed_node
            if not marker.is_symlink() and not on_worker_node:
                time.sleep(1)
            elif not marker.is_symlink() and self.batches == 6:
                with contextlib.suppress(FileExistsError):
                    marker.symlink_to(str(os.getpid()))  # A link is made and filled in one step.
                    time.sleep(600)
            return super().__call__(batch)

    rows = ray.data.read_parquet(folder / "rows").repartition(target_num_rows_per_block=ROWS // FILES)
    scores = score.score(rows, str(folder / "model.onnx"), actors=2, batch_size=32, scorer=Stalling)
    (folder / "model.onnx").unlink()
    # Only the main thread can start a node.
    job = threading.Thread(target=scores.write_parquet, args=[folder / "scores"], daemon=True)
    job.start()
    while not marker.is_symlink():
        job.join(0.05)
        assert job.is_alive()
    if lost == "node":
        cluster.remove_node(worker_node, allow_graceful=False)
        cluster.add_node(**WORKER_NODE)  # As an autoscaler would.
    else:
        os.kill(int(marker.readlink().name), signal.SIGKILL)
    job.join()
    checked_scores(folder)


def test_the_script(cluster, folder):
    command = [sys.executable, score.__file__, "model.onnx", folder / "rows", folder / "scores", "--actors", "2"]
    subprocess.run([*command, "--address", cluster.address], cwd=folder, check=True, timeout=240)
    assert checked_scores(folder).column_names == ["id", "score"]
