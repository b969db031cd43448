"""Shorthand for the solver's tests."""

import numpy as np

from guidedmorph.geometry.transform import Registration, Transform
from guidedmorph.geometry.volume import Volume
from guidedmorph.progress import Steps
from guidedmorph.quality.checks import measure
from guidedmorph.quality.match import Match
from guidedmorph.registration import pipeline
from guidedmorph.registration.pair import Pair, Solution
from guidedmorph.settings import Settings


def solve(fixed, moving, settings=None, **options):
    return pipeline.solve(Pair(fixed, moving, **options), Settings(**settings or {}), Steps())


def known_solution(pair, affine_ras, correlation):
    """What a solver that found this affine, from fixed to moving points, would return."""
    registration = Registration(
        Transform(affine_ras, None, pair.fixed.grid), Transform(np.linalg.inv(affine_ras), None, pair.moving.grid)
    )
    region = Volume(np.ones(pair.fixed.grid.shape, bool), pair.fixed.grid)
    return Solution(registration, region, Match(1.0, 0.0, correlation, correlation), "cpu")


def errors_mm(solution, phantom, moving_moved_by=None):
    moving_ras = phantom.moving_points.ras
    if moving_moved_by is not None:
        moving_ras = moving_ras @ moving_moved_by[:3, :3].T + moving_moved_by[:3, 3]
    return np.linalg.norm(solution.registration.forward(phantom.fixed_points.ras) - moving_ras, axis=1)


def verdict(solution):
    return measure(solution.registration, solution.region, solution.match)["verdict"]


def moved(volume, matrix_ras):
    return Volume(volume.values, volume.grid.moved(matrix_ras))
