"""The likeliest motion of a gland, given two outlines that are both wrong in broad patches, and how sure it is."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry.separable import tensor, through_matrix
from guidedmorph.geometry.space import Array, apply_matrix, translation
from guidedmorph.registration.gland.elastic import BENDS, STRAIN, TURN, Modes, Motion
from guidedmorph.registration.gland.outline import Outline


class Accord(NamedTuple):
    """How far a pair of outlines disagree, and so how each source of disagreement is scaled."""

    strain: float
    bends: float
    ends: float  # the error at base and apex, where ultrasound shows no capsule
    rough_mm: float  # the error of each point alone
    normals_mm: float  # their blur: in a loose fit, bumps that the outlines do not share would steer the turn


_USUAL, _DISCORDANT = Accord(1, 1, 1, 0.45, 0), Accord(5, 3, 3, 0.7, 2.5)
_DISCORD_STRAINS = (2.3, 3.7)  # in standard deviations: a pair that needs this much goes from the one to the other
_STEP_MM = 5.5  # between the points on each surface
_PATCH_MM, _PATCH_WIDTH_MM = 1.0, 8.5  # an outline's error, and how far along the surface it stays alike
_BIAS_MM = 0.7  # one outline is drawn wide of the other all round
_ROUGH_SHARE = 0.1  # a point that misses by much is less sure of its partner
_FIXED_NORMAL_SHARE = 0.25  # the MRI's normals alone would lock its terraces on to the ultrasound's bumps
_USUAL_FIT = 0.43  # the log likelihood of each miss in a usual fit; it follows from the errors above
_UNSEEN_MM = 0.16  # a turn that moves the surface across itself by no more than this is lost in its bumps
_MARGIN_OVER_SPREAD = 1.63  # set on simulated presses, so that over nine errors in ten are within it


@dataclass(frozen=True, eq=False)
class Ties:
    """Each row asks a fixed point to land level with a moving point along one direction. All are (N, 3) in RAS."""

    fixed: Array
    moving: Array
    directions: Array  # in the moving scan; the length is one over the error in millimetres


class _Misses(NamedTuple):
    """A row for each point on the two surfaces, and then for each tie."""

    slopes: Tensor  # by the motion's amounts
    misses: Tensor
    places: Tensor  # of the surface rows, on the fixed outline
    endness: Tensor  # of the same: one where the surface faces up or down


class _Belief(NamedTuple):
    amounts: Tensor
    spread: Tensor  # of each amount, before the outlines were seen
    slopes: Tensor  # by the amounts over their spread
    root: Tensor  # the Cholesky factor of the misses' covariance
    wanted: Tensor  # the misses with no motion at all
    shares: Tensor  # the same, over their covariance
    rough: Tensor  # each row's own variance
    surface_count: int  # the rows after these are ties


class OutlineFit:
    """Gauss-Newton from a start. Its frame has the MRI's axes, with the origin at the centre of the MRI's gland."""

    def __init__(self, fixed: Outline, moving: Outline, start_ras: Array, affine_ras: Array, smoothness: float) -> None:
        """The gland is expected to lie as `start_ras` has it. The search begins near `affine_ras`."""
        self._fixed, self._moving, self._device = fixed, moving, fixed.inside.device
        self._from_moving = translation(-moving.interior_ras.mean(0))
        self._from_fixed = self._from_moving @ start_ras
        self._fixed_surface = through_matrix(self._from_fixed, fixed.surface(_STEP_MM * fixed.scale))
        self._moving_surface = through_matrix(self._from_moving, moving.surface(_STEP_MM * moving.scale))
        back_mm = apply_matrix(self._from_moving, moving.interior_ras)[:, 1].min() - 1
        modes = Modes(float(back_mm), max(1.0, moving.scale), smoothness, self._device)
        self._accord, self.discord = _USUAL, 0.0
        self._motion = Motion.near(modes, self._from_moving @ affine_ras @ np.linalg.inv(self._from_fixed))

    def improve(self, iterations: int, ties: Ties | None) -> None:
        for _ in range(iterations):
            self._belief = _believed(self._linearised(ties), self._motion.amounts, self._accord)
            self._motion = Motion(self._motion.modes, self._belief.amounts)

    def allow_for_discord(self) -> None:
        """Outlines that need an unlikely strain disagree for other reasons too, most of all at their ends."""
        self.discord = float(np.interp(float(self._motion.amounts[STRAIN].norm()), _DISCORD_STRAINS, (0, 1)))
        self._accord = Accord(*np.add(_USUAL, self.discord * np.subtract(_DISCORDANT, _USUAL)).tolist())
        if blur_mm := self._accord.normals_mm:
            self._fixed, self._moving = (each.with_blurred_slope(blur_mm) for each in (self._fixed, self._moving))

    @property
    def surprise(self) -> float:
        """Minus the log likelihood, against a usual fit's: about zero, however much of the outlines is shown."""
        belief = self._belief
        return float(belief.wanted @ belief.shares / 2 + (belief.root.diagonal().log() + _USUAL_FIT).sum())

    @property
    def affine_ras(self) -> Array:
        matrix = translation(self._motion.shift.cpu().numpy())
        matrix[:3, :3] = self._motion.linear[1].cpu().numpy()
        return np.linalg.inv(self._from_moving) @ matrix @ self._from_fixed

    def shifts_ras(self, points_ras: Array) -> Array:
        """The flow, which comes before the affine."""
        points = through_matrix(self._from_fixed, tensor(points_ras, self._device))
        return (self._motion.flowed(points)[1] - points).cpu().numpy() @ np.linalg.inv(self._from_fixed[:3, :3]).T

    def __call__(self, points_ras: Array) -> Array:
        return apply_matrix(self.affine_ras, points_ras + self.shifts_ras(points_ras))

    def margins_mm(self, points_ras: Array) -> Array:
        """From the spread of the motions that the outlines cannot tell from this one."""
        path = self._motion.forward(through_matrix(self._from_fixed, tensor(points_ras, self._device)))
        axes = torch.eye(3, device=self._device)[:, None].expand(3, len(points_ras), 3)
        explained = torch.linalg.solve_triangular(self._belief.root, self._belief.slopes.double(), upper=False)
        left = (torch.eye(explained.shape[1], device=self._device) - explained.T @ explained).float()
        left[TURN, TURN] += self._hidden_turn()
        moves = torch.stack([self._motion.slopes(*path, axis) for axis in axes]) * self._belief.spread
        variance = ((moves @ left) * moves).sum((0, 2)).clamp(min=0) * max(1.0, self._excess())
        return _MARGIN_OVER_SPREAD * variance.sqrt().cpu().numpy()

    def _hidden_turn(self) -> Tensor:
        """The covariance of the turn that the broad shape and the ties leave open: the rounder, the more.

        The fit itself takes terraces and bumps for evidence of the turn, though the two outlines do not share them.
        """
        surface, ties = self._belief.slopes[:, : TURN.stop].tensor_split([self._belief.surface_count])
        evidence = surface.T @ surface / (max(len(surface), 1) * _UNSEEN_MM**2) + ties.T @ ties
        return torch.linalg.inv(evidence + torch.eye(len(evidence), device=self._device))[TURN, TURN]

    def _excess(self) -> float:
        """The variance of this pair's motion and patches, over the variance that was expected."""
        belief = self._belief
        found = belief.shares @ (belief.wanted - belief.rough * belief.shares)
        expected = (1 - torch.cholesky_inverse(belief.root).diagonal() * belief.rough).sum()
        return float(found / expected.clamp(min=1))

    def _linearised(self, ties: Ties | None) -> _Misses:
        motion, to_fixed = self._motion, np.linalg.inv(self._from_fixed)
        there, back = motion.forward(self._fixed_surface), motion.backward(self._moving_surface)
        middle, landed = torch.cat([there[0], back[0]]), torch.cat([there[1], self._moving_surface])
        fixed = through_matrix(to_fixed, torch.cat([self._fixed_surface, back[1]]))
        moving = through_matrix(np.linalg.inv(self._from_moving), landed)
        fixed_mm, fixed_slope, in_fixed = self._fixed.at(fixed)
        moving_mm, moving_slope, in_moving = self._moving.at(moving)
        places = self._fixed.nearest(fixed)
        shown = in_fixed & in_moving & self._fixed.at(places)[2] & self._moving.at(self._moving.nearest(moving))[2]
        fixed_slope = fixed_slope @ tensor(to_fixed[:3, :3], self._device)
        normals = torch.lerp(moving_slope, fixed_slope @ motion.linear[-1], _FIXED_NORMAL_SHARE)
        slopes, misses = motion.slopes(middle, landed, normals)[shown], (moving_mm - fixed_mm)[shown]
        if ties:
            middle, landed = motion.forward(through_matrix(self._from_fixed, tensor(ties.fixed, self._device)))
            directions = tensor(ties.directions, self._device)
            apart = landed - through_matrix(self._from_moving, tensor(ties.moving, self._device))
            slopes = torch.cat([slopes, motion.slopes(middle, landed, directions)])
            misses = torch.cat([misses, (apart * directions).sum(1)])
        return _Misses(slopes, misses, places[shown], fixed_slope[shown, 2] ** 2)


