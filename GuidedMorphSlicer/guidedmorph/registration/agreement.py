"""How well the aligned scans agree, and where they do not: what the verdict rests on when there are no landmarks."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry.blur import Blur
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Volume
from guidedmorph.quality.match import Match
from guidedmorph.registration.changes import unmatched
from guidedmorph.registration.comparison import Comparison
from guidedmorph.registration.contrast import InvertedContrast
from guidedmorph.registration.field import Field
from guidedmorph.registration.region import Region, ramp, volume_mm3
from guidedmorph.registration.scan import Image
from guidedmorph.registration.similarity import ImageTerm

# A result is judged on detail that its last stage could have aligned, but too fine for it to have forced a match.
JUDGED_AT_MM = {"rigid": 3.6, "affine": 3.6, "stage1": 3.2, "stage2": 2.4}
_LEAST_INTERIOR = 0.01  # of the region's weight
_NEIGHBOURHOOD_MM = 8.0
_DOUBTFUL, _SURE = 0.3, 0.7  # local correlations
_SAME_CONTRAST, _INVERTED_CONTRAST = 0.72, -0.15  # correlations of the tissue inside
_INVERTED_GAIN = 1.7  # different sequences correlate about this much less when they are aligned


@dataclass(frozen=True, eq=False)
class Agreement:
    match: Match
    unmatched: Volume | None
    doubt: Volume | None


class Judge:
    """Compares the scans at one resolution, within one region."""

    def __init__(self, comparison: Comparison, region: Region, preset_mm: float) -> None:
        self._comparison, self._region = comparison, region
        self._voxel_mm = comparison.voxel_mm(preset_mm)
        self._fixed = comparison.fixed.level(self._voxel_mm, region.block)
        self._term = comparison.correlation(self._voxel_mm, region, whole_moving=True)
        # Any two breasts can be given the same outline, so the tissue well inside it is compared on its own.
        grid, weight = self._fixed.grid, self._term.weight
        is_tissue = (self._fixed.values > comparison.tissue_level).float()
        self._interior = Blur(grid, grid, 1.5 * self._voxel_mm, weight.device)(is_tissue).gt_(0.97)
        if not (weight * self._interior).sum() > _LEAST_INTERIOR * weight.sum():
            self._interior.fill_(1)

    def has_same_contrast(self, affine_ras: Array, field: Field) -> bool:
        return self._term.through(affine_ras, field).within(self._interior).correlation > _SAME_CONTRAST

    def is_inverted(self, inverted: InvertedContrast, affine_ras: Array, field: Field) -> bool:
        term = inverted.texture(self._voxel_mm, self._region)
        return term.through(affine_ras, field).correlation < _INVERTED_CONTRAST

    def inverted_contrast(self, affine_ras: Array, field: Field) -> InvertedContrast | None:
        """For scans that are already aligned."""
        if self.has_same_contrast(affine_ras, field):
            return None
        inverted = InvertedContrast(self._comparison)
        return inverted if self.is_inverted(inverted, affine_ras, field) else None

    def agreement(
        self, affine_ras: Array, field: Field | None, inverted: InvertedContrast | None, *, finds_changes: bool
    ) -> Agreement:
        term, grid, scale = self._term, self._fixed.grid, self._comparison.scale
        aligned = term.through(affine_ras, field)
        # One breast against a scan of both overlaps fully, whichever of the two is the fixed one.
        fixed_mm3 = float(term.weight.sum()) * grid.spacing_mm.prod()
        moving_mm3 = volume_mm3(term.moving.known_share()) / abs(np.linalg.det(affine_ras))
        overlap = min(1.0, aligned.covered * max(1.0, float(fixed_mm3 / max(moving_mm3, 1e-9))))

        compared = aligned.weight
        if inverted:
            texture = inverted.texture(self._voxel_mm, self._region)
            unsigned = texture.through(affine_ras, field)
            signed = inverted.with_local_signs(texture, unsigned).through(affine_ras, field)
            after = inside = min(_INVERTED_GAIN * signed.correlation, 1.0)
            local = _INVERTED_GAIN * unsigned.local_correlation(_NEIGHBOURHOOD_MM * scale).abs()
        else:
            after, inside = aligned.correlation, aligned.within(self._interior).correlation
            local = aligned.local_correlation(_NEIGHBOURHOOD_MM * scale)
        doubt = ramp(local, _SURE, _DOUBTFUL)
        tissue = self._interior * term.weight * compared
        doubtful_share = float((doubt * tissue).sum() / tissue.sum().clamp(min=1e-9))
        before = term.through(np.eye(4)).correlation
        voxels = min(scan.grid.size.prod() for scan in (self._comparison.fixed, self._comparison.moving))
        excluded = self._excluded_share(affine_ras)
        match = Match(overlap, before, after, inside, doubtful_share, bool(inverted), excluded, voxels)
        if field is None:
            return Agreement(match, None, None)
        changed = None
        if finds_changes and not inverted:
            slice_mm = max(scan.grid.spacing_mm.max() for scan in (self._comparison.fixed, self._comparison.moving))
            moving = self._comparison.moving.level(self._voxel_mm)
            warped = ImageTerm(self._fixed, Image(moving.values, moving.grid), term.weight).through(affine_ras, field)
            changed = unmatched(self._fixed, warped.values, compared, scale, float(slice_mm))
            doubt = torch.maximum(doubt, changed)
        return Agreement(
            match, None if changed is None else Volume(changed.cpu().numpy(), grid), self._map(doubt, compared)
        )

    def _excluded_share(self, affine_ras: Array) -> float:
        grid, fixed, moving = self._fixed.grid, self._comparison.fixed.excluded, self._comparison.moving.excluded
        if not (fixed or moving):
            return 0.0
        excluded = fixed.on_parallel(grid) if fixed else torch.zeros_like(self._fixed.values)
        if moving:
            excluded = torch.maximum(excluded, moving.on_any(grid.moved(affine_ras)))
        tissue = self._region.weight.on_parallel(grid) * self._may_be_tissue(self._fixed)
        return float((excluded * tissue).sum() / tissue.sum().clamp(min=1e-9))

    def _map(self, doubt: Tensor, compared: Tensor) -> Volume:
        """Over the whole fixed scan. Tissue that was not compared is in doubt, and air is not."""
        whole = self._comparison.fixed.level(2 * self._voxel_mm)
        sure = Image((1 - doubt) * (compared * 2).clamp(max=1), self._fixed.grid).on_any(whole.grid)
        return Volume(((1 - sure) * self._may_be_tissue(whole)).cpu().numpy(), whole.grid)

    def _may_be_tissue(self, fixed: Image) -> Tensor:
        """What is excluded has no values, and would pass for air."""
        is_bright, excluded = fixed.values > self._comparison.tissue_level, self._comparison.fixed.excluded
        return is_bright | (excluded.on_parallel(fixed.grid) > 0.5) if excluded else is_bright
