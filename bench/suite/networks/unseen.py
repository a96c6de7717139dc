"""Architectures that the engine was not tuned on, with seeded weights."""

from itertools import pairwise

import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn

from bench.suite.model import Model
from bench.suite.networks.pretrained import by_keyword
from bench.suite.networks.seeded import calibrated

UNET_WIDTHS = (32, 64, 128, 256, 512)


def two_convolutions(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for width in (inputs, outputs):
        layers += [nn.Conv2d(width, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        steps = list(pairwise(UNET_WIDTHS))
        self.stem = two_convolutions(3, UNET_WIDTHS[0])
        self.down = nn.ModuleList(nn.Sequential(nn.MaxPool2d(2), two_convolutions(*step)) for step in steps)
        self.up = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 2, 2) for narrow, wide in reversed(steps))
        self.merge = nn.ModuleList(two_convolutions(2 * narrow, narrow) for narrow, _ in reversed(steps))
        self.head = nn.Conv2d(UNET_WIDTHS[0], 2, 1)

    def forward(self, image: Tensor) -> Tensor:
        x, skips = self.stem(image), []
        for down in self.down:
            skips.append(x)
            x = down(x)
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        mask: Tensor = self.head(x)
        return mask


def unet(model: Model) -> nn.Module:
    return calibrated(UNet(), model)


def regnety_016(model: Model) -> nn.Module:
    return calibrated(timm.create_model("regnety_016"), model)


def mobilevit_s(model: Model) -> nn.Module:
    return calibrated(timm.create_model("mobilevit_s"), model)


def r3d_18(model: Model) -> nn.Module:
    return calibrated(torchvision.models.video.r3d_18(), model)


def conformer(model: Model) -> nn.Module:
    config = transformers.Wav2Vec2BertConfig(
        hidden_size=256, intermediate_size=1024, num_attention_heads=4, num_hidden_layers=12
    )
    return by_keyword(model, transformers.AutoModel.from_config(config))


def deberta_v3(model: Model) -> nn.Module:
    config = transformers.DebertaV2Config(
        vocab_size=30522,
        hidden_size=384,
        intermediate_size=1536,
        num_attention_heads=6,
        num_hidden_layers=12,
        relative_attention=True,
        position_buckets=256,
        norm_rel_ebd="layer_norm",
        share_att_key=True,
        pos_att_type=["p2c", "c2p"],
        position_biased_input=False,
    )
    return by_keyword(model, transformers.AutoModel.from_config(config))
