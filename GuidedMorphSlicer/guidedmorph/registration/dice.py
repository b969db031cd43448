"""Multiscale Dice, which still tells which way to move when two outlines do not touch."""

import torch
from torch import Tensor

from guidedmorph.geometry.blur import gaussians
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.separable import along, tensor

SIGMAS_MM = (0.0, 1.0, 2.0, 4.0, 8.0, 16.0)


def one_sided(distance_mm: Tensor) -> Tensor:
    """A mask smoothed outward only, from its signed distance: one inside, and the inverse distance squared outside."""
    return (1 + distance_mm.clamp(min=0)) ** -2


class MultiscaleDice:
    """The mean soft Dice of two masks (..., K, J, I) over Gaussian blurs. It can be differentiated."""

    def __init__(self, grid: Grid, device: torch.device) -> None:
        self._blurs = [
            [tensor(matrix, device) for matrix in gaussians(grid, grid.coarsened(max(sigma / 2, 1e-3)), sigma)]
            for sigma in SIGMAS_MM
        ]

    def __call__(self, first: Tensor, second: Tensor) -> Tensor:
        scores = []
        for blur in self._blurs:
            a, b = along(first, blur).flatten(-3), along(second, blur).flatten(-3)
            # With squares below, equal masks score one at every scale, and a larger one gains nothing.
            scores.append(2 * (a * b).sum(-1) / ((a * a).sum(-1) + (b * b).sum(-1) + 1e-6))
        return torch.stack(scores).mean(0)
