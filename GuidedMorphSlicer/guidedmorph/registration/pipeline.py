"""start -> affine -> stage 1 -> stage 2 -> one field without folds, and its inverse."""

import numpy as np
import torch

from guidedmorph.geometry.transform import Registration, Transform
from guidedmorph.geometry.volume import Volume
from guidedmorph.presets import PRESETS
from guidedmorph.progress import Steps
from guidedmorph.registration.agreement import match
from guidedmorph.registration.comparison import Comparison
from guidedmorph.registration.device import choose_device
from guidedmorph.registration.guidance import user_guidance
from guidedmorph.registration.inverse import inverse_field
from guidedmorph.registration.pair import Pair, Solution
from guidedmorph.registration.stages import Stages
from guidedmorph.registration.start import FINE_MM, fit_affine
from guidedmorph.registration.unfold import faded, unfolded
from guidedmorph.settings import Settings


@torch.inference_mode()
def solve(pair: Pair, settings: Settings, steps: Steps) -> Solution:
    device = choose_device(settings.device)
    with steps("mask"):
        comparison = Comparison(pair, PRESETS[settings.preset].finds_breast, device)
        guidance = user_guidance(pair, comparison, settings)
    affine_ras = fit_affine(comparison, pair.initial_ras, settings, steps)
    comparison.narrow(affine_ras)

    field = back = None
    region = comparison.region(comparison.voxel_mm(FINE_MM))
    if settings.runs("stage1"):
        stages = Stages(comparison, affine_ras, settings)
        with steps("stage1"):
            stages.whole_organ()
        if settings.runs("stage2"):
            with steps("stage2"):
                stages.guided(guidance)
        region = stages.region
        with steps("inverse"):
            field = unfolded(faded(stages.field, pair.fixed.grid))
            back = unfolded(faded(inverse_field(field, affine_ras, pair.moving.grid), pair.moving.grid))
    registration = Registration(
        Transform(affine_ras, field.in_ras() if field else None, pair.fixed.grid),
        Transform(np.linalg.inv(affine_ras), back.in_ras() if back else None, pair.moving.grid),
    )
    with steps("compare"):
        found = match(comparison, region, affine_ras, field, settings.stop_after)
    fitted = Volume((region.weight.values > 0.5).cpu().numpy(), region.weight.grid)
    return Solution(registration, fitted, found, str(device))
