"""The likeliest gland through a few points on its surface.

A gland is an ellipsoid whose log radius is perturbed by a Gaussian process on the sphere. The process is smooth and
nearly the same on the left as on the right. Its priors are round figures for the anatomy: nothing is trained.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize

from guidedmorph.geometry.space import Array

_TYPICAL_RADII_MM = np.array([24.0, 18.0, 19.0])  # across, front to back, and apex to base: 34 mL
_SIZE_SD, _PROPORTION_SD = 0.3, 0.15  # of log radii
_SHEAR_SD = np.array([0.04, 0.04, 0.12])  # R with A, R with S, A with S: a gland leans in the sagittal plane
_CLICK_SD_MM = 1.2
_BUMP_SD, _BUMP_WIDTH, _SYMMETRY = 0.09, 0.6, 0.7
_TANGENT_MM, _SLOPE_SD = 4.0, 0.2
_BOX, _TAPER, _BACK = 0.1, 0.1, 0.1
_ODDS = 0.0


@dataclass(frozen=True, eq=False)
class Shape:
    centre_ras: Array
    to_ball: Array  # 3x3, from millimetres about the centre to the unit ball
    sites: Array  # (M, 3) directions in the ball
    weights: Array
    cost: float

    def level(self, points_ras: Array) -> Array:
        """Negative inside: the log of each point's radius over the surface's, in its direction."""
        level, directions = _typical_level(points_ras, self.centre_ras, self.to_ball)
        return level - _covariance(directions, self.sites) @ self.weights


def fit_shape(clicks_ras: Array) -> Shape:
    ends = [(pick(clicks_ras[:, axis]), axis) for axis in range(3) for pick in (np.argmin, np.argmax)]
    a, b = _fit(clicks_ras, []), _fit(clicks_ras, ends)
    return b if b.cost - a.cost < _ODDS else a


def _fit(clicks_ras: Array, ends: list[tuple[int, int]]) -> Shape:
    steps = [(click, _TANGENT_MM * np.eye(3)[other]) for click, axis in ends for other in range(3) if other != axis]
    points_ras = np.array(
        [*clicks_ras, *(clicks_ras[click] + side * step for click, step in steps for side in (1, -1))]
    )
    observe = linalg.block_diag(np.eye(len(clicks_ras)), *[[[1, -1]]] * len(steps))
    noise_mm = np.repeat([_CLICK_SD_MM, 2 * _TANGENT_MM * _SLOPE_SD], [len(clicks_ras), len(steps)])
    middle_ras = (clicks_ras.min(0) + clicks_ras.max(0)) / 2
    radius_mm = np.linalg.norm(clicks_ras - middle_ras, axis=1).mean()

    def solve(parameters):
        centre_ras = middle_ras + parameters[:3] * radius_mm * _CENTRE
        to_ball = np.diag(np.exp(-_SIZE_SD * parameters[3] - _PROPORTION_SD * parameters[4:7]) / _TYPICAL_RADII_MM)
        shear = np.zeros((3, 3))
        shear[np.triu_indices(3, 1)] = _SHEAR_SD * parameters[7:]
        to_ball = (np.eye(3) + shear + shear.T) @ to_ball
        level, sites = _typical_level(points_ras, centre_ras, to_ball)
        root = np.linalg.cholesky(observe @ _covariance(sites, sites) @ observe.T + np.diag(noise_mm / radius_mm) ** 2)
        misfit = np.linalg.solve(root, observe @ level)
        residuals = np.concatenate([misfit, parameters])
        weights = observe.T @ np.linalg.solve(root.T, misfit)
        return residuals, Shape(centre_ras, to_ball, sites, weights, residuals @ residuals / 2)

    return solve(optimize.least_squares(lambda p: solve(p)[0], np.zeros(10), method="lm", ftol=1e-4).x)[1]


_CENTRE = 0.2


def _typical_level(points_ras: Array, centre_ras: Array, to_ball: Array) -> tuple[Array, Array]:
    ball = (points_ras - centre_ras) @ to_ball.T
    radius = np.maximum(np.linalg.norm(ball, axis=-1), 1e-6)
    directions = ball / radius[:, None]
    right, front, up = directions.T
    bulge = _BOX * (1 - (directions**4).sum(1)) + _TAPER * up * (1 - up**2) - _BACK * front * right**2
    return np.log(radius) - bulge, directions


def _covariance(directions: Array, others: Array) -> Array:
    same, mirrored = (np.exp((directions @ side.T - 1) / _BUMP_WIDTH**2) for side in (others, others * (-1, 1, 1)))
    return _BUMP_SD**2 * (same + _SYMMETRY * mirrored) / (1 + _SYMMETRY)
