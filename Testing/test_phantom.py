import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from guidedmorph.phantom import breast_pair, scan_grid

TINY = scan_grid((40, 30, 16))


def read(volume, points_ras, order=1):
    return ndimage.map_coordinates(volume.values.astype(float), volume.grid.to_ijk(points_ras).T[::-1], order=order)


@pytest.fixture(scope="module")
def an_oblique_pair():
    return breast_pair(
        3,
        fixed_grid=scan_grid((120, 100, 44), tilt_degrees=(12, -8, 10)),
        moving_grid=scan_grid((100, 110, 60), tilt_degrees=(-6, 15, 0)),
    )


def test_the_true_map_lines_up_tissue_between_unlike_grids(an_oblique_pair):
    pair = an_oblique_pair
    dense_ras = pair.fixed.grid.voxel_centres_ras()[pair.fixed_dense.values > 0]
    assert read(pair.moving_dense, pair.fixed_to_moving(dense_ras), 0).mean() > 0.75
    assert read(pair.moving_dense, dense_ras, 0).mean() < 0.4
    near_ras = dense_ras + np.random.default_rng(0).normal(0, 4, dense_ras.shape)
    seen = read(pair.fixed, near_ras), read(pair.moving, pair.fixed_to_moving(near_ras))
    assert np.corrcoef(*seen)[0, 1] > 0.9


def test_landmarks_are_named_lie_in_tissue_and_need_more_than_an_affine(an_oblique_pair):
    fixed, moving = an_oblique_pair.fixed_points, an_oblique_pair.moving_points
    assert len(set(fixed.names)) == len(fixed.ras) == 40
    assert fixed.names == moving.names
    assert read(an_oblique_pair.moving, moving.ras).min() > 60
    design = np.column_stack([fixed.ras, np.ones(40)])
    left_mm = design @ np.linalg.lstsq(design, moving.ras, rcond=None)[0] - moving.ras
    assert np.linalg.norm(left_mm, axis=1).mean() > 1.5


def test_the_breasts_point_anterior_and_the_heart_lies_behind(an_oblique_pair):
    breast, cleft, heart = read(an_oblique_pair.moving, [(74, 50, 35), (0, 50, 35), (-24, -72, 6)])
    assert cleft < 60 < breast < heart


@pytest.mark.parametrize("seed", range(3))
def test_even_the_largest_deformation_does_not_fold(seed):
    truth = breast_pair(seed, fixed_grid=TINY, deformation_mm=1000).fixed_to_moving
    points = TINY.voxel_centres_ras().reshape(-1, 3)
    slopes = np.stack([truth(points + step) - truth(points - step) for step in 1e-3 * np.eye(3)], -1) / 2e-3
    assert 0 < np.linalg.det(slopes).min() < 0.5


def test_without_deformation_only_noise_uptake_and_the_heart_differ():
    pair = breast_pair(fixed_grid=TINY, deformation_mm=0, pose=0)
    assert_allclose(pair.fixed_points.ras, pair.moving_points.ras, atol=1e-9)
    assert_array_equal(pair.fixed_dense.values, pair.moving_dense.values)
    assert (pair.fixed.values != pair.moving.values).mean() > 0.9


def test_the_seed_decides_the_pair():
    first, again, other = (breast_pair(seed, fixed_grid=TINY) for seed in (1, 1, 2))
    assert_array_equal(first.fixed.values, again.fixed.values)
    assert (first.moving_dense.values != other.moving_dense.values).any()


def test_the_phantom_loads_no_torch():
    code = "import sys, guidedmorph.phantom; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
