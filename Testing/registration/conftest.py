import pytest
from Testing.registration.solving import solve

from guidedmorph.phantom import breast_pair, scan_grid


@pytest.fixture(scope="session")
def a_pair():
    """Fine enough for every level to matter, on two tilted, anisotropic grids."""
    return breast_pair(
        3,
        fixed_grid=scan_grid((116, 90, 38), (2.7, 2.4, 4.2), (10, 0, 6)),
        moving_grid=scan_grid((110, 93, 41), (2.9, 2.3, 4.0), (-5, 8, 0)),
    )


@pytest.fixture(scope="session")
def its_solution(a_pair):
    return solve(a_pair.fixed, a_pair.moving)
