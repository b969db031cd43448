"""Measuring an outlined lesion on the scan that it was drawn on. Its mask may lie on any grid.

Nothing here imports torch. A figure that cannot be had is NaN.
"""

import math

import numpy as np
from scipy import ndimage

from guidedmorph.geometry.masks import cropped, lesion_masks, values_at, volume_mm3, voxels_ras
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Volume

__all__ = ["enhancement_percent", "lesion_masks", "longest_diameter_mm", "mean_intensity", "volume_mm3"]  # the manual's

SURROUNDINGS_MM = (4.0, 12.0)  # the gap leaves out the lesion's blurred rim
_INTENSITY_SAMPLES = 250_000
_SHELL_CELLS = 48
_MOST_NEGATIVE_SHARE = 0.05


def longest_diameter_mm(mask: Volume) -> float:
    """Between voxel centres, in any direction; at least the diameter of a ball of that volume, as every shape's is."""
    from scipy.spatial import ConvexHull  # takes a fifth of a second to load
    from scipy.spatial.distance import cdist

    box = cropped(mask)
    if not box:
        return 0.0
    inside = box.values != 0
    ends = inside.copy()
    for axis in range(3):  # a voxel between two others is no corner of the hull
        lines = np.moveaxis(inside, axis, 0)
        np.moveaxis(ends, axis, 0)[1:-1] &= ~(lines[:-2] & lines[2:])
    corners = box.grid.to_ras(np.argwhere(ends)[:, ::-1])
    if len(corners) > 500:
        corners = corners[ConvexHull(corners, qhull_options="QJ").vertices]  # joggled, for a lesion in one slice
    longest = max(cdist(corners[first : first + 500], corners[first:]).max() for first in range(0, len(corners), 500))
    return float(max(longest, np.cbrt(6 * volume_mm3(box) / math.pi)))


def count_parts(mask: Volume) -> int:
    """Voxels that share a corner are one part."""
    return int(ndimage.label(mask.values, np.ones((3, 3, 3)))[1])


def mean_intensity(scan: Volume, mask: Volume) -> float:
    """Of the scan's own voxels, never interpolated. NaN unless at least half of the mask lies in the scan."""
    values = values_at(scan, voxels_ras(mask, _INTENSITY_SAMPLES))
    known = values[np.isfinite(values)]
    return float(known.mean()) if len(known) >= max(1, len(values) / 2) else math.nan


def enhancement_percent(scan: Volume, baseline: Volume, mask: Volume) -> float:
    """The rise of the mask's mean signal over its mean before contrast. A gain that both scans share cancels."""
    before = values_at(baseline, voxels_ras(mask, _INTENSITY_SAMPLES))
    return _percent_above(mean_intensity(scan, mask), mean_intensity(baseline, mask), before)


def signal_ratio(scan: Volume, baseline: Volume) -> float:
    """The median of scan over baseline in the body. Most tissue enhances little, so this exposes another gain."""
    points_ras = baseline.grid.coarsened(baseline.grid.extent_mm.max() / 40).voxel_centres_ras().reshape(-1, 3)
    both = np.array([values_at(scan, points_ras), values_at(baseline, points_ras)])
    both = both[:, (both > 0).all(0) & np.isfinite(both).all(0)]
    if not both.size:
        return math.nan
    brightness = np.sqrt(both.prod(0))
    after, before = both[:, brightness >= 0.75 * brightness.mean()]  # not air
    return float(np.median(after / before))


def contrast_percent(scan: Volume, mask: Volume, around_ras: Array) -> float:
    """How far the mask's mean signal lies above the median at the points around it. The scan's gain cancels."""
    around = values_at(scan, around_ras)
    around = around[np.isfinite(around)]
    return _percent_above(mean_intensity(scan, mask), np.median(around), around) if len(around) else math.nan


def surroundings_ras(mask: Volume) -> Array:
    """Points (N, 3) that evenly fill the shell `SURROUNDINGS_MM` away from a mask that is cropped and not empty."""
    near_mm, far_mm = SURROUNDINGS_MM
    cell_mm = np.clip(mask.grid.extent_mm.max() / _SHELL_CELLS, 1.5, near_mm)
    step = np.maximum(1, cell_mm // mask.grid.spacing_mm).astype(int)
    cells = mask.values != 0
    for axis, length in enumerate(step[::-1]):
        cells = np.logical_or.reduceat(cells, np.arange(0, cells.shape[axis], length), axis)
    step_mm = step * mask.grid.spacing_mm
    margin = np.ceil(far_mm / step_mm).astype(int)
    cells = np.pad(cells, np.repeat(margin[::-1, None], 2, axis=1))
    distance_mm = ndimage.distance_transform_edt(~cells, sampling=step_mm[::-1])
    grid = mask.grid.parallel((step - 1) / 2 - margin * step, cells.shape[::-1], step)
    return grid.to_ras(np.argwhere((distance_mm >= near_mm) & (distance_mm <= far_mm))[:, ::-1])


def _percent_above(signal: float, reference: float, reference_values: Array) -> float:
    """A ratio means nothing where zero is not "no signal", as in a subtraction: negative values give that away."""
    if not reference > 0 or np.mean(reference_values < 0) > _MOST_NEGATIVE_SHARE:
        return math.nan
    return float(100 * (signal / reference - 1))
