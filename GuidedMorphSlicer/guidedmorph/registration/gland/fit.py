"""The likeliest motion of a gland, given two outlines that are both wrong in broad patches, and how sure it is."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry.separable import tensor
from guidedmorph.geometry.space import Array, apply_matrix, translation
from guidedmorph.registration.gland.elastic import BENDS, STRAIN, Modes, Motion
from guidedmorph.registration.gland.outline import Outline

_STEP_MM = 5.5  # between the points on each surface
_PATCH_MM, _PATCH_WIDTH_MM = 1.0, 8.5  # an outline's error, and how far along the surface it stays alike
_BIAS_MM = 0.7  # one outline is drawn wide of the other all round
_ROUGH_MM, _ROUGH_SHARE = 0.5, 0.2  # the error of each point alone, which grows with its miss
_FIXED_NORMAL_SHARE = 0.3  # the MRI's normals alone would lock its terraces on to the ultrasound's bumps
_STRAINS, _BENDS, _PATCHES = (1, 3, 7), (1, 2), (1, 2)  # the multiples of the usual that a pair may choose
_CHOSEN_AT = (1, 3)
_MARGIN_OVER_SPREAD = 1.45


@dataclass(frozen=True, eq=False)
class Ties:
    """Each row asks a fixed point to land level with a moving point along one direction. All are (N, 3) in RAS."""

    fixed: Array
    moving: Array
    directions: Array  # in the moving scan; the length is one over the error in millimetres


class OutlineFit:
    """Gauss-Newton from a start. Its frame has the MRI's axes, with the origin at the centre of the MRI's gland."""

    def __init__(self, fixed: Outline, moving: Outline, start_ras: Array, smoothness: float) -> None:
        self._fixed, self._moving, self._device = fixed, moving, fixed.inside.device
        self._from_moving = translation(-moving.interior_ras().mean(0))
        self._from_fixed = self._from_moving @ start_ras
        scale = max(fixed.scale, moving.scale)
        self._fixed_surface = self._sent(self._from_fixed, fixed.surface(_STEP_MM * fixed.scale))
        self._moving_surface = self._sent(self._from_moving, moving.surface(_STEP_MM * moving.scale))
        back_mm = apply_matrix(self._from_moving, moving.interior_ras())[:, 1].min() - 1
        modes = Modes(float(back_mm), max(1.0, scale), smoothness, self._device)
        self.motion = Motion(modes, torch.zeros(modes.count, device=self._device))
        self._multiples = (1, 1, 1)
        self.surprise = 0.0

    def shifted(self, matrix_ras: Array) -> None:
        """Begin with the gland's centre where this matrix puts it."""
        centre = apply_matrix(self._from_moving @ matrix_ras @ np.linalg.inv(self._from_fixed), np.zeros(3))
        self.motion.amounts[:3] = tensor(centre, self._device) / 10

    def improve(self, iterations: int, ties: Ties | None) -> None:
        for number in range(iterations):
            slopes, misses, places = self._linearised(ties)
            wanted = (slopes @ self.motion.amounts - misses).double()[:, None]
            options = product(_STRAINS, _BENDS, _PATCHES) if number in _CHOSEN_AT else [self._multiples]
            evidence = _Evidence(slopes, misses, places)
            self.surprise, self._multiples, self._root = min(
                (evidence.surprise(wanted, multiples) for multiples in options), key=lambda found: found[0]
            )
            self._spread = _spread(slopes.shape[1], self._multiples, self._device)
            self._slopes = slopes * self._spread
            amounts = self._spread * (self._slopes.T @ torch.cholesky_solve(wanted, self._root)[:, 0].float())
            self.motion = Motion(self.motion.modes, amounts)

    @property
    def affine_ras(self) -> Array:
        matrix = translation(self.motion.shift.cpu().numpy())
        matrix[:3, :3] = self.motion.linear().cpu().numpy()
        return np.linalg.inv(self._from_moving) @ matrix @ self._from_fixed

    def shifts_ras(self, points_ras: Array) -> Tensor:
        """The flow, which comes before the affine."""
        points = self._sent(self._from_fixed, tensor(points_ras, self._device))
        return (self.motion.flowed(points)[1] - points) @ tensor(np.linalg.inv(self._from_fixed[:3, :3]).T, self._device)

    def __call__(self, points_ras: Array) -> Array:
        return apply_matrix(self.affine_ras, points_ras + self.shifts_ras(points_ras).cpu().numpy())

    def margins_mm(self, points_ras: Array) -> Tensor:
        """From the spread of the motions that the outlines cannot tell from this one."""
        path = self.motion.forward(self._sent(self._from_fixed, tensor(points_ras, self._device)))
        axes = torch.eye(3, device=self._device)[:, None].expand(3, len(points_ras), 3)
        explained = torch.linalg.solve_triangular(self._root, self._slopes.double(), upper=False)
        left = (torch.eye(explained.shape[1], device=self._device) - explained.T @ explained).float()
        moves = torch.stack([self.motion.slopes(*path, axis) for axis in axes]) * self._spread
        return _MARGIN_OVER_SPREAD * ((moves @ left) * moves).sum((0, 2)).clamp(min=0).sqrt()

    def _linearised(self, ties: Ties | None) -> tuple[Tensor, Tensor, Tensor]:
        """Slopes and misses, from each surface to the other and then of the ties, and the former's fixed places."""
        to_fixed, to_moving = np.linalg.inv(self._from_fixed), np.linalg.inv(self._from_moving)
        there, back = self.motion.forward(self._fixed_surface), self.motion.backward(self._moving_surface)
        middle = torch.cat([there[0], back[0]])
        fixed = self._sent(to_fixed, torch.cat([self._fixed_surface, back[1]]))
        landed = torch.cat([there[1], self._moving_surface])
        moving = self._sent(to_moving, landed)
        fixed_mm, fixed_slope, in_fixed = self._fixed.at(fixed)
        moving_mm, moving_slope, in_moving = self._moving.at(moving)
        places = self._fixed.nearest(fixed)
        shown = in_fixed & in_moving & self._fixed.at(places)[2] & self._moving.at(self._moving.nearest(moving))[2]
        fixed_slope = fixed_slope @ tensor(to_fixed[:3, :3], self._device) @ self.motion.linear(-1)
        normals = torch.lerp(moving_slope, fixed_slope, _FIXED_NORMAL_SHARE)
        slopes, misses = self.motion.slopes(middle, landed, normals)[shown], (moving_mm - fixed_mm)[shown]
        if ties:
            middle, landed = self.motion.forward(self._sent(self._from_fixed, tensor(ties.fixed, self._device)))
            directions = tensor(ties.directions, self._device)
            apart = landed - self._sent(self._from_moving, tensor(ties.moving, self._device))
            slopes = torch.cat([slopes, self.motion.slopes(middle, landed, directions)])
            misses = torch.cat([misses, (apart * directions).sum(1)])
        return slopes, misses, places[shown]

    def _sent(self, matrix: Array, points: Tensor) -> Tensor:
        rows = tensor(matrix[:3], self._device)
        return points @ rows[:, :3].T + rows[:, 3]


