"""GuidedMorph (Chen et al.): one network aligns the whole image, and a second what lies under the guidance masks."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool3d

from guidedmorph.geometry.blur import gaussians
from guidedmorph.geometry.separable import tensor
from guidedmorph.networks.flows import box, filtered, warped
from guidedmorph.networks.monai_parts import VoxelMorphUNet
from guidedmorph.networks.transmorph import TransMorph, convolution

BACKBONES = ("voxelmorph", "transmorph")
STAGES = ([1, 2], [1], [2])

_WINDOWS_CELLS = (0.8, 2.0)
_DAMPING = 0.03  # a textured image's squared gradient is about 0.3 a voxel
_HINTS = 4  # channels for each window


class GuidedMorph(nn.Module):
    """Takes two (batch, 2, K, J, I): an image with local mean 0 and contrast 1, and its guidance mask.

    Returns each stage's flow, with a vector for each cube of `architecture["cell"]` voxels.
    """

    def __init__(self, architecture: dict[str, Any]) -> None:
        super().__init__()
        self.stages = nn.ModuleDict({str(stage): _Stage(architecture, stage == 2) for stage in architecture["stages"]})
        if architecture["backbone"] == "voxelmorph":
            reduction = 2 ** (len(architecture["unet_channels"]) // 2)
        else:
            reduction = architecture["swin_patch"]
        self.side_multiple: int = architecture["cell"] * reduction

    def forward(self, fixed: Tensor, moving: Tensor, last_stage: int = 2) -> list[Tensor]:
        flows: list[Tensor] = []
        for number, stage in self.stages.items():
            if flows and int(number) > last_stage:
                break
            # Stage 1 learns through the fused field. A gradient through stage 2's input too would double a step's cost.
            flows.append(stage(fixed, warped(moving, flows[0].detach()) if flows else moving))
        return flows


class _Stage(nn.Module):
    def __init__(self, architecture: dict[str, Any], is_guided: bool) -> None:
        super().__init__()
        self._is_guided, self._cell, self._poolings = is_guided, architecture["cell"], architecture["hint_poolings"]
        widths = [6 if is_guided else 2, *architecture["stem_channels"]]
        if self._cell != 2 ** (len(widths) - 1):
            raise ValueError("the stem must halve the image until a voxel is a cell")
        self.stem = nn.Sequential(*(convolution(a, b, 2) for a, b in pairwise(widths)))
        inputs = widths[-1] + _HINTS * len(_WINDOWS_CELLS) * len(self._poolings)
        self.backbone = _backbone(inputs, architecture)
        head = [layer for layer in self.backbone.modules() if isinstance(layer, nn.Conv3d)][-1]
        nn.init.normal_(head.weight, 0, 1e-5)
        assert head.bias is not None
        nn.init.zeros_(head.bias)
        self.to(memory_format=torch.channels_last_3d)

    def forward(self, fixed: Tensor, moving: Tensor) -> Tensor:
        images = [fixed[:, 0], moving[:, 0]]
        if self._is_guided:
            images += [fixed[:, 1], moving[:, 1], fixed[:, 0] * fixed[:, 1], moving[:, 0] * moving[:, 1]]
        features = [self.stem(torch.stack(images, -1).movedim(-1, 1))]
        shape = features[0].shape[-3:]
        features += [hints(fixed[:, :1], moving[:, :1], pooling, shape) for pooling in self._poolings]
        return self.backbone(torch.cat(features, 1).contiguous(memory_format=torch.channels_last_3d)).float()


def _backbone(inputs: int, architecture: dict[str, Any]) -> nn.Module:
    final = architecture["final_channels"]
    if architecture["backbone"] == "voxelmorph":
        # MONAI wants an even number of inputs, as from two images.
        return VoxelMorphUNet(3, inputs, final[0], architecture["unet_channels"], final[1:], use_maxpool=False)
    sizes = {name: architecture[f"swin_{name}"] for name in ("patch", "embedding", "depths", "heads", "window")}
    return TransMorph(inputs, final=final, **sizes)


@torch.no_grad()
def hints(fixed: Tensor, moving: Tensor, pooling: int, shape: Sequence[int]) -> Tensor:
    """For windows of two widths, the shift that best explains the difference to first order, and what it leaves.

    The answer is nearly linear in these, so a network learns in hundreds of steps what images alone teach in days.
    """
    if pooling > 1:
        fixed, moving = avg_pool3d(fixed, pooling), avg_pool3d(moving, pooling)
    difference, slopes = fixed - moving, torch.gradient((fixed + moving) / 2, dim=(2, 3, 4))
    pairs = [(slopes[a], slopes[b]) for a in range(3) for b in range(a, 3)]
    products = torch.cat([a * b for a, b in pairs + [(part, difference) for part in (*slopes, difference)]], 1)
    source, found = box(fixed.shape[-3:], shape), []
    for window in _WINDOWS_CELLS:
        products = filtered(products, [tensor(m, fixed.device) for m in gaussians(source, box(shape), window)])
        source = box(shape)
        kk, kj, ki, jj, ji, ii, k, j, i, misfit = products.unbind(1)
        kk, jj, ii = kk + _DAMPING, jj + _DAMPING, ii + _DAMPING
        a, b, c = jj * ii - ji * ji, ki * ji - kj * ii, kj * ji - ki * jj
        d, e, f = kk * ii - ki * ki, kj * ki - kk * ji, kk * jj - kj * kj
        shift = torch.stack([a * k + b * j + c * i, b * k + d * j + e * i, c * k + e * j + f * i], 1)
        found += [2 * shift / (kk * a + kj * b + ki * c)[:, None], misfit[:, None].sqrt()]
    return torch.cat(found, 1)
