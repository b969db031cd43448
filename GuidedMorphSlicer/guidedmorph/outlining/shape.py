"""The likeliest gland through a few points on its surface.

A gland is a tapered ellipsoid whose log radius is perturbed by Gaussian processes on the sphere, which are smooth and
much the same on the left as on the right. The priors are round figures: nothing is trained.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, optimize

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array

CLICK_SD_MM = 1.2  # across the surface, for a click that is 2 mm off in any direction

_TYPICAL_RADII_MM = np.array([24.0, 18.0, 19.0])  # across, front to back, and apex to base: 34 mL
_TAPER, _BROAD_BACK = 0.1, 0.2
_CENTRE_SD, _SIZE_SD, _PROPORTION_SD = 0.1, 0.3, 0.15  # as shares of the radius
_SHEAR_SD = np.array([0.04, 0.04, 0.12])  # R with A, R with S, A with S: a gland leans in the sagittal plane
_TANGENT_MM, _SLOPE_SD = 6.0, 0.1  # how far, and how closely, the surface lies square to the axis at an extreme
_PAST_MM, _CAP_ROUNDS = 1.0, 3  # a shape that reaches further past an extreme is fitted again
_SYMMETRIC_CREDIT, _LOPSIDED_CREDIT = 50.0, 15.0  # the added cost at which clicks are taken as scattered


@dataclass(frozen=True)
class Bumps:
    """A Gaussian process on the sphere, in log radius."""

    sd: float
    width_radians: float
    symmetry: float

    def covariance(self, directions: Array, others: Array) -> Array:
        same, mirrored = (
            np.exp((directions @ side.T - 1) / self.width_radians**2) for side in (others, others * (-1, 1, 1))
        )
        return self.sd**2 * (same + self.symmetry * mirrored) / (1 + self.symmetry)


_BROAD = Bumps(0.14, 0.6, 0.7)


@dataclass(frozen=True, eq=False)
class Shape:
    """A surface that each ray from the centre meets once. Directions (N, 3) are on the ellipsoid's unit ball."""

    centre_ras: Array
    to_ball: Array  # 3x3, from millimetres about the centre
    terms: tuple[tuple[Bumps, Array, Array], ...] = ()  # each process, with its directions and their weights

    def polar(self, points_ras: Array) -> tuple[Array, Array]:
        """Each point's log radius and direction."""
        ball = (points_ras - self.centre_ras) @ self.to_ball.T
        radius = np.maximum(np.linalg.norm(ball, axis=-1), 1e-6)
        return np.log(radius), ball / radius[:, None]

    def log_radius(self, directions: Array) -> Array:
        right, front, up = directions.T
        typical = _TAPER * up * (1 - up**2) - _BROAD_BACK * front * right**2
        return typical + sum(bumps.covariance(directions, sites) @ weights for bumps, sites, weights in self.terms)

    def level(self, points_ras: Array) -> Array:
        """Zero on the surface and negative inside."""
        log_radius, directions = self.polar(points_ras)
        return log_radius - self.log_radius(directions)

    def surface_ras(self, directions: Array) -> Array:
        return (
            self.centre_ras + np.exp(self.log_radius(directions))[:, None] * directions @ np.linalg.inv(self.to_ball).T
        )

    def plus(self, bumps: Bumps, sites: Array, weights: Array) -> Shape:
        return Shape(self.centre_ras, self.to_ball, (*self.terms, (bumps, sites, weights)))


def even_directions(count: int) -> Array:
    """A Fibonacci spiral over the sphere."""
    up, turn = 1 - (2 * np.arange(count) + 1) / count, np.arange(count) * np.pi * (3 - np.sqrt(5))
    return np.stack([np.sqrt(1 - up**2) * np.cos(turn), np.sqrt(1 - up**2) * np.sin(turn), up], axis=1)


def patient_axes(grid: Grid) -> Array:
    """The scan's own axes as columns, in the order and sense nearest to right, front and up."""
    axes = grid.axes_ras[:, optimize.linear_sum_assignment(np.abs(grid.axes_ras), maximize=True)[1]]
    return axes * np.where(np.diag(axes) < 0, -1, 1)


