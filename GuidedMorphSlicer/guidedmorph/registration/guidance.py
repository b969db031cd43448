"""Stage 2's guidance. The objective is similarity(whole) + alpha x similarity(under the guidance mask)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from guidedmorph.registration.comparison import Comparison
from guidedmorph.registration.frangi import vesselness
from guidedmorph.registration.pair import Pair
from guidedmorph.registration.region import mask_share
from guidedmorph.registration.scan import Image
from guidedmorph.settings import Settings

_MASK_VOXEL_MM = 1.4
_RIDGE_CURVATURE = 0.02  # of the scan's range per mm^2
_RESOLVING_MM = 1.4
_DOUBLINGS = 4


@dataclass(frozen=True, eq=False)
class Guidance:
    """Masks from 0 to 1, on their scans' axes. When there are two, their outlines are matched as well."""

    fixed: Image | None
    moving: Image | None = None


def user_guidance(pair: Pair, comparison: Comparison, settings: Settings) -> Guidance | None:
    """The user's guidance masks, or their organ masks if those are to guide. Read early, to refuse a bad one early."""
    fixed, moving = pair.fixed_guidance, pair.moving_guidance
    if not (fixed or moving) and settings.guidance == "mask":
        fixed, moving = pair.fixed_mask, pair.moving_mask
    if not (fixed or moving):
        return None
    voxel_mm, device = comparison.voxel_mm(_MASK_VOXEL_MM), comparison.device
    return Guidance(
        mask_share(fixed, "fixed guidance mask", pair.fixed.grid, voxel_mm, device) if fixed else None,
        mask_share(moving, "moving guidance mask", pair.moving.grid, voxel_mm, device) if moving else None,
    )


def automatic_guidance(comparison: Comparison, voxel_mm: float, settings: Settings) -> Guidance:
    """From the fixed scan alone."""
    if settings.guidance == "none":
        return Guidance(None)
    region = comparison.region(voxel_mm)
    fixed = comparison.fixed.level(voxel_mm, region.block)
    weight = region.weight.on_parallel(fixed.grid)
    if settings.guidance == "mask":
        return Guidance(Image(weight * (fixed.values > comparison.tissue_level), fixed.grid))
    ridges = ridge_mask(fixed, weight, comparison.scale, settings.frangi_percentile)
    if not ridges:
        return Guidance(None)
    # In voxels too large to resolve them, vessels are aliased, and their places are the least reliable of all.
    resolved = min(1.0, _RESOLVING_MM * comparison.scale / comparison.finest_mm) ** 4
    return Guidance(Image(ridges.values * resolved, fixed.grid))


def ridge_mask(image: Image, weight: Tensor, scale: float, percentile: float) -> Image | None:
    """Frangi's vesselness as a mask from 0 to 1; None if there is no ridge where the weight is."""
    response = vesselness(image, _RIDGE_CURVATURE / scale**2)
    some = response[::2, ::2, ::2][(response[::2, ::2, ::2] > 1e-4) & (weight[::2, ::2, ::2] > 0.5)]
    if not len(some):
        return None
    # A hard cut at the percentile adds nothing here; a mask that rises to 1 at it does.
    mask = torch.sqrt(response / some.quantile(percentile / 100)).clamp_(max=2)
    return Image(Image(mask, image.grid).blurred(image.grid, image.blur_mm).values.clamp_(max=1), image.grid)


def doubled(alpha: float, share_done: float) -> float:
    """The guidance's weight doubles after each fifth."""
    return alpha * 2 ** min(int((_DOUBLINGS + 1) * share_done + 1e-9), _DOUBLINGS)


def alphas(settings: Settings, iterations: int) -> list[float]:
    """The guidance's weight at each of stage 2's iterations."""
    return [doubled(settings.guidance_weight, done / iterations) for done in range(iterations)]
