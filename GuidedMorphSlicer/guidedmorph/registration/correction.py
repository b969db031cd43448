"""Correcting an earlier result round the user's points, and leaving the rest of it as it was."""

import numpy as np
import torch

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array, translation
from guidedmorph.geometry.transform import Transform
from guidedmorph.presets import PRESETS
from guidedmorph.progress import Steps
from guidedmorph.registration.agreement import JUDGED_AT_MM, Judge
from guidedmorph.registration.comparison import Comparison
from guidedmorph.registration.field import Field, knot_places
from guidedmorph.registration.guidance import Guidance
from guidedmorph.registration.pair import Pair
from guidedmorph.registration.points import PointTerm
from guidedmorph.registration.region import ramp
from guidedmorph.registration.scan import Image
from guidedmorph.registration.stages import Stages
from guidedmorph.settings import Settings

_MOST_LOCAL_MM = 25.0  # a larger miss means that the start was wrong, and the fit begins again from the points
_BLENDED_REACHES = (2.0, 3.0)  # the new field gives way to the old between these distances from a point


def is_local(pair: Pair) -> bool:
    if not (pair.previous and pair.previous.field and pair.drive_points):
        return False
    fixed, moving = pair.drive_points
    return bool(np.linalg.norm(pair.previous(fixed.ras) - moving.ras, axis=1).max() < _MOST_LOCAL_MM)


def corrected(
    pair: Pair, previous: Transform, comparison: Comparison, guidance: Guidance | None, settings: Settings, steps: Steps
) -> Stages:
    assert previous.field
    assert pair.drive_points
    preset, affine_ras = PRESETS[settings.preset], previous.affine_ras
    comparison.narrow(affine_ras)
    points = PointTerm(*pair.drive_points, affine_ras, comparison.scale)
    last = preset.stage2[-1] if settings.runs("stage2") else preset.stage1[-1]
    region = comparison.region(comparison.voxel_mm(last.voxel_mm))
    old = Field.from_ras(previous.field, comparison.device)
    reach_mm = points.reach_mm(old)

    def nearness(grid: Grid) -> torch.Tensor:
        return _nearness(grid, points.fixed_ras, reach_mm, comparison.device)

    with steps("stage1"):
        inverted = None
        if preset.may_invert_contrast:
            inverted = Judge(comparison, region, JUDGED_AT_MM["stage1"]).inverted_contrast(affine_ras, old)
        grid = comparison.automatic.weight.grid
        stages = Stages(comparison.focused(Image(nearness(grid), grid)), affine_ras, settings, points, inverted)
        old = old.refitted(stages.knots(last, region.block))
        stages.field = points.met(old)
        stages.whole_organ(preset.stage1[-1:])
    if settings.runs("stage2"):
        with steps("stage2"):
            stages.guided(guidance)
    new = stages.field.refitted(old.knots)
    stages.field = Field(torch.lerp(old.shift_mm, new.shift_mm, nearness(old.knots)), old.knots)
    stages.region = region
    return stages


def _nearness(grid: Grid, points_ras: Array, reach_mm: float, device: torch.device) -> torch.Tensor:
    distance_mm = torch.full(grid.shape, torch.inf, device=device)
    for point_ras in points_ras:
        distance_mm = distance_mm.minimum(knot_places(grid, translation(-point_ras), device).square().sum(-1).sqrt())
    near, far = _BLENDED_REACHES
    return ramp(distance_mm / reach_mm, far, near)
