"""From a solved prostate pair to its targets on the ultrasound, and the figures that only such a pair has."""

from dataclasses import replace

import torch

from guidedmorph.geometry.points import Points
from guidedmorph.geometry.transform import Registration, Transform
from guidedmorph.geometry.volume import Volume
from guidedmorph.quality.figures import Figures
from guidedmorph.quality.gland_overlap import gland_agreement
from guidedmorph.quality.tre import target_errors
from guidedmorph.registration.pair import Pair, Solution
from guidedmorph.targets.carrying import carried_mask
from guidedmorph.targets.table import core_rows, target_rows
from guidedmorph.targets.types import Biopsy, Fusion


def fuse(pair: Pair, biopsy: Biopsy, solution: Solution) -> Fusion:
    def carried(mask: Volume | None) -> Volume | None:
        return carried_mask(mask, solution.registration) if mask else None

    fixed, moving = pair.fixed_mask, pair.moving_mask
    assert solution.view and solution.rigid_ras is not None
    targets = tuple(replace(target, fixed_lesion=carried(target.moving_lesion)) for target in biopsy.targets)
    return Fusion(
        solution.rigid_ras, solution.view, solution.margin_mm, fixed, moving, carried(moving), targets, biopsy.cores
    )


def fusion_figures(
    biopsy: Biopsy,
    fusion: Fusion,
    registration: Registration,
    fixed_points: Points | None,
    moving_points: Points | None,
    device: torch.device,
) -> Figures:
    figures: Figures = {
        "decision": "undecided",
        "gland_agreement": None,
        "targets": target_rows(registration, fusion),
        "cores": core_rows(registration, fusion),
        "outline_notes": biopsy.outline_notes,
        "fixed_correction": biopsy.correction,
        "kept_from_earlier": biopsy.kept,
    }
    if fusion.fixed_gland and fusion.moving_gland:
        figures["gland_agreement"] = gland_agreement(
            fusion.fixed_gland, fusion.moving_gland, fusion.view, fusion.rigid_ras, registration.forward, device
        )
    if fixed_points and moving_points:
        rigid = replace(registration, forward=Transform(fusion.rigid_ras, None, registration.forward.grid))
        figures["rigid_tre_mm"] = target_errors(rigid, fixed_points, moving_points)["after"]
    return figures
