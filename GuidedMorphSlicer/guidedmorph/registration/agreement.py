"""How well the aligned scans agree: the figures that the verdict rests on when there are no landmarks."""

import numpy as np

from guidedmorph.geometry.blur import Blur
from guidedmorph.geometry.separable import cubic
from guidedmorph.geometry.space import Array
from guidedmorph.quality.match import Match
from guidedmorph.registration.comparison import Comparison
from guidedmorph.registration.field import Field
from guidedmorph.registration.region import Region, volume_mm3

# A result is judged on detail that its last stage could have aligned, but too fine for it to have forced a match.
_JUDGED_AT_MM = {"rigid": 6.0, "affine": 6.0, "stage1": 3.2, "stage2": 2.5}
_AIR = 0.06  # of the scan's range
_LEAST_INTERIOR = 0.01  # of the region's weight


def match(comparison: Comparison, region: Region, affine_ras: Array, field: Field | None, last_stage: str) -> Match:
    voxel_mm, device = comparison.voxel_mm(_JUDGED_AT_MM[last_stage]), comparison.device
    fixed = comparison.fixed.level(voxel_mm, region.block)
    term = comparison.correlation(voxel_mm, region, whole_moving=True)
    still = Field.zero(fixed.grid, device)
    before, _ = term.agreement(still.places(np.eye(4), term.moving.grid), cubic(still.knots, fixed.grid, device))
    field = field or still
    aligned = field.places(affine_ras, term.moving.grid), cubic(field.knots, fixed.grid, device)
    after, covered = term.agreement(*aligned)
    # One breast against a scan of both overlaps fully, whichever of the two is the fixed one.
    fixed_mm3 = float(term.weight.sum()) * fixed.grid.spacing_mm.prod()
    moving_mm3 = volume_mm3(term.moving.known_share()) / abs(np.linalg.det(affine_ras))
    overlap = min(1.0, covered * max(1.0, float(fixed_mm3 / max(moving_mm3, 1e-9))))

    # Any two breasts can be given the same outline, so the tissue well inside it is compared on its own.
    blur = Blur(fixed.grid, fixed.grid, 1.5 * voxel_mm, device)
    interior = term.weight * (blur((fixed.values > _AIR).float()) > 0.97)
    has_interior = interior.sum() > _LEAST_INTERIOR * term.weight.sum()
    return Match(overlap, before, after, term.reweighted(interior).agreement(*aligned)[0] if has_interior else after)