def _believed(rows: _Misses, amounts: Tensor, accord: Accord) -> _Belief:
    """The misses vary together through the motion, and through the outlines' errors. Each gets its likely part."""
    spread, count = torch.ones_like(amounts), len(rows.places)
    spread[STRAIN], spread[BENDS] = accord.strain, accord.bends
    slopes = rows.slopes * spread
    covariance = (slopes @ slopes.T).double()
    alike = (torch.cdist(rows.places, rows.places).square_() / (-2 * _PATCH_WIDTH_MM**2)).clamp_(min=-15).exp_()
    size = 1 + (accord.ends - 1) * rows.endness
    patches = _PATCH_MM**2 * alike * size * size[:, None]
    covariance[:count, :count] += patches + _BIAS_MM**2
    rough = torch.ones_like(rows.misses)
    rough[:count] = accord.rough_mm**2 + (_ROUGH_SHARE * rows.misses[:count]) ** 2
    covariance.diagonal().add_(rough)
    root = torch.linalg.cholesky(covariance)
    wanted = (rows.slopes @ amounts - rows.misses).double()
    shares = torch.cholesky_solve(wanted[:, None], root)[:, 0]
    return _Belief(spread * (shares.float() @ slopes), spread, slopes, root, wanted, shares, rough, count)
