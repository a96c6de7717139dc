"""The calling convention that the exporters want."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from bench.suite.model import Model


class Adapter(nn.Module):
    """Presents `network` as a function from tensors to tensors. `call` gets the inputs by their catalogue names."""

    def __init__(self, model: Model, network: nn.Module, call: Callable[[dict[str, Tensor]], Sequence[Tensor]]) -> None:
        super().__init__()
        self.names = [input.name for input in model.inputs]
        self.network = network
        self.call = call

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.call(dict(zip(self.names, inputs, strict=True))))
