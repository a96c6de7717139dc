"""A bird's-eye-view detector: a ResNet-18 on each camera, and a transformer that lifts the views to a ground grid."""

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

from bench.suite.model import Model
from bench.suite.networks.seeded import calibrated

WIDTH = 128
HEADS = 4
CELLS = 32  # Along each side of the ground grid.
REACH = 40.0  # Metres from the vehicle to the grid's edge.
HEIGHTS = (-0.5, 0.5, 1.5, 2.5)  # Metres above the ground at which each cell is looked for in the images.
NEAREST = 0.1  # Metres; anything closer counts as behind the camera.
CLASSES = 10
BOX_VALUES = 8


def conv(channels_in: int, channels_out: int, kernel: int) -> nn.Module:
    layer = nn.Conv2d(channels_in, channels_out, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(channels_out), nn.ReLU())


class ImageEncoder(nn.Module):
    """Features at stride 16, from the last two stages of the backbone."""

    def __init__(self) -> None:
        super().__init__()
        resnet = torchvision.models.resnet18()
        self.early = nn.Sequential(
            resnet.conv1, resnet.bn1, resnet.relu, resnet.maxpool, resnet.layer1, resnet.layer2, resnet.layer3
        )
        self.late = resnet.layer4
        self.neck = nn.Sequential(conv(256 + 512, WIDTH, 1), conv(WIDTH, WIDTH, 3))

    def forward(self, images: Tensor) -> Tensor:
        fine = self.early(images)
        coarse = functional.interpolate(self.late(fine), size=fine.shape[2:], mode="bilinear")
        features: Tensor = self.neck(torch.cat([fine, coarse], 1))
        return features


class CameraAttention(nn.Module):
    """Each cell samples the images near where its pillar appears, and averages over the cameras that see it."""

    def __init__(self) -> None:
        super().__init__()
        self.offsets = nn.Linear(WIDTH, 2 * len(HEIGHTS))
        self.weights = nn.Linear(WIDTH, len(HEIGHTS))
        self.values = nn.Conv2d(WIDTH, WIDTH, 1)
        self.output = nn.Linear(WIDTH, WIDTH)

    def forward(self, cells: Tensor, features: Tensor, points: Tensor, share: Tensor) -> Tensor:
        """`points` is [batch, camera, cell, height, 2], and `share` each camera's part in each point."""
        batch, cameras = points.shape[:2]
        offsets = 0.05 * self.offsets(cells).view(batch, 1, CELLS**2, len(HEIGHTS), 2)
        samples = functional.grid_sample(self.values(features), (points + offsets).flatten(0, 1), align_corners=False)
        samples = samples.view(batch, cameras, WIDTH, CELLS**2, len(HEIGHTS))
        weights = self.weights(cells).softmax(-1).unsqueeze(1) * share
        result: Tensor = self.output((samples * weights.unsqueeze(2)).sum((1, 4)).transpose(1, 2))
        return result


class ViewLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.camera_attention = CameraAttention()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.output = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(3))

    def forward(self, cells: Tensor, features: Tensor, points: Tensor, share: Tensor) -> Tensor:
        cells = self.norms[0](cells + self.camera_attention(cells, features, points, share))
        query, key, value = self.qkv(cells).view(-1, CELLS**2, 3, HEADS, WIDTH // HEADS).permute(2, 0, 3, 1, 4).unbind()
        attended = functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        cells = self.norms[1](cells + self.output(attended))
        result: Tensor = self.norms[2](cells + self.mlp(cells))
        return result


class BirdsEyeView(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        side = torch.linspace(-REACH, REACH, CELLS)
        self.pillars = nn.Buffer(torch.cartesian_prod(side, side, torch.tensor(HEIGHTS), torch.ones(1)).T.contiguous())
        self.queries = nn.Parameter(0.2 * torch.randn(1, CELLS**2, WIDTH))
        self.encoder = ImageEncoder()
        self.layers = nn.ModuleList(ViewLayer() for _ in range(2))
        self.decoder = nn.Sequential(conv(WIDTH, WIDTH, 3), nn.Upsample(scale_factor=2), conv(WIDTH, 64, 3))
        self.heatmap = nn.Conv2d(64, CLASSES, 1)
        self.boxes = nn.Conv2d(64, BOX_VALUES, 1)

    def project(self, projections: Tensor) -> tuple[Tensor, Tensor]:
        """Where each pillar point falls in each image, and that camera's share of those that see the point."""
        batch, cameras = projections.shape[:2]
        projected = (projections @ self.pillars).transpose(2, 3).reshape(batch, cameras, CELLS**2, len(HEIGHTS), 3)
        depth = projected[..., 2]
        points = projected[..., :2] / depth.clamp(min=NEAREST).unsqueeze(-1)
        visible = ((depth > NEAREST) & (points.abs().amax(-1) < 1)).to(points.dtype)
        return points, visible / visible.sum(1, keepdim=True).clamp(min=1)

    def forward(self, images: Tensor, projections: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encoder(images.flatten(0, 1))
        points, share = self.project(projections)
        cells = self.queries.expand(images.shape[0], -1, -1)
        for layer in self.layers:
            cells = layer(cells, features, points, share)
        ground = self.decoder(cells.transpose(1, 2).reshape(-1, WIDTH, CELLS, CELLS))
        return self.heatmap(ground).sigmoid(), self.boxes(ground)


def build(model: Model) -> nn.Module:
    return calibrated(BirdsEyeView(), model)
