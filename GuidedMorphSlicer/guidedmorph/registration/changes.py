"""Tissue that has no counterpart in the other scan, found by its brightness once the scans are aligned."""

import torch
from torch import Tensor

from guidedmorph.geometry.blur import Blur
from guidedmorph.geometry.separable import slope
from guidedmorph.registration.protection import brightest
from guidedmorph.registration.scan import Image
from guidedmorph.registration.shading import broad_gain

_LEAST_CHANGE = 0.22  # of the brightest tissue
_LEAST_RATIO = 1.5
_SLACK_MM = 1.0  # an edge that both scans have may lie this far off, or half of the thickest slice


def unmatched(fixed: Image, warped: Tensor, weight: Tensor, scale: float, slice_mm: float) -> Tensor:
    """Booleans. `warped` is the moving scan on the same grid, and `weight` says where both were compared."""
    is_compared = weight > 0.5
    if not is_compared.any():
        return is_compared
    grid, device = fixed.grid, warped.device
    found = torch.zeros_like(is_compared)
    for _ in range(2):  # the second time, a large change does not pass for shading
        root = broad_gain(fixed, warped, weight * ~found, scale).sqrt_()
        a, b = fixed.values * root, warped / root
        high, low = torch.maximum(a, b), torch.minimum(a, b)
        found = (high - low > _LEAST_CHANGE * brightest(high[is_compared])) & (high > _LEAST_RATIO * low)
    k, j, i = (slope(low, axis, step_mm).square_() for axis, step_mm in enumerate(grid.spacing_mm[::-1]))
    steepness = k.add_(j).add_(i).sqrt_()
    found &= is_compared & (high - low > 2 * max(_SLACK_MM * scale, slice_mm / 2) * steepness)
    # A strand one voxel thick is a vessel that filled differently.
    bulk = Blur(grid, grid, 1.6 * fixed.blur_mm, device)
    return found & (bulk((bulk(found.float()) > 0.3).float()) > 0.02)
