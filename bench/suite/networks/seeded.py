"""Makes random weights behave like trained ones."""

import torch
from torch import nn

from bench.suite.model import Model


def calibrated(network: nn.Module, model: Model) -> nn.Module:
    """Gives each BatchNorm a varied gain and bias, and the statistics of what really reaches it.

    With the default statistics, activations shrink layer by layer until the outputs are just the last biases, and a
    wrong engine would match as well as a right one.
    """
    network.eval()
    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d):
            nn.init.uniform_(norm.weight, 0.5, 1.0)
            nn.init.normal_(norm.bias, 0.25, 0.25)
            norm.momentum = 1.0
            norm.train()
    for name, parameter in network.named_parameters():
        if name.endswith(".gamma"):  # A layer scale starts near zero, which would hide its block.
            nn.init.uniform_(parameter, 0.1, 0.3)
    with torch.no_grad():
        network(*map(torch.from_numpy, model.feed(model.sizes[0], seed=1).values()))
    return network.eval()
