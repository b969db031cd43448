"""The papers' measures that a registration's own checks lack."""

import math

import numpy as np
import torch
from scipy import ndimage

from guidedmorph.geometry.space import Array
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Segment, Segmentation
from guidedmorph.quality.deformation import determinants
from guidedmorph.quality.overlap import paired

_WINDOW = 7


def ssim(fixed: Array, warped: Array, inside: Array) -> float | None:
    """The mean of the map of structural similarity over a mask, in cubic windows. Both images span 0 to 1."""
    boxes = ndimage.find_objects(inside.astype(np.uint8))
    if not boxes:
        return None
    box = tuple(slice(max(0, side.start - _WINDOW // 2), side.stop + _WINDOW // 2) for side in boxes[0])
    x, y, inside = fixed[box].astype(np.float32), warped[box].astype(np.float32), inside[box]
    mean_x, mean_y, squares, product = (
        ndimage.uniform_filter(values, _WINDOW)[inside].astype(float) for values in (x, y, x * x + y * y, x * y)
    )
    unbiased = 1 / (1 - _WINDOW**-x.ndim)
    brightness, both = mean_x**2 + mean_y**2, mean_x * mean_y
    c1, c2 = 0.01**2, 0.03**2
    above = (2 * both + c1) * (2 * unbiased * (product - both) + c2)
    return float(np.mean(above / ((brightness + c1) * (unbiased * (squares - brightness) + c2))))


def in_unit_range(values: Array) -> Array:
    """Each scan has a scale of its own, and a few bright voxels must not set it."""
    some = values.ravel()[:: max(1, values.size // 500_000) | 1]
    low, high = np.percentile(some[np.isfinite(some)], (0.1, 99.9)).tolist()
    scaled = (values.astype(np.float32) - low) / ((high - low) or 1)
    return np.clip(np.nan_to_num(scaled, copy=False), 0, 1, out=scaled)


def folded_percent(transform: Transform, device: torch.device) -> float:
    """Of the fixed scan's voxels, as the papers count it. NaN counts as folded."""
    unfolded = sum(int((part > 0).sum()) for _, part in determinants(transform, transform.grid, device))
    return 100 * (1 - unfolded / math.prod(transform.grid.shape))


def centroid_errors_mm(fixed: Segmentation, moving: Segmentation, warped: Segmentation, transform: Transform) -> Array:
    """Between the centres of mass of each fixed segment and its warped partner.

    A partner that the warp has pushed off the grid must not escape, so its error is measured in the moving scan.
    """
    errors_mm = []
    for a, b in paired(fixed.segments, moving.segments):
        fixed_ras = _centroid_ras(fixed, a)
        miss_ras = _centroid_ras(warped, b) - fixed_ras
        if np.isfinite(fixed_ras).all() and not np.isfinite(miss_ras).all():
            miss_ras = transform(fixed_ras[None])[0] - _centroid_ras(moving, b)
        errors_mm.append(np.linalg.norm(miss_ras))
    return np.array([error for error in errors_mm if np.isfinite(error)])


def _centroid_ras(labels: Segmentation, segment: Segment | None) -> Array:
    if segment:
        layer = labels.layers[segment.layer]
        if len(voxels := np.flatnonzero(layer.values == segment.value)):
            return layer.grid.to_ras(np.mean(np.unravel_index(voxels, layer.grid.shape)[::-1], axis=1)[None])[0]
    return np.full(3, np.nan)
