"""A session in other threads and processes: the GIL, pickling and `fork`."""

import copy
import gc
import os
import pickle
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
import strop
from support import assert_same, load, parse

SMALL, LARGE = 64, 1100  # The second is too large to be kept in memory.


def layer(width, seed=0):
    weights = np.random.default_rng(seed).standard_normal((width, width), np.float32)
    model = parse(f"g (float[n, {width}] x) => (float[n, {width}] y) {{ y = MatMul(x, w) }}", constants={"w": weights})
    model.graph.node[0].name = "product"
    return model


def feed(width):
    return {"x": np.ones((2, width), np.float32)}


def save(model, folder, external=False):
    (folder / "weights").mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=external, location="weights/all.bin")
    return folder / "model.onnx"


def run_script(text, *arguments):
    command = [sys.executable, "-c", text, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("width", [SMALL, LARGE])
def test_a_pickle_needs_no_file(tmp_path, width, external):
    session = load(save(layer(width), tmp_path / "model", external))
    shutil.rmtree(tmp_path / "model")
    save(layer(width, seed=1), tmp_path / "model", external)
    (tmp_path / "job").write_bytes(pickle.dumps((copy.deepcopy(session), feed(width))))
    script = "import pickle, sys; s, feed = pickle.load(open(sys.argv[1], 'rb')); print(s.run(feed)['y'].tolist())"
    assert run_script(script, tmp_path / "job") == f"{session.run(feed(width))['y'].tolist()}\n"


def test_a_small_file_may_be_overwritten_in_place(tmp_path):
    session = load(save(layer(SMALL), tmp_path))
    save(layer(SMALL, seed=1), tmp_path)
    assert_same(copy.deepcopy(session).run(feed(SMALL)), session.run(feed(SMALL)), 0, 0)


@pytest.mark.parametrize("file", ["model.onnx", "weights/all.bin"])
def test_a_large_file_that_is_overwritten_in_place_is_an_error(tmp_path, file):
    session = load(save(layer(LARGE), tmp_path, external=True))
    earlier = pickle.dumps(session)
    (tmp_path / file).write_bytes(bytes((tmp_path / file).stat().st_size))
    with pytest.raises(strop.Error, match=f"{file}' has been overwritten"):
        pickle.dumps(session)
    assert_same(pickle.loads(earlier).run(feed(LARGE)), session.run(feed(LARGE)), 0, 0)


def test_a_session_keeps_neither_large_bytes_nor_descriptors(tmp_path):
    model, path = layer(LARGE).SerializeToString(), save(layer(LARGE), tmp_path)
    gc.collect()
    references, descriptors = sys.getrefcount(model), len(os.listdir("/proc/self/fd"))
    sessions = [load(model), load(path)]
    assert sys.getrefcount(model) == references
    assert_same(copy.deepcopy(sessions[0]).run(feed(LARGE)), sessions[1].run(feed(LARGE)), 0, 0)
    del sessions
    assert len(os.listdir("/proc/self/fd")) == descriptors


class Labelled(strop.Session):
    def __init__(self, label, **options):
        super().__init__(layer(SMALL).SerializeToString(), **options)
        self.label = label


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
def test_a_pickle_keeps_the_options_and_the_subclass(protocol):
    session = Labelled("mine", threads=3, node_precisions={"product": "bf16"}, shapes={"x": (2, None)})
    expected = session.run_async(feed(SMALL)).result()
    copied = pickle.loads(pickle.dumps(session, protocol))
    assert (type(copied), copied.label, copied.threads, copied.inputs[0].shape) == (Labelled, "mine", 3, (2, SMALL))
    assert_same(copied.run(feed(SMALL)), expected, 0, 0)


def test_a_pickle_needs_no_recipe(tmp_path):
    report = strop.tune(save(layer(SMALL), tmp_path), tmp_path / "tuned.onnx", compare=False, time_limit=0.5, threads=1)
    recipe = Path(report["recipe_path"])
    recipe.write_text(re.sub(r'"precision": *"\w+"', '"precision": "i16"', recipe.read_text()))
    session = strop.Session(report["model_path"], recipe=recipe)
    recipe.unlink()
    assert copy.deepcopy(session)._tuned_options()[1] == "i16"


@pytest.mark.parametrize("shapes", [{"other": (1,)}, {"x": (1,)}, {"x": (1, 3)}, {"x": (-1, None)}])
def test_shapes_must_fit_the_model(shapes):
    with pytest.raises(strop.Error, match=f"'{next(iter(shapes))}'"):
        load(layer(SMALL), shapes=shapes)


FORKS = """
import os, signal, sys, threading, warnings, numpy as np, strop

warnings.simplefilter("ignore", DeprecationWarning)  # Python itself warns of a fork beside threads.
session = strop.Session(sys.argv[1], threads=3)
feeds = [{"x": np.ones((rows, 256), np.float32)} for rows in range(64, 104)]  # More than the plans that are kept.
expected = session.run_async(feeds[0]).result()["y"]
done = threading.Event()

def keep_running():
    while not done.is_set():
        for feed in feeds:
            session.run(feed)

others = [threading.Thread(target=keep_running) for _ in range(2)]
for thread in others:
    thread.start()
for index in range(20):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        if index % 4:  # The others end without a run.
            assert np.array_equal(session.run(feeds[0])["y"], expected)
            assert len(os.listdir("/proc/self/task")) == 3
            assert np.array_equal(session.run_async(feeds[0]).result()["y"], expected)
        sys.exit(0)
    if status := os.waitpid(child, 0)[1]:
        break
done.set()
print(status)
"""


def test_a_forked_child_runs_with_its_own_threads_and_ends(tmp_path):
    assert run_script(FORKS, save(layer(256), tmp_path)) == "0\n"


def test_a_run_releases_the_gil():
    """Python is told never to take the GIL from a thread, so the other can run only while this one gives it up."""
    session, inputs = load(layer(LARGE)), {"x": np.ones((256, LARGE), np.float32)}
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        assert any(session.run(inputs) and ran for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
        other.join()
