"""Pairs of points that drive the fit."""

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry import spline
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.separable import tensor
from guidedmorph.geometry.space import Array, apply_matrix, nearest_turn, translation
from guidedmorph.geometry.transform import Transform
from guidedmorph.registration.field import Field, knot_places

_CLICK_MM = 1.0  # a click is no more exact than this, so within it the images decide
_WEIGHT_PER_MM2 = 10.0
_LEAST_REACH_MM = 12.0
_SCATTER_MM = 4.0  # of deformed points about a rigid fit
_FARTHEST_MM = 40.0  # no tissue deforms further; the report shows what is left


def start_from(fixed: Points, moving: Points) -> Array:
    """The rigid map that fits the pairs. It turns no more than they show, so one pair gives a shift."""
    a, b = (points.ras - points.ras.mean(0) for points in (fixed, moving))
    turn = np.eye(4)
    turn[:3, :3] = nearest_turn(b.T @ a / len(a) + _SCATTER_MM**2 * np.eye(3))
    return translation(moving.ras.mean(0)) @ turn @ translation(-fixed.ras.mean(0))


class PointTerm:
    """Asks the field for the shift that, followed by the affine, takes each fixed point to its partner."""

    def __init__(self, fixed: Points, moving: Points, affine_ras: Array, scale: float) -> None:
        self.fixed_ras, self._scale = fixed.ras, scale
        shifts = apply_matrix(np.linalg.inv(affine_ras), moving.ras) - fixed.ras
        excess = np.maximum(1, np.linalg.norm(shifts, axis=1, keepdims=True) / (_FARTHEST_MM * scale))
        self._targets_ras = fixed.ras + shifts / excess

    def misses_ras(self, field: Field) -> Array:
        return np.asarray(Transform(np.eye(4), field.in_ras(), field.knots)(self.fixed_ras) - self._targets_ras)

    def reach_mm(self, field: Field) -> float:
        """How widely a correction must spread, so as not to tear the tissue."""
        return max(_LEAST_REACH_MM * self._scale, 1.5 * float(np.linalg.norm(self.misses_ras(field), axis=1).max()))

    def met(self, field: Field) -> Field:
        """The field with smooth bumps added that meet the points: a jump out of the images' wrong match."""
        reach_mm, device = self.reach_mm(field), field.shift_mm.device
        apart_mm = np.linalg.norm(self.fixed_ras[:, None] - self.fixed_ras, axis=-1)
        heights = np.linalg.solve(
            np.exp(-0.5 * (apart_mm / reach_mm) ** 2) + 0.02 * np.eye(len(apart_mm)),
            np.linalg.solve(field.knots.axes_ras, -self.misses_ras(field).T).T,
        )
        shift_mm = field.shift_mm.clone()
        for point_ras, height in zip(self.fixed_ras, tensor(heights, device), strict=True):
            squared = knot_places(field.knots, translation(-point_ras), device).square().sum(-1)
            shift_mm += height[:, None, None, None] * torch.exp((squared / (-2 * reach_mm**2)).clamp(min=-20))
        return Field(shift_mm, field.knots)

    def linearised(self, field: Field) -> tuple[Tensor, Tensor]:
        """The pull (3, K, J, I) and the stiffness (K, J, I), lumped on to the knots."""
        knots, device = field.knots, field.shift_mm.device
        misses = np.linalg.solve(knots.axes_ras, self.misses_ras(field).T)
        beyond = np.maximum(0, 1 - _CLICK_MM * self._scale / (np.linalg.norm(misses, axis=0) + 1e-9))
        weight = _WEIGHT_PER_MM2 / self._scale**2 * (beyond > 0) * knots.contains(self.fixed_ras)
        i, j, k = (
            tensor(spline.basis(at[:, None] - np.arange(count)), device)
            for at, count in zip(knots.to_ijk(self.fixed_ras).T, knots.size, strict=True)
        )
        amounts = tensor(np.vstack([misses * beyond * weight, weight]), device)
        sums = (amounts[:, None, None] * k.T[:, None] * j.T) @ i
        return sums[:3], sums[3]
