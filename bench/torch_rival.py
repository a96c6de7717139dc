"""PyTorch in f16 on a GPU, at its best: compiled with frozen weights, channels last, and replayed in a CUDA graph."""

from collections.abc import Callable

import torch
import torch._inductor.config

from bench.suite.model import Model, Tensors
from bench.suite.torch_export import build


def in_half(model: Model, feed: Tensors, device: str) -> tuple[torch.nn.Module, list[torch.Tensor]]:
    def prepared(tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor.to(device, torch.float16 if tensor.is_floating_point() else tensor.dtype)
        return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor

    network = build(model).to(device, torch.float16)
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.to(memory_format=torch.channels_last)
    return network, [prepared(torch.from_numpy(array)) for array in feed.values()]


def as_arrays(model: Model, outputs: tuple[torch.Tensor, ...]) -> Tensors:
    return {name: output.float().cpu().numpy() for name, output in zip(model.outputs, outputs, strict=True)}


def eager_outputs(model: Model, feed: Tensors) -> Tensors:
    network, inputs = in_half(model, feed, "cuda" if torch.cuda.is_available() else "cpu")
    with torch.no_grad():
        return as_arrays(model, network(*inputs))


def compiled(model: Model, feed: Tensors, mode: str) -> tuple[Callable[[], object], Tensors]:
    """A function that launches one run, and the outputs that it gives."""
    torch.compiler.reset()
    torch.backends.cudnn.benchmark = True
    torch._inductor.config.freezing = True
    network, inputs = in_half(model, feed, "cuda")
    function = torch.compile(network, mode=mode, dynamic=False)
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.no_grad():
        with torch.cuda.stream(side):
            for _ in range(3):
                function(*inputs)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            outputs = function(*inputs)

    def launch() -> object:
        graph.replay()
        return function, inputs, outputs  # The graph holds only their addresses.

    launch()
    return launch, as_arrays(model, outputs)
