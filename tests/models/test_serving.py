"""The server merges requests to real exports, and each still gets ONNX Runtime's answer to it alone."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
import strop
from real_models import assert_close, in_onnxruntime, obtain

from bench.suite.catalog import SUITE

DATATYPES = {"float32": "FP32", "int64": "INT64"}


def call(url, body=None):
    with build_opener(ProxyHandler({})).open(url, body and json.dumps(body).encode()) as response:
        return json.load(response)


def infer(url, feed):
    inputs = [
        {"name": name, "shape": x.shape, "datatype": DATATYPES[x.dtype.name], "data": x.ravel().tolist()}
        for name, x in feed.items()
    ]
    outputs = call(f"{url}/infer", {"inputs": inputs})["outputs"]
    return {each["name"]: np.float32(each["data"]).reshape(each["shape"]) for each in outputs}


def variant(feed, number):
    """One row, with other data and another length of padding."""
    row = {name: np.roll(x[:1], number, -1) for name, x in feed.items()}
    if "attention_mask" in row:
        row["attention_mask"][:] = np.arange(row["attention_mask"].size) < 3 + 2 * number
    return row


@pytest.mark.parametrize("name", ["resnet50", "minilm-l6", "bert-base", "vit-base", "swin-t", "yolov5s"])
def test_requests_are_merged(name):
    model = SUITE[name]
    path = obtain(model)
    feeds = [variant(model.feed(model.sizes[0]), number) for number in range(3)]
    with strop.serve(path, max_batch=3, max_wait=10) as server, ThreadPoolExecutor(3) as pool:
        url = f"{server.url}/v2/models/{path.stem}"
        answers = list(pool.map(lambda feed: infer(url, feed), feeds))
        assert call(f"{url}/stats")["model_stats"][0]["execution_count"] == 1
    run = in_onnxruntime(path)
    for feed, answer in zip(feeds, answers, strict=True):
        assert_close(answer, run(feed), name)
