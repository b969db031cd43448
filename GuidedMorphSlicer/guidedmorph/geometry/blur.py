"""Gaussian blur with resampling."""

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.separable import Separable, band
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.spline import offsets_from


class Blur:
    """Blurs values (K, J, I) on one grid on to a parallel one. The weights sum to one at the edges too."""

    def __init__(self, source: Grid, target: Grid, sigma_mm: float, device: torch.device) -> None:
        k, j, i = gaussians(source, target, sigma_mm)
        self._used = band(k), band(j)
        self._filter = Separable([k[:, self._used[0]], j[:, self._used[1]], i], device)

    def __call__(self, values: Tensor) -> Tensor:
        return self._filter(values[self._used])


def gaussians(source: Grid, target: Grid, sigma_mm: float) -> list[Array]:
    """The blur's matrix for each array axis."""
    matrices = []
    for offsets, voxel_mm in zip(offsets_from(source, target), source.spacing_mm[::-1], strict=True):
        exponent = np.square(offsets, dtype=np.float32) * np.float32(-0.5 / max(sigma_mm / voxel_mm, 0.3) ** 2)
        exponent -= exponent.max(1, keepdims=True)
        weights = np.exp(exponent, where=exponent >= np.log(1e-4), out=np.zeros_like(exponent))
        matrices.append(weights / weights.sum(1, keepdims=True))
    return matrices
