"""Shorthand for the solver's tests."""

import numpy as np

from guidedmorph.geometry.volume import Volume
from guidedmorph.progress import Steps
from guidedmorph.quality.checks import measure
from guidedmorph.registration import pipeline
from guidedmorph.registration.pair import Pair
from guidedmorph.settings import Settings


def solve(fixed, moving, settings=None, **options):
    return pipeline.solve(Pair(fixed, moving, **options), Settings(**settings or {}), Steps())


def errors_mm(solution, phantom, moving_moved_by=None):
    moving_ras = phantom.moving_points.ras
    if moving_moved_by is not None:
        moving_ras = moving_ras @ moving_moved_by[:3, :3].T + moving_moved_by[:3, 3]
    return np.linalg.norm(solution.registration.forward(phantom.fixed_points.ras) - moving_ras, axis=1)


def verdict(solution):
    return measure(solution.registration, solution.region, solution.match)["verdict"]


def moved(volume, matrix_ras):
    return Volume(volume.values, volume.grid.moved(matrix_ras))
