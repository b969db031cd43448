"""Gaussian blur with resampling. Its matrices are banded, and skipping their zeros is nearly three times as fast."""

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.separable import along_axis, tensor
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.spline import offsets_from

_ROWS_AT_ONCE = 24
_SMALL_VOXELS = 2**18  # below this, and on a GPU, one product is quicker than several


class Blur:
    """Blurs values (K, J, I) on one grid on to a parallel one. The weights sum to one at the edges too."""

    def __init__(self, source: Grid, target: Grid, sigma_mm: float, device: torch.device) -> None:
        whole = device.type != "cpu" or np.prod(source.shape) < _SMALL_VOXELS
        self._shape = target.shape
        self._used, self._blocks = [], []
        for weights in gaussians(source, target, sigma_mm):
            self._used.append(_band(weights))
            weights = weights[:, self._used[-1]]
            parts = np.array_split(weights, 1 if whole else -(len(weights) // -_ROWS_AT_ONCE))
            self._blocks.append([(_band(part), tensor(part[:, _band(part)], device)) for part in parts])

    def __call__(self, values: Tensor) -> Tensor:
        values = values[tuple(self._used)]
        for axis in (1, 0, 2):  # axis j reads a cropped block without copying it
            blurred = values.new_empty((*values.shape[:axis], self._shape[axis], *values.shape[axis + 1 :]))
            blocks = self._blocks[axis]
            for (band, matrix), out in zip(blocks, blurred.split([len(m) for _, m in blocks], axis), strict=True):
                out.copy_(along_axis(values.narrow(axis, band.start, band.stop - band.start), matrix, axis))
            values = blurred
        return values


def gaussians(source: Grid, target: Grid, sigma_mm: float) -> list[Array]:
    """The blur's matrix for each array axis."""
    matrices = []
    for offsets, voxel_mm in zip(offsets_from(source, target), source.spacing_mm[::-1], strict=True):
        exponent = -0.5 * (offsets / max(sigma_mm / voxel_mm, 0.3)) ** 2
        weights = np.exp(exponent - exponent.max(1, keepdims=True))
        weights[weights < 1e-4] = 0
        matrices.append(weights / weights.sum(1, keepdims=True))
    return matrices


def _band(weights: Array) -> slice:
    columns = np.flatnonzero(weights.any(0))
    return slice(int(columns[0]), int(columns[-1]) + 1)
