"""`Session.run_async`: results, errors, the life of its inputs, and the end of the interpreter."""

import asyncio
import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import onnx
import pytest
import strop
from support import load, parse

REPEAT = """
g (float[n] x, int64 count) => (float[n] y) {
  y = Loop<body = body (int64 i, bool go, float[n] a) => (bool on, float[n] b) { on = Identity(go) b = Add(a, x) }>(
    count, yes, x)
}"""
SLOW = 200_000


def repeat_model():
    """y = (count + 1) * x, slowly."""
    return parse(REPEAT, constants={"yes": True})


def feed(value, count=1):
    return {"x": np.full(3, value, np.float32), "count": count}


def runner_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("strop")}


@pytest.fixture
def one_at_a_time():
    """With a thread for every core, a session has one runner."""
    return strop.Session(repeat_model().SerializeToString())


def test_each_future_gets_its_own_result_from_a_bounded_set_of_threads():
    before, session = runner_threads(), load(repeat_model(), threads=1)
    futures = [session.run_async(feed(i, 50)) for i in range(200)]
    assert all(isinstance(future, Future) for future in futures)
    assert [future.result(60)["y"][0] for future in futures] == [51 * i for i in range(200)]
    assert 1 <= len(runner_threads() - before) <= strop.Session(repeat_model().SerializeToString()).threads


def test_asyncio(one_at_a_time):
    async def gather():
        return await asyncio.gather(*(asyncio.wrap_future(one_at_a_time.run_async(feed(i))) for i in range(5)))

    assert [outputs["y"][0] for outputs in asyncio.run(gather())] == [0, 2, 4, 6, 8]


@pytest.mark.parametrize(("inputs", "message"), [({"z": 1}, "no input 'z'"), ({}, "input 'x' is missing")])
def test_an_error_is_delivered_by_the_future(one_at_a_time, inputs, message):
    future = one_at_a_time.run_async(inputs)
    with pytest.raises(strop.Error, match=message):
        future.result(60)
    assert one_at_a_time.run_async(feed(1)).result(60)["y"][0] == 2


def test_a_waiting_run_keeps_its_session_and_inputs_and_then_lets_them_go():
    before, session, inputs = runner_threads(), strop.Session(repeat_model().SerializeToString()), feed(7)
    array = weakref.ref(inputs["x"])
    session.run_async(feed(0, SLOW))
    future = session.run_async(inputs)
    threads = runner_threads() - before
    inputs.clear()
    del session
    gc.collect()
    assert future.result(60)["y"].tolist() == [14] * 3
    for thread in threads:
        thread.join(60)
    assert threads and not any(thread.is_alive() for thread in threads)
    assert array() is None


def test_a_waiting_run_can_be_cancelled(one_at_a_time):
    ended, release = threading.Event(), threading.Event()

    def hold_the_runner(_):
        if threading.current_thread() is not threading.main_thread():
            ended.set()
            release.wait(60)

    while not ended.is_set():
        future = one_at_a_time.run_async(feed(0, SLOW))
        future.add_done_callback(hold_the_runner)
        future.result(60)
        ended.wait(1)
    cancelled = one_at_a_time.run_async(feed(1)).cancel()
    release.set()
    assert cancelled


def run_script(tmp_path, script):
    onnx.save(repeat_model(), tmp_path / "model.onnx")
    prologue = "import os, sys, strop\nsession = strop.Session(sys.argv[1], threads=1)\n"
    command = [sys.executable, "-W", "ignore", "-c", prologue + script, tmp_path / "model.onnx"]
    process = subprocess.run(command, cwd=Path(strop.__file__).parents[1], capture_output=True, text=True, timeout=60)
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout.split()


def test_the_interpreter_ends_after_the_runs_that_it_was_given(tmp_path):
    script = f"""
for _ in range(4):
    future = session.run_async({{"x": [1.0], "count": {SLOW}}})
    future.add_done_callback(lambda done: os.write(1, b"%d " % done.result()["y"][0]))
"""
    assert run_script(tmp_path, script) == [str(SLOW + 1)] * 4


def test_a_forked_child_gets_runners_of_its_own(tmp_path):
    script = """
def twice(x):
    print(session.run_async({"x": [x], "count": 1}).result(20)["y"][0], flush=True)
twice(1.0)
if os.fork() == 0:
    twice(2.0)
    os._exit(0)
os.wait()
"""
    assert run_script(tmp_path, script) == ["2.0", "4.0"]
