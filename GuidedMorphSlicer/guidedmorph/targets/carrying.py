"""Carrying the MRI's outlines on to the ultrasound."""

from dataclasses import replace

import numpy as np

from guidedmorph.geometry.masks import cropped, voxels_ras
from guidedmorph.geometry.resampling import warp_volume
from guidedmorph.geometry.transform import Registration
from guidedmorph.geometry.volume import Volume
from guidedmorph.targets.regions import block_around

_BOX_SAMPLES = 1000
_MOST_VOXELS = 50_000_000  # only a fit that has failed swells a gland so


def carried_mask(mask: Volume, registration: Registration) -> Volume | None:
    """On a block of the ultrasound's lattice that holds all of it, in view or not. None if it cannot be mapped."""
    padded = Volume(np.pad(mask.values != 0, 1), mask.grid.parallel([-1] * 3, mask.grid.size + 2))
    ends = Volume(padded.values != np.roll(padded.values, 1, axis=2), padded.grid)
    landed_ras = registration.inverse(voxels_ras(ends, _BOX_SAMPLES))
    if not np.isfinite(landed_ras).all():
        return None
    # The samples stop short of the surface's extremes by less than their own distance apart.
    slack_mm = mask.grid.spacing_mm.max() + 2 * mask.grid.extent_mm.max() / np.sqrt(_BOX_SAMPLES)
    grid = block_around(registration.forward.grid, landed_ras, slack_mm)
    if grid.size.prod() > _MOST_VOXELS:
        return None
    padded = replace(padded, values=padded.values.astype(np.float32))
    share = warp_volume(padded, replace(registration.forward, grid=grid)).values
    # Interpolation rounds corners off. A threshold of a half would shrink a small lesion, so keep its volume.
    kept = np.sort(share[share > 0])[::-1]
    if not len(kept):
        return None
    return cropped(Volume(share >= kept[max(round(float(kept.sum())), 1) - 1], grid))
