"""From a catalogue entry to an ONNX file, through either of PyTorch's exporters."""

import importlib
import tempfile
from pathlib import Path
from typing import Any

import torch

from bench.suite.model import Model


def build(model: Model) -> torch.nn.Module:
    """The PyTorch module, which takes the model's inputs in order and returns its outputs in order."""
    module, function = model.network.split(".")
    torch.manual_seed(0)
    network: torch.nn.Module = getattr(importlib.import_module(f"bench.suite.networks.{module}"), function)(model)
    return network.eval().requires_grad_(False)


def export(model: Model) -> None:
    network = build(model)
    example = tuple(torch.from_numpy(array) for array in model.feed(model.sizes[1]).values())
    options: dict[str, Any]
    if model.exporter == "dynamo":
        # The extra tuple stands for the *inputs of networks.Adapter.
        options = {"dynamo": True, "dynamic_shapes": (tuple(input.free_axes for input in model.inputs),)}
    else:
        options = {"dynamo": False, "dynamic_axes": {input.name: input.free_axes for input in model.inputs}}

    # The file gets its name only when whole, so an interrupted export is never taken for a finished one.
    model.path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=model.path.parent) as folder:
        draft = Path(folder, model.path.name)
        torch.onnx.export(
            network,
            example,
            draft,
            input_names=[input.name for input in model.inputs],
            output_names=list(model.outputs),
            opset_version=model.opset,
            external_data=False,
            verbose=False,
            **options,
        )
        draft.replace(model.path)
