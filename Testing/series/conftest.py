import pytest
from Testing.registration.solving import known_solution

from guidedmorph.phantom import breast_series, scan_grid


@pytest.fixture(scope="session")
def a_series():
    """Tilted and anisotropic, with the last phase on a grid of its own."""
    grid, last = scan_grid((84, 62, 30), None, (6, 0, 8)), scan_grid((80, 66, 32), None, (-3, 4, 0))
    return breast_series(2, grids=[grid, grid, last], motion_mm=4, lesion_radius_mm=12)


@pytest.fixture(scope="session")
def an_earlier_series():
    grids = [scan_grid((80, 64, 32), None, (-5, 7, 0))] * 4
    return breast_series(2, grids=grids, times_s=(0, 10, 100, 250), motion_mm=4, visit=1, lesion_radius_mm=17)


@pytest.fixture
def the_fits_are(monkeypatch):
    """Replaces the solver by known affines, one for each fit in turn. A pair (affine, 0) is a fit that fails."""

    def answer(*answers):
        waiting = list(answers)

        def solve(pair, settings, steps):
            found = waiting.pop(0)
            affine_ras, correlation = found if isinstance(found, tuple) else (found, 0.95)
            return known_solution(pair, affine_ras, correlation)

        monkeypatch.setattr("guidedmorph.running.solve", solve)

    return answer
