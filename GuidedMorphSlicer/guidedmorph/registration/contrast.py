"""Comparing scans whose contrast is inverted, as when fat is suppressed in only one.

Their brightness is no guide, and suppression often fails in places, so the sign of the relation is not even constant.
Coarse levels match the body's outline and where it has fine texture of either sign. Fine levels match that texture,
with the sign that it has in each neighbourhood.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from guidedmorph.registration.breast import air_level, behind_skin
from guidedmorph.registration.comparison import Comparison
from guidedmorph.registration.region import Region, ramp
from guidedmorph.registration.scan import Image, Scan
from guidedmorph.registration.similarity import ImageTerm, Warped

FINEST_MM = 2.1
_SIGNED_BELOW_MM = 4.0
_SKIN_MM, _DETAIL_MM, _SIGN_MM = 2.5, 3.0, 10.0
_LEAST_TISSUE = 0.08  # of the scan's range, above the air
_CLEAR_CORRELATION = 0.3
_OUTLINE_CONTRAST = 4.0
_OUTLINE_MM = 4.5  # an outline has no finer detail to be trusted
_COARSE_OUTLINE_WEIGHT, _FINE_OUTLINE_WEIGHT = 0.07, 0.015  # thresholds put an outline a millimetre off


@dataclass(frozen=True, eq=False)
class _Features:
    outline: Image
    interior: Image  # known only inside the skin, whose edge would drown the texture
    energy: Image


class InvertedContrast:
    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self._fixed, self._moving = self._features(comparison.fixed), self._features(comparison.moving)

    def outlines(self, voxel_mm: float, region: Region) -> ImageTerm:
        coarse_mm = max(voxel_mm, _OUTLINE_MM * self._comparison.scale)
        levels = self._levels(self._fixed.outline, self._moving.outline, coarse_mm, region)
        term = self._comparison.term(*levels, region)
        weight = _FINE_OUTLINE_WEIGHT if self.is_signed(voxel_mm) else _COARSE_OUTLINE_WEIGHT
        return term.reweighted(term.weight * (weight * coarse_mm / voxel_mm))  # a wider edge pulls less

    def is_signed(self, voxel_mm: float) -> bool:
        return voxel_mm < max(_SIGNED_BELOW_MM * self._comparison.scale, 1.01 * self._comparison.finest_mm)

    def texture(self, voxel_mm: float, region: Region) -> ImageTerm:
        """At a signed level the term is of use only through `with_local_signs`."""
        if self.is_signed(voxel_mm):
            images, window_mm = (self._fixed.interior, self._moving.interior), voxel_mm
        else:
            images, window_mm = (self._fixed.energy, self._moving.energy), 2.5 * voxel_mm
        textures = []
        for image in self._levels(*images, voxel_mm, region):
            known = (2 * image.known_share().values).clamp_(max=1)
            textures.append(Image(image.textured(window_mm).values * known, image.grid, known))
        return self._comparison.term(textures[0], textures[1], region)

    def with_local_signs(self, term: ImageTerm, warped: Warped) -> ImageTerm:
        correlation = warped.local_correlation(_SIGN_MM * self._comparison.scale)
        certainty = (correlation.abs() / _CLEAR_CORRELATION).clamp_(max=1)
        return ImageTerm(
            Image(term.fixed.values * correlation.sign(), term.fixed.grid), term.moving, term.weight * certainty
        )

    def _levels(self, fixed: Image, moving: Image, voxel_mm: float, region: Region) -> tuple[Image, Image]:
        return (
            fixed.blurred(self._comparison.fixed.level_grid(voxel_mm, region.block), voxel_mm / 2),
            moving.blurred(self._comparison.moving.level_grid(voxel_mm, None), voxel_mm / 2),
        )

    def _features(self, scan: Scan) -> _Features:
        image, scale = scan.level(self._comparison.voxel_mm(0.95 * FINEST_MM)), self._comparison.scale
        grid, known = image.grid, image.known_share().values

        def blurred(values: Tensor, mm: float) -> Tensor:
            return Image(values, grid).blurred(grid, mm * scale).values

        signal = (image.values - air_level(image)).clamp_(min=0)
        nearby = blurred(signal * signal, 4) / (blurred(signal, 4) + 1e-3)
        body = ((signal - (0.3 * nearby).clamp(min=_LEAST_TISSUE)) / (0.2 * nearby + 0.02) + 0.5).clamp_(0, 1)
        outline = behind_skin(Image(body, grid))
        body = torch.maximum(body, ramp(blurred(outline, 3), 0.8, 0.95) * (blurred(body, 6) > 0.3))
        inner = ramp(blurred(body, _SKIN_MM), 0.9, 0.98) * known
        interior = Image(3 * image.values, grid, inner, image.blur_mm)
        energy = 0.2 * interior.textured(_DETAIL_MM * scale).values.square_().clamp_(max=9)
        return _Features(
            Image(_OUTLINE_CONTRAST * outline, grid, image.known, image.blur_mm),
            interior,
            Image(energy, grid, inner, image.blur_mm),
        )
