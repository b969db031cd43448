"""The object-level method: a detector of masses, and a classifier of pairs. It needs torch alone."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d, relu

PLACE_FEATURES, PAIR_FEATURES = 8, 7
_HEAD_CHANNELS, _AGREEMENTS = 32, 3
_STRIDE = 4
_MOST_ENLARGEMENTS = 8


class MatcherNetwork(nn.Module):
    def __init__(self, architecture: Mapping[str, Any]) -> None:
        super().__init__()
        self.detector = Detector(architecture["channels"], architecture["blocks"], architecture["enlargements"])
        self.geometry, self.classifier = Geometry(), Classifier()


class Detector(nn.Module):
    """The first three stages of a ResNet-18, under its usual names, so that ImageNet weights fit."""

    def __init__(self, channels: int, blocks: int, enlargements: Sequence[float]) -> None:
        super().__init__()
        if not 0 < len(enlargements) <= _MOST_ENLARGEMENTS or not all(0.5 <= each <= 4 for each in enlargements):
            raise ValueError(enlargements)
        self.enlargements, self.cell_px = enlargements, _STRIDE / enlargements[0]  # it is trained at the first
        self.conv1, self.bn1 = nn.Conv2d(3, channels, 7, 2, 3, bias=False), nn.BatchNorm2d(channels)
        widths = [channels, channels, 2 * channels, 4 * channels]
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(*(_Block(before if n == 0 else after, after) for n in range(blocks)))
            for before, after in pairwise(widths)
        )
        self.taps = nn.ModuleList(nn.Conv2d(width, _HEAD_CHANNELS, 1) for width in widths[1:])
        self.head = nn.Sequential(
            nn.Conv2d(_HEAD_CHANNELS, _HEAD_CHANNELS, 3, padding=1, bias=False),
            nn.BatchNorm2d(_HEAD_CHANNELS),
            nn.ReLU(),
            nn.Conv2d(_HEAD_CHANNELS, 4, 1),
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, pictures: Tensor, enlargement: float | None = None) -> tuple[Tensor, Tensor]:
        """Each cell's vote (B, 4, rows, columns): its logit, a centre's x and y, and the log of a radius in pixels.

        With them come the features that describe a patch.
        """
        enlargement = enlargement or self.enlargements[0]
        enlarged = interpolate(pictures, scale_factor=enlargement, mode="bilinear")
        stem = relu(self.bn1(self.conv1(enlarged.contiguous(memory_format=torch.channels_last))))
        stages = [self.layer1(max_pool2d(stem, 3, 2, 1))]
        for layer in (self.layer2, self.layer3):
            stages.append(layer(stages[-1]))
        size = stages[0].shape[2:]
        merged = sum(interpolate(tap(x), size, mode="bilinear") for tap, x in zip(self.taps, stages, strict=True))
        logit, x, y, log_radius = self.head(merged).float().unbind(1)
        cells_y, cells_x = (_STRIDE / enlargement * torch.arange(count, device=x.device) for count in size)
        return torch.stack([logit, cells_x + 4 * x, cells_y[:, None] + 4 * y, log_radius + 2], 1), stages[1].float()


class _Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.stride = stride = after // before
        self.conv1, self.bn1 = nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
        shortcut = [nn.Conv2d(before, after, 1, bias=False), nn.BatchNorm2d(after)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        # On some CPUs, the gradient of a strided 1x1 convolution of few channels corrupts memory, so slicing strides.
        shortcut = self.downsample(x[..., :: self.stride, :: self.stride])
        return relu(self.bn2(self.conv2(relu(self.bn1(self.conv1(x))))) + shortcut)


class Geometry(nn.Module):
    """How well a place in the CC suits one in the MLO: a few sums of their features that should be near zero.

    The first begins as the paper's difference of nipple distances.
    """

    def __init__(self) -> None:
        super().__init__()
        sums = torch.zeros(2, PLACE_FEATURES, _AGREEMENTS)
        sums[:, range(_AGREEMENTS), range(_AGREEMENTS)] = torch.tensor([[5.0, 2.0, 1.0], [-5.0, -2.0, -1.0]])
        self.sums, self.offsets = nn.Parameter(sums), nn.Parameter(torch.zeros(_AGREEMENTS))
        self.alone = nn.Parameter(torch.zeros(2, PLACE_FEATURES))

    def forward(self, cc: Tensor, mlo: Tensor) -> Tensor:
        misses = cc @ self.sums[0] + mlo @ self.sums[1] + self.offsets
        # Heavy tails, since a nipple can be found in the wrong place.
        return cc @ self.alone[0] + mlo @ self.alone[1] - 3 * torch.log1p(misses.square()).sum(-1)


class Classifier(nn.Module):
    """The logits of a click's candidates and, last, of none of them."""

    def __init__(self) -> None:
        super().__init__()
        self.pair = nn.Parameter(torch.eye(PAIR_FEATURES)[:2].sum(0))
        self.none = nn.Parameter(torch.tensor([-8.0, -1.0, 0.0]))

    def forward(self, pairs: Tensor, click_score: Tensor) -> Tensor:
        """`pairs` is (..., candidates, features); `click_score` (...) is the detector's, where the click fell."""
        logits = pairs @ self.pair
        none = self.none[0] + self.none[1] * click_score + self.none[2] * logits.logsumexp(-1)
        return torch.cat([logits, none[..., None]], -1)
