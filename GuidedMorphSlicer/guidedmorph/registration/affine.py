"""Rigid and affine fits. A matrix takes a fixed point to a moving point, in RAS millimetres."""

from typing import Literal

import numpy as np
from torch import Tensor

from guidedmorph.geometry.sampling import ras_to_sampler
from guidedmorph.geometry.separable import Separable, tensor
from guidedmorph.geometry.space import Array
from guidedmorph.registration.similarity import ImageTerm, Linearised

_OUTLIER = 1.0
_SETTLED_VOXELS = 0.02
_SHAPE_STIFFNESS = 20.0  # times the misfit: a strain must explain a fair part of it, and not just the aliasing
_MOST_STRETCH = 2.0

_POWERS = np.eye(4, 3, dtype=int)  # of (k, j, i) in each column of a 3x4 matrix
_POWERS_OF_PAIRS = np.moveaxis(_POWERS[:, None] + _POWERS, -1, 0)
_ANY_CHANGE = np.eye(12)
_TURNS = np.pad(np.cross(np.eye(3)[:, None], np.eye(3)), [(0, 0), (0, 0), (0, 1)]).reshape(3, 12).T
_RIGID_CHANGE = np.hstack([_TURNS, _ANY_CHANGE[:, 3::4]])
_STRAIN = np.eye(12) - _RIGID_CHANGE @ np.linalg.pinv(_RIGID_CHANGE)

Model = Literal["shift", "rigid", "affine"]
_FREEDOM = {"shift": _ANY_CHANGE[:, 3::4], "rigid": _RIGID_CHANGE, "affine": _ANY_CHANGE}


class AffineFit:
    """Gauss-Newton on one image term. Changes are composed on the fixed side, in millimetres along its axes."""

    def __init__(self, term: ImageTerm) -> None:
        device = term.weight.device
        self._term, self._device = term, device
        grid = term.fixed.grid
        self._frame_to_ras = np.eye(4)
        self._frame_to_ras[:3] = np.column_stack([grid.axes_ras, grid.centre_ras])
        places_mm = [(np.arange(n) - (n - 1) / 2) * mm for n, mm in zip(grid.shape, grid.spacing_mm[::-1], strict=True)]
        powers = [np.vander(mm, 3, increasing=True) for mm in places_mm]
        self._moments = Separable([matrix.T for matrix in powers], device)
        self._bases = [tensor(matrix[:, :2], device) for matrix in powers]
        self._to_sampler = ras_to_sampler(term.moving.grid)
        self._reach_mm = np.append(grid.extent_mm[::-1] / 2, 1)

    def agreement(self, matrix_ras: Array) -> tuple[float, float]:
        """The images' correlation, and the share of the weight that the moving one covers."""
        warped = self._term.at(self._places(matrix_ras), self._bases)
        return warped.correlation, warped.covered

    def refined(self, start_ras: Array, iterations: int, model: Model) -> Array:
        freedom = _FREEDOM[model]
        change, matrix_ras = np.eye(4), start_ras
        ras_to_frame, voxel_mm = np.linalg.inv(self._frame_to_ras), self._term.fixed.grid.spacing_mm.min()
        damping_mm2 = 1e-4 * np.tile(self._reach_mm**2, 3)
        for _ in range(iterations):
            sums = self._term.linearised(self._places(matrix_ras), self._bases, self._moments, _OUTLIER)
            sums = Linearised(sums.stacked.cpu().double())
            pull, stiffness = sums.pull.numpy(), sums.stiffness.numpy()
            if sums.weight[0, 0, 0] < 1e-3:
                break
            normal = stiffness[:, :, *_POWERS_OF_PAIRS].transpose(0, 2, 1, 3).reshape(12, 12)
            strain = (change[:3, :3].T @ change[:3, :3] - np.eye(3)) / 2
            hold = _SHAPE_STIFFNESS * float(sums.misfit[0, 0, 0])
            gradient = (pull[:, *_POWERS.T] + hold * strain @ np.eye(3, 4)).ravel()
            damping = np.trace(normal[3::4, 3::4]) * damping_mm2 + 1e-9
            normal = freedom.T @ (normal + hold * _STRAIN + np.diag(damping)) @ freedom
            step = (freedom @ np.linalg.solve(normal, -freedom.T @ gradient)).reshape(3, 4)
            moved_voxels = (np.abs(step) @ self._reach_mm).max() / voxel_mm
            changed = change + change[:, :3] @ step / max(1, moved_voxels / 3)
            left, stretch, right = np.linalg.svd(changed[:3, :3])
            if model != "affine":
                changed[:3, :3] = left @ right
            elif np.abs(np.log(stretch)).max() > np.log(_MOST_STRETCH):
                break
            change = changed
            matrix_ras = start_ras @ self._frame_to_ras @ change @ ras_to_frame
            if moved_voxels < _SETTLED_VOXELS:
                break
        return matrix_ras

    def _places(self, matrix_ras: Array) -> Tensor:
        places = np.zeros((2, 2, 2, 3))
        places[*_POWERS.T] = (self._to_sampler @ matrix_ras @ self._frame_to_ras)[:3].T
        return tensor(places, self._device)
