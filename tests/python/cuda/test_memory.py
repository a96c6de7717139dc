"""What a session holds of a GPU, and how its runs reach it."""

import gc
from concurrent.futures import ThreadPoolExecutor

import foreign
import numpy as np
import pytest
import strop
from foreign import emulated, in_new_process, new_stream
from gpu import emulator_count, on_gpu
from numpy.testing import assert_array_equal
from support import parse

X = np.arange(6, dtype=np.float32)
WEIGHTS = np.arange(1024, dtype=np.float32)[:, None]
SHIFT = parse("g (float[n] x) => (y) { y = Add(x, w) }", constants={"w": WEIGHTS})
NEGATE = parse("g (float[n] x) => (y) { y = Neg(x) }")
MEGABYTE = 2**20


def growth(names, work):
    foreign.finish()
    before = [emulator_count(name) for name in names]
    work()
    return [emulator_count(name) - count for name, count in zip(names, before, strict=True)]


@emulated
def test_memory_is_reported_and_returned_and_results_outlive_the_session():
    gc.collect()
    before = emulator_count("bytes allocated")
    session = on_gpu(SHIFT)
    y = session.run({"x": X}, stream=new_stream(), outputs_on_device=True)["y"]
    use, result_bytes = session.device_memory, 4 * X.size * WEIGHTS.size
    assert use["weights"] == WEIGHTS.nbytes
    assert use["peak"] >= use["held"] == use["weights"] + use["arenas"] + result_bytes
    assert emulator_count("bytes allocated") - before == use["held"]
    del session
    assert emulator_count("bytes allocated") - before == result_bytes
    assert_array_equal(y.numpy(), X + WEIGHTS)
    del y
    assert emulator_count("bytes allocated") == before


@emulated
def test_a_host_input_crosses_while_the_run_before_is_pending():
    session, stream, x = on_gpu(NEGATE), new_stream(), X.copy()
    session.run({"x": x})
    results = []

    def run_ahead():
        for _ in range(40):
            results.append(session.run({"x": x}, stream=stream, outputs_on_device=True)["y"])
            x[:] += 1

    # Pinned buffers are reused, so their copies have ended, though no kernel before those has.
    kernels, pinned, crossed = growth(["kernels", "cuMemHostAlloc", "bytes to device"], run_ahead)
    assert (kernels, crossed) == (0, 40 * X.nbytes)
    assert 0 < pinned < 20
    for step, y in enumerate(results):
        assert_array_equal(y.numpy(), -(X + step))


def test_a_large_host_input_crosses_in_parts():
    session, x = on_gpu(parse("g (float[n] x) => (x) {}")), np.arange(MEGABYTE + 5, dtype=np.float32)
    assert_array_equal(session.run({"x": x}, outputs_on_device=True)["x"].numpy(), x)


@pytest.mark.parametrize("limit", [None, 200_000])
def test_threads_share_a_session(limit):
    session = on_gpu(SHIFT, max_device_memory=limit)
    session.run({"x": X})
    arena = session.device_memory["arenas"]

    def work(thread):
        stream = new_stream() if thread % 2 else None
        for step in range(10):
            x = X + 100 * thread + step
            assert_array_equal(session.run({"x": x}, stream=stream)["y"], x + WEIGHTS)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    assert session.device_memory["weights"] == WEIGHTS.nbytes
    assert session.device_memory["arenas"] <= (1 if limit else 4) * arena


def test_the_limit_is_an_error_that_the_session_survives():
    session = on_gpu(SHIFT, max_device_memory=100_000)
    with pytest.raises(strop.Error, match=r"out of memory.*its limit is"):
        session.run({"x": np.zeros(64, np.float32)})
    kept = []
    with pytest.raises(strop.Error, match="its limit is"):
        kept.extend(session.run({"x": X}, outputs_on_device=True) for _ in range(5))
    assert kept
    kept.clear()
    assert_array_equal(session.run({"x": X})["y"], X + WEIGHTS)
    assert session.device_memory["peak"] <= 100_000


