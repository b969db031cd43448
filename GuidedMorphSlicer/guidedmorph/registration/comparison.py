"""Which parts of two scans are compared, and how: the image term of the objective at any resolution."""

import numpy as np
import torch

from guidedmorph.geometry.blur import Blur
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array, apply_matrix
from guidedmorph.registration.breast import breast_weight
from guidedmorph.registration.pair import Pair
from guidedmorph.registration.region import block_around, mask_share, widened
from guidedmorph.registration.scan import Image, Scan
from guidedmorph.registration.similarity import ImageTerm

_USUAL_ORGAN_MM = 140.0
_MOST_VOLUME_MM3 = 6e7  # past this, about a whole trunk, every level grows so that the voxels do not multiply
_MASK_VOXEL_MM = 2.0
_BREAST_VOXEL_MM = 4.5
_CONTEXT_MM = 12.0  # kept round a user's mask, for the local mean and contrast
_REACH_MM = 30.0  # how far tissue may lie from where the affine puts it
_SHADING_MM = 25.0
_INTENSITY_GAIN = 5.0  # makes an edge's intensity about as large as its texture, so both suit the same penalties


class Comparison:
    """`scale` multiplies every length of a preset, and `weight` says how much each fixed voxel drives the fit."""

    def __init__(self, pair: Pair, finds_breast: bool, device: torch.device) -> None:
        self.device = device
        self.fixed, self.moving = Scan(pair.fixed, device), Scan(pair.moving, device)
        self.scale = min(_scale(pair.fixed.grid), _scale(pair.moving.grid))
        # Thick slices have detail within them, so a scan's resolution is its middle spacing.
        self.finest_mm = max(float(np.median(scan.grid.spacing_mm)) for scan in (self.fixed, self.moving))
        mask_mm = _MASK_VOXEL_MM * self.scale
        self.fixed_mask = pair.fixed_mask and mask_share(
            pair.fixed_mask, "fixed mask", self.fixed.grid, mask_mm, device
        )
        self.moving_mask = pair.moving_mask and mask_share(
            pair.moving_mask, "moving mask", self.moving.grid, mask_mm, device
        )
        self.moving_block = self.moving.grid
        if self.fixed_mask:
            self._weigh(widened(self.fixed_mask), _CONTEXT_MM * self.scale)
        else:
            coarse = self.fixed.level(_BREAST_VOXEL_MM * self.scale)
            breast = breast_weight(coarse) if finds_breast and not self.moving_mask else None
            self._weigh(breast or Image(torch.ones_like(coarse.values), coarse.grid), 0)

    def narrow(self, affine_ras: Array) -> None:
        """Leave out what this affine puts far from the fitted region, which a moving mask can now define."""
        if self.moving_mask and not self.fixed_mask:
            grid = self.weight.grid
            carried = Image(widened(self.moving_mask).on_any(grid.moved(affine_ras)), grid)
            if carried.values.max() > 0.1:
                self._weigh(widened(carried.blurred(grid, _CONTEXT_MM * self.scale / 2)), 0)
        reach = self.block.covering(self.block.corners_ras, _REACH_MM * self.scale / 3, beyond=3)
        block = self.moving.grid.cropped_around(apply_matrix(affine_ras, reach.corners_ras))
        self.moving_block = block if block.size.min() >= 4 else self.moving.grid

    def voxel_mm(self, preset_mm: float) -> float:
        return max(preset_mm * self.scale, self.finest_mm)

    def levels(self, voxel_mm: float) -> tuple[Image, Image]:
        return self.fixed.level(voxel_mm, self.block), self.moving.level(voxel_mm, self.moving_block)

    def texture(self, image: Image) -> Image:
        """Fine levels need a narrow window, to follow uptake; coarse ones a wide one, to capture large motion."""
        voxel_mm = 2 * image.blur_mm
        return image.textured(2.1 * voxel_mm * (voxel_mm / (3 * self.scale)) ** 0.35)

    def correlation(self, fixed: Image, moving: Image) -> ImageTerm:
        return self.term(self.texture(fixed), self.texture(moving))

    def squared_error(self, fixed: Image, moving: Image, affine_ras: Array) -> ImageTerm:
        """MR intensities have no unit and follow the coil, so the fixed scan takes the moving one's broad shading."""
        carried = fixed.grid.moved(affine_ras)
        both_known = fixed.known_share().values * moving.known_share().on_any(carried)
        blur = Blur(fixed.grid, fixed.grid, _SHADING_MM * self.scale, self.device)
        gain = (blur(moving.on_any(carried) * both_known) + 1e-4) / (blur(fixed.values * both_known) + 1e-4)
        return self.term(
            Image(fixed.values * gain.clamp_(0.2, 5) * _INTENSITY_GAIN, fixed.grid, fixed.known),
            Image(moving.values * _INTENSITY_GAIN, moving.grid, moving.known),
        )

    def term(self, fixed: Image, moving: Image) -> ImageTerm:
        """Compares two images, on the scans' axes, within the masks."""
        if self.moving_mask:
            allowed = widened(Image(self.moving_mask.on_parallel(moving.grid), moving.grid)).values
            moving = Image(moving.values, moving.grid, allowed * moving.known_share().values)
        return ImageTerm(fixed, moving, self.weight.on_parallel(fixed.grid))

    def _weigh(self, weight: Image, margin_mm: float) -> None:
        self.weight = weight
        block = block_around(weight, self.fixed.grid, margin_mm)
        self.block = block if block.size.min() >= 4 else self.fixed.grid


def _scale(grid: Grid) -> float:
    volume_mm3 = float(grid.extent_mm.prod())
    return max(min(volume_mm3 ** (1 / 3) / _USUAL_ORGAN_MM, 1.0), (volume_mm3 / _MOST_VOLUME_MM3) ** (1 / 3))
