"""Masks as weights: where, and how much, the scans drive the fit."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.masks import box_of
from guidedmorph.geometry.separable import tensor
from guidedmorph.geometry.volume import Volume
from guidedmorph.registration.scan import Image


def mask_share(mask: Volume, name: str, scan: Grid, voxel_mm: float, device: torch.device) -> Image:
    """How much of each voxel the mask fills, on the scan's axes. The mask may lie on any grid."""
    is_set = (mask.values != 0) & np.isfinite(mask.values)
    # Zeros round a mask one slice thick let it be blurred wide enough to be sampled.
    border = np.where(mask.grid.extent_mm < 4 * voxel_mm, np.ceil(2 * voxel_mm / mask.grid.spacing_mm), 0).astype(int)
    grid = mask.grid.parallel(-border, mask.grid.size + 2 * border)
    image = Image(tensor(np.pad(is_set, border[::-1, None]), device), grid)
    target = scan.coarsened(voxel_mm)
    share = image.blurred(grid.coarsened(voxel_mm), voxel_mm / 2).on_any(target)
    if not share.max() > 1e-3:
        raise InputError(f"The {name} lies outside its scan; give one that was drawn on that scan.")
    return Image(share, target)


def ramp(values: torch.Tensor, zero_at: float, one_at: float) -> torch.Tensor:
    return ((values - zero_at) / (one_at - zero_at)).clamp_(0, 1)


def widened(share: Image) -> Image:
    """Full weight up to a little past the mask's edge, where the skin or capsule that it follows lies."""
    return Image((share.values * (3 / share.values.max())).clamp_(max=1), share.grid)


@dataclass(frozen=True, eq=False)
class Region:
    """How much each fixed voxel drives the fit, and the block of the fixed scan that holds them all."""

    weight: Image
    block: Grid
    moving_mask: Image | None = None  # the share of each moving voxel that may take part

    @classmethod
    def of(cls, weight: Image, scan: Grid, margin_mm: float = 0.0, moving_mask: Image | None = None) -> Region:
        box = box_of((weight.values > 0.01).cpu().numpy())
        assert box
        ends = np.array([(along.start, along.stop - 1) for along in box[::-1]]).T
        margin = np.outer((-1, 1), 0.5 + margin_mm / weight.grid.spacing_mm)
        block = scan.cropped_around(weight.grid.to_ras(ends + margin))
        return cls(weight, block if block.size.min() >= 4 else scan, moving_mask)

    @cached_property
    def volume_mm3(self) -> float:
        return min(volume_mm3(mask) for mask in (self.weight, self.moving_mask) if mask)


def volume_mm3(share: Image) -> float:
    return float(share.values.sum()) * float(share.grid.spacing_mm.prod())
