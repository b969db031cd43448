"""start -> affine -> stage 1 -> stage 2 -> one field without folds, and its inverse."""

import numpy as np
import torch

from guidedmorph.geometry.separable import along, cubic, linear
from guidedmorph.geometry.space import apply_matrix
from guidedmorph.geometry.transform import Registration, Transform
from guidedmorph.geometry.volume import Volume
from guidedmorph.presets import PRESETS, Level
from guidedmorph.progress import Steps
from guidedmorph.quality.match import Match
from guidedmorph.registration.affine import AffineFit
from guidedmorph.registration.breast import breast_region
from guidedmorph.registration.deformable import refine
from guidedmorph.registration.device import choose_device
from guidedmorph.registration.field import Field
from guidedmorph.registration.inverse import inverse_field
from guidedmorph.registration.pair import Pair, Solution
from guidedmorph.registration.scan import Scan
from guidedmorph.registration.similarity import ImageTerm
from guidedmorph.registration.start import likely_shifts, merit
from guidedmorph.registration.tune import T
from guidedmorph.registration.unfold import faded, unfolded
from guidedmorph.settings import Settings


@torch.inference_mode()
def solve(pair: Pair, settings: Settings, steps: Steps) -> Solution:
    device = choose_device(settings.device)
    preset = PRESETS[settings.preset]
    scale = min(1.0, min(v.grid.extent_mm.prod() for v in (pair.fixed, pair.moving)) ** (1 / 3) / 140)
    with steps("mask"):
        fixed, moving = (Scan(v, 3 * scale, device) for v in (pair.fixed, pair.moving))
        coarse = fixed.level(4.5 * scale)
        region = breast_region(coarse) if preset.finds_breast and T.get("mask", 1) else None
        if region is None:
            region = torch.ones_like(coarse.values, dtype=torch.bool)
        kji = region.nonzero()
        box = coarse.grid.parallel(kji.amin(0).flip(0).cpu().numpy(), (kji.amax(0) - kji.amin(0) + 1).flip(0).cpu().numpy())
        part = fixed.grid.cropped_around(box.corners_ras)

    def images(mm, moving_part=None):
        f = fixed.level(mm, part).textured(mm)
        return f, moving.level(mm, moving_part).textured(mm), along(region.float(), linear(coarse.grid, f.grid, device))

    with steps("start"):
        f, m, w = images(9 * scale)
        fit = AffineFit(ImageTerm(f, m, w), device)
        starts = [pair.initial_ras] if pair.initial_ras is not None else [*likely_shifts(f, w, m, np.eye(4), 3), np.eye(4)]
    with steps("rigid"):
        starts = [fit.refined(s, 8, rigid=True) for s in starts]
    if settings.runs("affine"):
        with steps("affine"):
            starts = [fit.refined(s, 10, rigid=False) for s in starts]
    T["starts"] = [fit.agreement(s) for s in starts]
    affine = max(starts, key=lambda s: merit(*fit.agreement(s)))
    margin = part.covering(part.corners_ras, 10 * scale, 3)
    moving_part = moving.grid.cropped_around(apply_matrix(affine, margin.corners_ras))
    field = None
    number = 0
    for stage in ("stage1", "stage2"):
        if not settings.runs(stage):
            break
        with steps(stage):
            for level in T.get(stage) or getattr(preset, stage):
                level = Level(*level) if isinstance(level, (tuple, list)) else level
                level = Level(level.voxel_mm * scale, level.knot_mm * scale, level.iterations)
                knots = part.covering(part.corners_ras, level.knot_mm, 1)
                field = field.refitted(knots) if field else Field.zero(knots, device)
                f, m, w = images(level.voxel_mm, moving_part)
                if stage == "stage2" and "guide" in T:
                    w = T["guide"](fixed.level(level.voxel_mm, part), f, w, level, number)
                field = refine(field, affine, [ImageTerm(f, m, w)], level, scale, settings.smoothness, number)
                number += 1
    with steps("inverse"):
        back = None
        if field:
            field = unfolded(faded(field))
            if not T.get("noinverse"):
                back = unfolded(inverse_field(field, affine, moving.grid))
        registration = Registration(
            Transform(affine, field and field.in_ras(), fixed.grid),
            Transform(np.linalg.inv(affine), back and back.in_ras(), moving.grid),
        )
    with steps("check"):
        term = ImageTerm(*images(3.2 * scale))
        fit = AffineFit(term, device)
        after, overlap = term.agreement(field.places(affine, term.moving_grid), cubic(field.knots, term.grid, device)) if field else fit.agreement(affine)
        match = Match(overlap, fit.agreement(np.eye(4))[0], after)
    return Solution(registration, Volume(region.cpu().numpy(), coarse.grid), match, str(device))
