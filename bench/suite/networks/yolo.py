"""The YOLOv5s architecture (release 6.0: 7.2 million parameters, 80 classes), with its box decoding."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.suite.model import Model
from bench.suite.networks.seeded import calibrated

CLASSES = 80
ANCHORS = {  # Widths and heights in pixels, by stride.
    8: [(10, 13), (16, 30), (33, 23)],
    16: [(30, 61), (62, 45), (59, 119)],
    32: [(116, 90), (156, 198), (373, 326)],
}


def conv(channels_in: int, channels_out: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(channels_in, channels_out, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(channels_out, eps=1e-3), nn.SiLU())


class CrossStage(nn.Module):
    """Half the channels pass through `depth` bottlenecks, and half go around them."""

    def __init__(self, channels_in: int, channels_out: int, depth: int = 1, residual: bool = True) -> None:
        super().__init__()
        half = channels_out // 2
        self.residual = residual
        self.enter = conv(channels_in, half)
        self.bottlenecks = nn.ModuleList(nn.Sequential(conv(half, half), conv(half, half, 3)) for _ in range(depth))
        self.bypass = conv(channels_in, half)
        self.merge = conv(channels_out, channels_out)

    def forward(self, x: Tensor) -> Tensor:
        y = self.enter(x)
        for bottleneck in self.bottlenecks:
            y = y + bottleneck(y) if self.residual else bottleneck(y)
        merged: Tensor = self.merge(torch.cat([y, self.bypass(x)], 1))
        return merged


class PoolingPyramid(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.enter = conv(channels, channels // 2)
        self.merge = conv(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.enter(x)]
        for _ in range(3):
            levels.append(functional.max_pool2d(levels[-1], 5, 1, 2))
        merged: Tensor = self.merge(torch.cat(levels, 1))
        return merged


class Head(nn.Module):
    """For each anchor of each cell: centre and size in pixels, objectness, and class scores."""

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.anchors = nn.Buffer(torch.tensor(ANCHORS[stride], dtype=torch.float32).view(1, 3, 1, 1, 2))
        self.predict = nn.Conv2d(channels, 3 * (5 + CLASSES), 1)

    def forward(self, x: Tensor) -> Tensor:
        batch, _, height, width = x.shape
        cells = self.predict(x).view(batch, 3, 5 + CLASSES, height, width).permute(0, 1, 3, 4, 2).sigmoid()
        offset, extent, scores = cells.split([2, 2, 1 + CLASSES], -1)
        rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
        grid = torch.stack([columns, rows], -1).float() - 0.5
        decoded = [(offset * 2 + grid) * self.stride, (extent * 2) ** 2 * self.anchors, scores]
        return torch.cat(decoded, -1).view(batch, -1, 5 + CLASSES)


def upsample(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2.0, mode="nearest")


class Yolo(nn.Module):
    """Layers are named by the stride of their output."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone8 = nn.Sequential(
            conv(3, 32, 6, 2), conv(32, 64, 3, 2), CrossStage(64, 64), conv(64, 128, 3, 2), CrossStage(128, 128, 2)
        )
        self.backbone16 = nn.Sequential(conv(128, 256, 3, 2), CrossStage(256, 256, 3))
        self.backbone32 = nn.Sequential(conv(256, 512, 3, 2), CrossStage(512, 512), PoolingPyramid(512))
        self.lateral32 = conv(512, 256)
        self.lateral16 = nn.Sequential(CrossStage(512, 256, residual=False), conv(256, 128))
        self.neck8 = CrossStage(256, 128, residual=False)
        self.down16 = conv(128, 128, 3, 2)
        self.neck16 = CrossStage(256, 256, residual=False)
        self.down32 = conv(256, 256, 3, 2)
        self.neck32 = CrossStage(512, 512, residual=False)
        self.heads = nn.ModuleList(Head(16 * stride, stride) for stride in ANCHORS)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        features8 = self.backbone8(image)
        features16 = self.backbone16(features8)
        lateral32 = self.lateral32(self.backbone32(features16))
        lateral16 = self.lateral16(torch.cat([upsample(lateral32), features16], 1))
        out8 = self.neck8(torch.cat([upsample(lateral16), features8], 1))
        out16 = self.neck16(torch.cat([self.down16(out8), lateral16], 1))
        out32 = self.neck32(torch.cat([self.down32(out16), lateral32], 1))
        detections = torch.cat([head(x) for head, x in zip(self.heads, [out8, out16, out32], strict=True)], 1)
        # Two outputs, since in a single one the pixel coordinates would hide any error in the scores.
        return detections[..., :4], detections[..., 4:]


def build(model: Model) -> nn.Module:
    return calibrated(Yolo(), model)