def fit_shape(clicks_ras: Array, used: Array, axes_ras: Array) -> tuple[Shape, float]:
    """The shape through the `used` clicks, and how unlike a gland they lie (a negative log probability).

    An extreme also tells how the surface lies there. So the clicks are read as scattered, as extremes along the scan's
    axes, and as extremes along the patient's, and the reading that fits best is kept.
    """
    scattered, misfit = _fit(clicks_ras, used, axes_ras, extremes=False)
    frames = [axes_ras] if np.allclose(axes_ras, np.eye(3), atol=0.02) else [axes_ras, np.eye(3)]
    fits = [(*_fit(clicks_ras, used, frame, extremes=True), frame) for frame in frames]
    shape, cost, frame = min(fits, key=lambda fit: fit[1])
    if cost > misfit + (_SYMMETRIC_CREDIT if _is_symmetric(clicks_ras @ frame) else _LOPSIDED_CREDIT):
        return scattered, misfit
    caps_ras = np.empty((0, 3))
    for _ in range(_CAP_ROUNDS):
        if not len(more_ras := _caps(shape, clicks_ras, used, frame)):
            break
        caps_ras = np.concatenate([caps_ras, more_ras])
        shape, _ = _fit(clicks_ras, used, frame, extremes=True, caps_ras=caps_ras)
    return shape, misfit


def _is_symmetric(along_mm: Array) -> bool:
    """As a gland's extremes are: left faces right, and the apex is near the midline."""
    left, right, apex = along_mm[[along_mm[:, 0].argmin(), along_mm[:, 0].argmax(), along_mm[:, 2].argmin()]]
    width_mm, *askew_mm = right - left
    return bool(np.hypot(*askew_mm) < 0.4 * width_mm and abs(apex[0] - (left[0] + right[0]) / 2) < 0.2 * width_mm)


def _caps(shape: Shape, clicks_ras: Array, used: Array, axes_ras: Array) -> Array:
    """Where the shape bulges past an extreme, the point under the bulge that is level with that extreme."""
    surface_ras, caps_ras = shape.surface_ras(even_directions(500)), []
    for outward in (*axes_ras.T, *-axes_ras.T):
        top_ras, click = surface_ras[(surface_ras @ outward).argmax()], (clicks_ras @ outward).argmax()
        if used[click] and (past_mm := (top_ras - clicks_ras[click]) @ outward) > _PAST_MM:
            caps_ras.append(top_ras - past_mm * outward)
    return np.array(caps_ras)


def _fit(
    clicks_ras: Array, used: Array, axes_ras: Array, extremes: bool, caps_ras: ArrayLike = ()
) -> tuple[Shape, float]:
    """The ellipsoid is found by least squares, with the bumps solved exactly for each one that is tried."""
    along_mm = clicks_ras @ axes_ras
    tangents = [
        clicks_ras[click] + np.outer((1, -1), _TANGENT_MM * axes_ras[:, across])
        for axis, across in product(range(3), repeat=2)
        for click in (along_mm[:, axis].argmin(), along_mm[:, axis].argmax())
        if extremes and across != axis and used[click]
    ]
    on_surface_ras = np.concatenate([clicks_ras[used], np.reshape(caps_ras, (-1, 3))])
    points_ras = np.concatenate([on_surface_ras, *tangents])
    # The level is zero at a click, and the same at both ends of a tangent.
    observe = linalg.block_diag(np.eye(len(on_surface_ras)), *[[[1, -1]]] * len(tangents))
    middle_ras = axes_ras @ (along_mm.min(0) + along_mm.max(0)) / 2
    radius_mm = np.linalg.norm(clicks_ras - middle_ras, axis=1).mean()
    noise = np.repeat([CLICK_SD_MM, 2 * _TANGENT_MM * _SLOPE_SD], [len(on_surface_ras), len(tangents)]) / radius_mm

    def solve(deviations: Array) -> tuple[Shape, Array]:
        shift, size, proportions, (ra, rs, sagittal) = (
            deviations[:3],
            deviations[3],
            deviations[4:7],
            deviations[7:] * _SHEAR_SD,
        )
        radii_mm = _TYPICAL_RADII_MM * np.exp(_SIZE_SD * size + _PROPORTION_SD * proportions)
        shear = np.array([[1, ra, rs], [ra, 1, sagittal], [rs, sagittal, 1]])
        plain = Shape(middle_ras + _CENTRE_SD * radius_mm * shift, shear / radii_mm @ axes_ras.T)
        log_radius, sites = plain.polar(points_ras)
        misses = observe @ (log_radius - plain.log_radius(sites))
        root = np.linalg.cholesky(observe @ _BROAD.covariance(sites, sites) @ observe.T + np.diag(noise**2))
        whitened = np.linalg.solve(root, misses)
        shape = plain.plus(_BROAD, sites, observe.T @ np.linalg.solve(root.T, whitened))
        return shape, np.concatenate([whitened, deviations])

    best = optimize.least_squares(lambda deviations: solve(deviations)[1], np.zeros(10), method="lm", ftol=1e-4)
    return solve(best.x)[0], float(best.cost)