class _Evidence:
    """How the misses vary together, through the motion and through the outlines' errors."""

    def __init__(self, slopes: Tensor, misses: Tensor, places: Tensor) -> None:
        count = len(places)
        rigid, self._strain, self._bends = (
            (part @ part.T).double() for part in slopes.tensor_split([STRAIN.start, BENDS.start], dim=1)
        )
        apart = torch.cdist(places, places).double() / _PATCH_WIDTH_MM
        self._patches = torch.zeros_like(rigid)
        self._patches[:count, :count] = _PATCH_MM**2 * torch.exp(apart.square() / -2)
        self._always = rigid
        self._always[:count, :count] += _BIAS_MM**2
        self._always.diagonal()[:count] += _ROUGH_MM**2 + (_ROUGH_SHARE * misses[:count]) ** 2
        self._always.diagonal()[count:] += 1

    def surprise(self, wanted: Tensor, multiples: tuple[int, ...]) -> tuple[float, tuple[int, ...], Tensor]:
        """Minus the log likelihood of the misses and of these multiples, and the covariance's Cholesky factor."""
        covariance = self._always.clone()
        for part, multiple in zip((self._strain, self._bends, self._patches), multiples, strict=True):
            covariance.add_(part, alpha=multiple**2)
        root = torch.linalg.cholesky(covariance)
        whitened = torch.linalg.solve_triangular(root, wanted, upper=False)
        return float(whitened.square().sum() / 2 + root.diagonal().log().sum()) + np.log(multiples).sum(), multiples, root


def _spread(count: int, multiples: tuple[int, ...], device: torch.device) -> Tensor:
    spread = torch.ones(count, device=device)
    spread[STRAIN], spread[BENDS] = multiples[:2]
    return spread
