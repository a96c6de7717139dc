"""The rival: ONNX Runtime behind FastAPI, with no validation and no copy that it can do without."""

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import onnxruntime
from fastapi import FastAPI, Request, Response

from bench.servers.messages import JSON_LENGTH, decode, encode

DATATYPES = {"tensor(float)": "FP32", "tensor(int64)": "INT64"}


def create() -> Any:
    settings = json.loads(os.environ["RIVAL_SETTINGS"])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings["threads"]
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(settings["spins"])))
    session = onnxruntime.InferenceSession(settings["model"], options, providers=["CPUExecutionProvider"])
    output_names = [output.name for output in session.get_outputs()]
    # One run at a time is quickest on the event loop itself.
    pool = ThreadPoolExecutor(settings["runs"]) if settings["runs"] > 1 else None

    async def server_metadata() -> dict[str, Any]:
        return {"name": "onnxruntime", "version": onnxruntime.__version__, "extensions": ["binary_tensor_data"]}

    async def model_metadata(name: str) -> dict[str, Any]:
        inputs = [
            {
                "name": port.name,
                "datatype": DATATYPES[port.type],
                "shape": [size if isinstance(size, int) else -1 for size in port.shape],
            }
            for port in session.get_inputs()
        ]
        return {"name": name, "inputs": inputs}

    async def infer(request: Request) -> Response:
        feed, _ = decode("inputs", await request.body(), int(request.headers[JSON_LENGTH]))
        if pool is None:
            outputs = session.run(None, feed)
        else:
            outputs = await asyncio.get_running_loop().run_in_executor(pool, session.run, None, feed)
        tensors = dict(zip(output_names, outputs, strict=True))
        body, json_length = encode("outputs", tensors, model_name=request.path_params["name"])
        return Response(body, headers={JSON_LENGTH: str(json_length)}, media_type="application/octet-stream")

    app = FastAPI(openapi_url=None)
    app.add_route("/v2/models/{name}/infer", infer, methods=["POST"])
    app.add_api_route("/v2", server_metadata)
    app.add_api_route("/v2/models/{name}", model_metadata)
    print("ready", flush=True)
    return app
