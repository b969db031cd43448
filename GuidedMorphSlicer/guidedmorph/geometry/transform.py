"""What a registration finds: a map from one scan's space to the other's, and back."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array, apply_matrix
from guidedmorph.geometry.spline import SplineField

_NEWTON_STEPS = 50
_SOLVED_MM = 1e-4


@dataclass(frozen=True, eq=False)
class Transform:
    """x -> affine(x + field(x)), in RAS millimetres: for each voxel of `grid`, where to read the other scan.

    The field's knots are parallel to `grid`. A rigid or affine result has no field.
    """

    affine_ras: Array
    field: SplineField | None
    grid: Grid

    def __call__(self, points_ras: Array) -> Array:
        points_ras = np.asarray(points_ras, dtype=float)
        return apply_matrix(self.affine_ras, points_ras + (self.field.shifts_mm(points_ras) if self.field else 0))

    def linearised(self, points_ras: Array) -> tuple[Array, Array]:
        """Where points (N, 3) go, and the map's derivative (N, 3, 3) there."""
        points_ras = np.asarray(points_ras, dtype=float)
        shift, slope = self.field.at(points_ras) if self.field else (0.0, np.zeros((len(points_ras), 3, 3)))
        return apply_matrix(self.affine_ras, points_ras + shift), self.affine_ras[:3, :3] @ (np.eye(3) + slope)


@dataclass(frozen=True, eq=False)
class Registration:
    forward: Transform  # fixed point -> moving point, on the fixed grid: resamples the moving scan
    inverse: Transform  # moving point -> fixed point, on the moving grid: a spline fitted to the exact inverse

    def fixed_to_moving(self, points_ras: Array) -> Array:
        return self.forward(points_ras)

    def moving_to_fixed(self, points_ras: Array) -> Array:
        """The exact inverse, as Slicer computes it; NaN for a point that cannot be mapped."""
        points_ras = np.asarray(points_ras)
        found = self.inverse(points_ras)
        unsolved = np.arange(len(found))
        for _ in range(_NEWTON_STEPS):
            reached, slope = self.forward.linearised(found[unsolved])
            miss = reached - points_ras[unsolved]
            is_far = np.abs(miss).max(-1) > _SOLVED_MM
            if not len(unsolved := unsolved[is_far]):
                break
            step = np.linalg.solve(slope[is_far], miss[is_far, :, None])[..., 0]
            # The start is close, so a long step can only be an overshoot.
            found[unsolved] -= step / np.maximum(1, np.linalg.norm(step, axis=-1, keepdims=True))
        found[unsolved] = np.nan
        return found