@emulated
@pytest.mark.parametrize("stage", ["load", "weights", "arena"])
def test_a_full_gpu_is_an_error_that_the_session_survives(stage, monkeypatch):
    session = on_gpu(SHIFT)
    gc.collect()
    # Leaves room for the weights and no more, or for nothing.
    room, taken = (WEIGHTS.nbytes if stage == "arena" else 0), emulator_count("bytes allocated")
    megabytes, stream = taken // MEGABYTE + 2, new_stream()
    monkeypatch.setenv("EMULATOR_MEMORY_MB", str(megabytes))
    filler = foreign.make("cuMemAllocFromPoolAsync", megabytes * MEGABYTE - taken - room, foreign.pool(), stream)
    with pytest.raises(strop.Error, match=r"out of memory.* are free"):
        on_gpu(SHIFT, shape_ranges={"x": [X.shape] * 3}) if stage == "load" else session.run({"x": X})
    assert session.device_memory["held"] == room
    foreign.call("cuMemFreeAsync", filler, stream)
    assert emulator_count("bytes allocated") == taken + room
    assert_array_equal(session.run({"x": X})["y"], X + WEIGHTS)


def test_more_shapes_than_there_are_plans_while_runs_are_pending():
    text = "g (float[n] x) => (y) { y = Mul(x, w) }"
    weights, stream = WEIGHTS[:8], new_stream()
    session = on_gpu(parse(text, constants={"w": weights}), shape_ranges={"x": [(1,), (8,), (40,)]})
    held = session.device_memory["held"]
    inputs = [np.arange(size, dtype=np.float32) for size in [*range(1, 41)] * 2]
    results = [session.run({"x": x}, stream=stream, outputs_on_device=True)["y"] for x in inputs]
    for x in inputs:
        assert_array_equal(results.pop(0).numpy(), x * weights)
    assert session.device_memory["held"] == held


# The shapes differ, so each output has a kernel.
TWO_KERNELS = parse("g (float[6] x, float[3] z) => (y, w) { y = Neg(x)  w = Abs(z) }").SerializeToString()
COUNT_LAUNCHES = f"""
    import ctypes, os
    session = strop.Session({TWO_KERNELS!r}, device="cuda", fallback=False)
    count = ctypes.CDLL("libcuda.so.1").emulator_count
    names = b"cuGraphLaunch", b"cuLaunchKernelEx", b"cuMemHostAlloc", b"kernels", b"overlapping kernels"
    for _ in range(2):
        before = [count(name) for name in names]
        session.run({{"x": np.ones(6, "f"), "z": np.ones(3, "f")}})
    print(*(count(name) - earlier for name, earlier in zip(names, before)))
"""


@emulated
@pytest.mark.parametrize(("capability", "overlapping"), [("90", 1), ("80", 0)])
def test_a_repeated_run_is_one_launch_of_a_graph(capability, overlapping):
    assert in_new_process(COUNT_LAUNCHES, EMULATOR_CAPABILITY=capability) == f"1 0 0 2 {overlapping}\n"


def test_overriding_a_default_stays_within_the_same_limit():
    weights = np.ones(250_000, np.float32)
    model = parse("g (float[1] x, float[250000] w) => (y) { a = Mul(x, w) y = ReduceSum(a) }", constants={"w": weights})
    session, feed = on_gpu(model, max_device_memory=1_500_000), {"x": np.float32([2])}
    assert session.run(feed)["y"] == 500_000
    with pytest.raises(strop.Error, match=r"its limit is 1\.50 MB"):
        session.run(feed | {"w": weights})


def test_a_forked_child_gets_the_diagnosis_and_ends_cleanly():
    code = f"""
        import os, sys
        model, feed = {NEGATE.SerializeToString()!r}, {{"x": np.ones(6, "f")}}
        session = strop.Session(model, device="cuda", fallback=False)
        y = session.run(feed, stream=0, outputs_on_device=True)["y"]
        pending = session.run({{"x": y}}, stream=0)["y"]
        if os.fork() == 0:
            for use in (lambda: session.run(feed), y.numpy, lambda: strop.Session(model, device="cuda")):
                try:
                    use()
                except strop.Error as error:
                    print(error)
            del session, y, pending
            sys.exit()
        assert os.wait()[1] == 0 and pending.numpy()[0] == 1
    """
    assert in_new_process(code).count("forked after CUDA had started. To mend it:") == 3


def test_kernels_are_kept_on_disk_and_damage_is_mended(tmp_path):
    def entries_after_a_run():
        assert_array_equal(on_gpu(NEGATE, cache=tmp_path).run({"x": X})["y"], -X)
        return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in tmp_path.iterdir()}

    first = entries_after_a_run()
    assert first
    assert entries_after_a_run() == first
    for damage in (lambda data: data[:-9] + b"\0" * 9, lambda data: data[:5], lambda data: b""):
        for path, (_, data) in first.items():
            path.write_bytes(damage(data))
        assert [data for _, data in entries_after_a_run().values()] == [data for _, data in first.values()]
