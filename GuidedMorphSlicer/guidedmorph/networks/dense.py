"""Walton et al.'s fully convolutional network, and what it minimises.

A field is (batch, 2, rows, columns), x before y, in pixels: warped(p) = moving(p + field(p)).
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample, interpolate


class DenseNet(nn.Module):
    """Each level halves the image. On the way up each gives a field of its own, and the answer is their mean."""

    def __init__(self, architecture: Mapping[str, Any]) -> None:
        super().__init__()
        channels = architecture["channels"]
        self.down = nn.ModuleList(
            nn.Sequential(_layer(before, after, 2), *([_layer(after, after)] if level else []))
            for level, (before, after) in enumerate(pairwise([2, *channels]))
        )
        self.up = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, 2) for fine, coarse in pairwise(channels))
        self.join = nn.ModuleList(_layer(count, count) for count in channels[:-1])
        self.heads = nn.ModuleList(_head(count) for count in channels)

    def forward(self, fixed: Tensor, moving: Tensor) -> Tensor:
        features, skips = torch.cat([fixed, moving], 1).contiguous(memory_format=torch.channels_last), []
        for down in self.down:
            features = down(features)
            skips.append(features)
        total = None
        for level in reversed(range(len(skips))):
            if total is not None:
                features = self.join[level](self.up[level](features) + skips[level])
            # A coarse level answers for long moves.
            own = self.heads[level](features).float().contiguous() * 2 ** (level + 2)
            total = interpolate(own if total is None else own + total, scale_factor=2, mode="bilinear")
        assert total is not None
        return total / len(skips)


def _layer(before: int, after: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU(True))


def _head(channels: int) -> nn.Module:
    head = nn.Conv2d(channels, 2, 1)
    for parameter in head.parameters():
        nn.init.zeros_(parameter)
    return head


def sampled(images: Tensor, points_xy: Tensor, beyond: str = "zeros") -> Tensor:
    """`points_xy` is (batch, 2, ...two more axes), in the images' pixels."""
    scale = 2 / points_xy.new_tensor(images.shape[:1:-1])[:, None, None]
    grid = torch.addcmul(scale / 2 - 1, points_xy, scale).permute(0, 2, 3, 1)
    return grid_sample(images, grid, padding_mode=beyond, align_corners=False)


def warped(images: Tensor, field: Tensor) -> Tensor:
    rows, columns = (torch.arange(count, device=field.device) for count in field.shape[2:])
    return sampled(images, field + torch.stack(torch.meshgrid(columns, rows, indexing="xy")))


def total_variation(field: Tensor) -> Tensor:
    return field.diff(dim=2).abs().mean() + field.diff(dim=3).abs().mean()


def area_ratio(field: Tensor) -> Tensor:
    """The Jacobian determinant of each cell between four pixels. It is not positive where the field folds."""
    by_y, by_x = field.diff(dim=2)[..., :-1], field.diff(dim=3)[..., :-1, :]
    return (1 + by_x[:, 0]) * (1 + by_y[:, 1]) - by_y[:, 0] * by_x[:, 1]
