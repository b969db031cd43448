"""Which parts of two scans are compared, and how: the image term of the objective at any resolution."""

from __future__ import annotations

from copy import copy

import numpy as np
import torch

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array, apply_matrix
from guidedmorph.geometry.volume import Volume
from guidedmorph.registration.breast import breast_weight, tissue_level
from guidedmorph.registration.pair import Pair
from guidedmorph.registration.region import Region, mask_share, widened
from guidedmorph.registration.scan import Image, Scan
from guidedmorph.registration.similarity import ImageTerm

_USUAL_ORGAN_MM = 140.0
_TRUNK_MM, _WIDEST_SEARCH_MM = 390.0, 800.0  # sides of a cube of the scan's volume
_MASK_VOXEL_MM = 2.0
_BREAST_VOXEL_MM = 4.5
_CONTEXT_MM = 12.0  # round a user's mask, in which the field may settle
_LEAST_VOXELS = 300
_REACH_MM = 30.0  # how far tissue may lie from where the affine puts it


class Comparison:
    """`scale` multiplies every length of a preset."""

    def __init__(self, pair: Pair, finds_breast: bool, device: torch.device) -> None:
        self.device = device
        self.scale = _scale(pair.fixed.grid, pair.moving.grid)
        self.fixed = self._scan(pair.fixed, "fixed", pair.fixed_exclusion, pair.fixed_lesions)
        self.moving = self._scan(pair.moving, "moving", pair.moving_exclusion, pair.moving_lesions)
        # Thick slices have detail within them, so a scan's resolution is its middle spacing.
        self.finest_mm = max(float(np.median(scan.grid.spacing_mm)) for scan in (self.fixed, self.moving))
        self._fixed_mask, self._moving_mask = (
            mask_share(mask, name, scan.grid, _MASK_VOXEL_MM * self.scale, device) if mask else None
            for mask, name, scan in (
                (pair.fixed_mask, "fixed mask", self.fixed),
                (pair.moving_mask, "moving mask", self.moving),
            )
        )
        self._affine_ras: Array | None = None
        coarse = self.fixed.level(_BREAST_VOXEL_MM * self.scale)
        self.tissue_level = tissue_level(coarse)  # in the fixed scan
        everything = Image(torch.ones_like(coarse.values), coarse.grid)
        self.automatic = Region.of((breast_weight(coarse) if finds_breast else None) or everything, self.fixed.grid)
        self._masked: Region | None = None
        if self._fixed_mask:
            self._use_mask(self._fixed_mask)
        elif self._moving_mask:
            self._masked = Region.of(everything, self.fixed.grid, 0, self._moving_mask)

    def narrow(self, affine_ras: Array) -> None:
        """From now on, leave out what this affine puts far from the region, which a moving mask can now define."""
        self._affine_ras = affine_ras
        reach = self._with_reach(self.moving.grid).moved(np.linalg.inv(affine_ras))
        weight = self.automatic.weight
        seen = weight.values * Image(weight.values.new_ones(reach.shape), reach).on_any(weight.grid)
        if seen.max() > 0.5:
            self.automatic = Region.of(Image(seen, weight.grid), self.fixed.grid)
        if self._moving_mask and not self._fixed_mask:
            grid = self.fixed.grid.coarsened(_MASK_VOXEL_MM * self.scale)
            carried = Image(self._moving_mask.on_any(grid.moved(affine_ras)), grid)
            if carried.values.max() > 0.1:
                self._use_mask(carried.blurred(grid, _CONTEXT_MM * self.scale / 2))

    def focused(self, nearness: Image) -> Comparison:
        """The same comparison where `nearness`, on the fixed scan's axes, is not zero."""

        def narrowed(region: Region) -> Region:
            weight = Image(region.weight.values * nearness.on_parallel(region.weight.grid), region.weight.grid)
            return Region.of(weight, self.fixed.grid, 0, region.moving_mask) if weight.values.max() > 0.1 else region

        focused = copy(self)
        focused.automatic = narrowed(self.automatic)
        focused._masked = narrowed(self._masked) if self._masked else None
        return focused

    def region(self, voxel_mm: float) -> Region:
        """The user's masks, unless they hold so few voxels of this size that they would match by chance."""
        is_enough = self._masked and self._masked.volume_mm3 > _LEAST_VOXELS * voxel_mm**3
        return self._masked if self._masked and is_enough else self.automatic

    def voxel_mm(self, preset_mm: float) -> float:
        return max(preset_mm * self.scale, self.finest_mm)

    def correlation(self, voxel_mm: float, region: Region, *, whole_moving: bool = False) -> ImageTerm:
        fixed = self._texture(self.fixed, voxel_mm, region.block)
        moving = self._texture(self.moving, voxel_mm, None if whole_moving else self.within_reach(region))
        return self.term(fixed, moving, region)

    def term(self, fixed: Image, moving: Image, region: Region) -> ImageTerm:
        """Compares two images, on the scans' axes, within the region."""
        if region.moving_mask:
            allowed = widened(Image(region.moving_mask.on_parallel(moving.grid), moving.grid)).values
            moving = Image(moving.values, moving.grid, allowed * moving.known_share().values)
        return ImageTerm(fixed, moving, region.weight.on_parallel(fixed.grid))

    def within_reach(self, region: Region) -> Grid | None:
        """The block of the moving scan that the region can come to lie on, once the affine is known."""
        if self._affine_ras is None:
            return None
        reach = self._with_reach(region.block)
        return self.moving.grid.cropped_around(apply_matrix(self._affine_ras, reach.corners_ras))

    def _scan(self, volume: Volume, side: str, exclusion: Volume | None, lesions: Volume | None) -> Scan:
        shares = [
            mask_share(mask, f"{side} {name}", volume.grid, _MASK_VOXEL_MM * self.scale, self.device)
            for mask, name in ((exclusion, "exclusion mask"), (lesions, "lesion outline"))
            if mask
        ]
        if not shares:
            return Scan(volume, self.device)
        # Widened, since the edge of a lesion is what would pull.
        share = Image(torch.stack([widened(share).values for share in shares]).amax(0), shares[0].grid)
        return Scan(volume, self.device, widened(share.blurred(share.grid, _MASK_VOXEL_MM * self.scale / 2)))

    def _texture(self, scan: Scan, voxel_mm: float, block: Grid | None) -> Image:
        # Fine levels need a narrow window, to follow uptake; coarse ones a wide one, to capture large motion.
        window_voxels = 2.1 * (voxel_mm / (3 * self.scale)) ** 0.35
        # The border keeps the block's edge from showing in the texture.
        texture = scan.level(voxel_mm, block, round(3 * window_voxels)).textured(window_voxels * voxel_mm)
        return texture.cropped(scan.level_grid(voxel_mm, block))

    def _with_reach(self, grid: Grid) -> Grid:
        return grid.covering(grid.corners_ras, _REACH_MM * self.scale / 3, beyond=3)

    def _use_mask(self, share: Image) -> None:
        margin_mm, grid = _CONTEXT_MM * self.scale, self.automatic.weight.grid
        self._masked = Region.of(widened(share), self.fixed.grid, margin_mm, self._moving_mask)
        around = widened(share.blurred(grid, margin_mm)).values
        self.automatic = Region.of(Image(torch.maximum(self.automatic.weight.values, around), grid), self.fixed.grid)


def _scale(*grids: Grid) -> float:
    """Small for a small body, but never so small that the larger scan's voxels multiply."""
    small_mm, large_mm = sorted(float(grid.extent_mm.prod()) ** (1 / 3) for grid in grids)
    return max(min(small_mm / _USUAL_ORGAN_MM, 1.0), small_mm / _TRUNK_MM, large_mm / _WIDEST_SEARCH_MM)
