"""start -> affine -> stage 1 -> stage 2 -> one field without folds, and its inverse.

A network may stand in for the stages, or give them their start.
"""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import torch

from guidedmorph.geometry.space import Array
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Volume
from guidedmorph.presets import PRESETS
from guidedmorph.progress import Steps
from guidedmorph.registration.agreement import JUDGED_AT_MM, Judge
from guidedmorph.registration.comparison import Comparison
from guidedmorph.registration.contrast import InvertedContrast
from guidedmorph.registration.correction import corrected, is_local
from guidedmorph.registration.device import choose_device
from guidedmorph.registration.field import Field
from guidedmorph.registration.guidance import Guidance, user_guidance
from guidedmorph.registration.inverse import both_ways
from guidedmorph.registration.pair import Pair, Solution
from guidedmorph.registration.points import PointTerm
from guidedmorph.registration.similarity import is_as_good
from guidedmorph.registration.stages import Stages
from guidedmorph.registration.start import FINE_MM, fit_affine
from guidedmorph.registration.unfold import faded
from guidedmorph.settings import Settings

_SURELY_ALIKE = 0.85  # a correlation that inverted contrast never reaches
_AS_GOOD = 0.001  # in correlation


@torch.inference_mode()
def solve(pair: Pair, settings: Settings, steps: Steps) -> Solution:
    device, preset = choose_device(settings.device), PRESETS[settings.preset]
    if preset.fits_outlines:
        from guidedmorph.registration.gland.solving import solve_outlines  # it loads SciPy

        return solve_outlines(pair, settings, steps, device)
    with steps("mask"):
        comparison = Comparison(pair, preset.finds_breast, device)
        for_network = for_optimiser = pair
        if pair.segmenter and settings.runs("stage1"):
            from guidedmorph.registration.learned.segmenting import with_segments  # it loads MONAI

            for_network, for_optimiser = with_segments(pair, pair.segmenter, comparison, settings)
        guidance = user_guidance(for_optimiser, comparison, settings)
    stages = learned = None
    is_unrefined = False
    if pair.previous and settings.runs("stage1") and is_local(pair):
        stages = corrected(pair, pair.previous, comparison, guidance, settings, steps)
        affine_ras, is_unrefined = pair.previous.affine_ras, bool(pair.unrefined_previous)
    else:
        affine_ras = fit_affine(comparison, pair, settings, steps)
        comparison.narrow(affine_ras)
        if settings.runs("stage1"):
            learned = _predicted(for_network, comparison, affine_ras, settings, steps)
            stages = _deform(pair, comparison, affine_ras, guidance, learned, settings, steps)
            is_unrefined = bool(learned) and not settings.refine

    region = stages.region if stages else comparison.region(comparison.voxel_mm(FINE_MM))
    with steps("inverse") if stages else nullcontext():
        registration = both_ways(affine_ras, stages.field if stages else None, pair.fixed.grid, pair.moving.grid)
    with steps("compare"):
        field = Field.from_ras(registration.forward.field, device) if registration.forward.field else None
        judge = Judge(comparison, region, JUDGED_AT_MM[settings.stop_after])
        inverted = stages.inverted if stages else None
        found = judge.agreement(affine_ras, field, inverted, finds_changes=not preset.is_one_sitting)
        before, after = found.match.correlation_before, found.match.correlation_after
        is_guessed = pair.initial_ras is None and not pair.drive_points
        if preset.is_one_sitting and is_guessed and is_as_good(1 - before, 1 - after):
            # The patient lay still, and resampling would only blur the phase.
            registration = both_ways(np.eye(4), None, pair.fixed.grid, pair.moving.grid)
            found = judge.agreement(np.eye(4), None, None, finds_changes=False)
    fitted = Volume((region.weight.values > 0.5).cpu().numpy(), region.weight.grid)
    raw = Transform(affine_ras, faded(learned, pair.fixed.grid).in_ras(), pair.fixed.grid) if learned else None
    return Solution(
        registration, fitted, found.match, str(device), found.unmatched, found.doubt, raw=raw, is_unrefined=is_unrefined
    )


def _predicted(pair: Pair, comparison: Comparison, affine_ras: Array, settings: Settings, steps: Steps) -> Field | None:
    if not pair.model:
        return None
    with steps("stage1"):
        from guidedmorph.registration.learned.predicting import predicted_field  # it loads MONAI

        return predicted_field(pair.model, pair, comparison, affine_ras, 2 if settings.runs("stage2") else 1)


def _deform(
    pair: Pair,
    comparison: Comparison,
    affine_ras: Array,
    guidance: Guidance | None,
    learned: Field | None,
    settings: Settings,
    steps: Steps,
) -> Stages:
    preset = PRESETS[settings.preset]
    points = PointTerm(*pair.drive_points, affine_ras, comparison.scale) if pair.drive_points else None

    def begun(inverted: InvertedContrast | None, field: Field | None = None) -> Stages:
        stages = Stages(comparison, affine_ras, settings, points, inverted)
        stages.field = field or stages.field
        if points:
            stages.field = points.met(stages.field.refitted(stages.knots(preset.stage1[-1], stages.region.block)))
        return stages

    if learned and not settings.refine:
        return begun(None, learned)
    with steps("stage1"):
        stages = begun(None)
        correlation = stages.whole_organ(preset.stage1)
        if correlation < _SURELY_ALIKE and preset.may_invert_contrast:
            judge = Judge(comparison, stages.region, JUDGED_AT_MM["stage1"])
            if not judge.has_same_contrast(affine_ras, stages.field):
                other = begun(inverted := InvertedContrast(comparison))
                other.whole_organ(tuple(replace(level, iterations=10) for level in preset.stage1))
                stages = other if judge.is_inverted(inverted, affine_ras, other.field) else stages
        if learned and not stages.inverted:
            # A network can be wrong in ways that no later level undoes, so its start has to earn its place.
            other = begun(None, learned)
            stages = other if other.whole_organ(preset.stage1[-2:]) > correlation - _AS_GOOD else stages
    if settings.runs("stage2"):
        with steps("stage2"):
            stages.guided(guidance)
    return stages
