"""A worker to copy for your own SDK. Change the lines marked SDK, then try it with

strop worker --check 'mine via python3 worker.py'
"""

import json
import os
import resource
import sys
from time import perf_counter, process_time

import numpy as np
import onnxruntime  # SDK

options = onnxruntime.SessionOptions()  # SDK
options.add_session_config_entry("session.force_spinning_stop", "1")  # SDK: an idle model must leave the cores free
output, models = os.fdopen(os.dup(1), "wb"), {}
os.dup2(2, 1)  # Whatever the SDK prints cannot break a message.


def pack(tensor, payload):
    payload += tensor.tobytes()
    return {"dtype": tensor.dtype.name, "shape": tensor.shape, "offset": len(payload) - tensor.nbytes}


def unpack(tensor, payload):
    return np.ndarray(tensor["shape"], tensor["dtype"], payload, tensor["offset"]).copy()


def answer(request, received, payload):
    kind, slot, start, cpu, times = request["request"], request.get("slot", 0), perf_counter(), process_time(), []
    if kind == "load":
        feed = {tensor["name"]: unpack(tensor, received) for tensor in request["inputs"]}
        base = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
        session = onnxruntime.InferenceSession(unpack(request["model"], received).tobytes(), options)  # SDK: compile
        names, loaded = [port.name for port in session.get_outputs()], perf_counter() - start  # SDK
        models[slot] = lambda: dict(zip(names, session.run(names, feed), strict=True))  # SDK: run, and wait for it
        models[slot]()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
        about = {"version": onnxruntime.__version__, "device": "cpu", "threads": 0, "notes": []}  # SDK
        seconds = {"import_seconds": 0, "load_seconds": loaded, "first_result_seconds": perf_counter() - start}
        return about | seconds | {"base_bytes": base, "loaded_bytes": peak, "peak_bytes": peak}
    if kind == "run":
        return {"outputs": [{"name": name, **pack(value, payload)} for name, value in models[slot]().items()]}
    if kind == "time":
        while len(times) < request["runs"] or perf_counter() - start < request["seconds"]:
            before, _ = perf_counter(), models[slot]()
            times.append(perf_counter() - before)
        return {"seconds": pack(np.array(times), payload), "cpu_seconds": process_time() - cpu}
    return {} if kind == "unload" and models.pop(slot) else {"error": f"'{kind}' is not a request"}


reply, payload = {"protocol": 1, "slots": True, "profiler": False}, b""
while True:
    output.write(b"@strop %d %b\n%b" % (len(payload), json.dumps(reply).encode(), payload))
    output.flush()
    _, size, text = (sys.stdin.buffer.readline() or sys.exit()).split(b" ", 2)
    try:
        reply = answer(json.loads(text), sys.stdin.buffer.read(int(size)), payload := bytearray())
    except Exception as error:
        reply = {"error": repr(error)}
