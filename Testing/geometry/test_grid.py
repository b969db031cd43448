import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from Testing.geometry.awkward import FLIP, about_centre, oblique_grid, points_in

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.space import apply_matrix, swap_matrix_ras_lps, swap_ras_lps, translation

pytestmark = pytest.mark.parametrize("seed", range(4))


def test_voxels_lie_where_itk_puts_them(seed):
    rng = np.random.default_rng(seed)
    image = sitk.Image(7, 5, 3, sitk.sitkUInt8)
    image.SetOrigin(rng.normal(0, 200, 3))
    image.SetSpacing(rng.uniform(0.4, 4, 3))
    image.SetDirection(Rotation.from_quat(rng.normal(size=4)).as_matrix().ravel())
    described = image.GetOrigin(), image.GetSpacing(), image.GetDirection()
    grid = Grid.from_lps(image.GetSize(), *described)
    expected_ras = image.TransformIndexToPhysicalPoint((6, 1, 2)) * FLIP
    assert grid.shape == sitk.GetArrayViewFromImage(image).shape
    assert_allclose(grid.voxel_centres_ras()[2, 1, 6], expected_ras)
    assert_allclose(grid.to_ijk(expected_ras), (6, 1, 2))
    assert_allclose(np.concatenate(grid.to_lps()), np.concatenate(described))


def test_a_grid_reaches_half_a_voxel_past_its_outer_centres(seed):
    grid = oblique_grid(np.random.default_rng(seed))
    outward = grid.corners_ras - grid.centre_ras
    assert grid.contains(grid.centre_ras + 0.999 * outward).all()
    assert not grid.contains(grid.centre_ras + 1.001 * outward).any()
    assert_allclose(np.linalg.norm(outward, axis=1), np.linalg.norm([27, 31.2, 31.2]) / 2)
    assert not grid.contains([np.nan, 0, 0])


def test_coarsening_keeps_the_extent_and_never_adds_voxels(seed):
    grid = oblique_grid(np.random.default_rng(seed))
    assert grid.coarsened(2.1).shape == (12, 15, 13)
    assert grid.coarsened(100).shape == (4, 4, 4)
    assert_allclose(grid.coarsened(2).corners_ras, grid.corners_ras)


def test_a_crop_holds_its_points_in_whole_voxels_of_the_grid(seed):
    rng = np.random.default_rng(seed)
    grid = oblique_grid(rng)
    points = points_in(rng, grid, 3)
    crop = grid.cropped_around(points)
    assert crop.contains(points).all()
    assert (crop.size <= np.ptp(grid.to_ijk(points), axis=0) + 3).all()
    for indices in crop.indices_in(grid):
        assert_allclose(indices, np.round(indices[0]) + np.arange(len(indices)), atol=1e-9)
    assert grid.cropped_around(3 * grid.corners_ras - 2 * grid.centre_ras).matches(grid)


def test_grids_match_through_rounding_but_not_through_a_shift(seed):
    grid = oblique_grid(np.random.default_rng(seed))
    assert grid.matches(Grid(grid.shape, grid.ijk_to_ras.astype(np.float32)))
    assert not grid.matches(grid.moved(translation((0.1, 0, 0))))
    assert not grid.matches(grid.coarsened(2))


def test_a_map_does_the_same_in_ras_and_lps(seed):
    rng = np.random.default_rng(seed)
    matrix, points = about_centre(rng.normal(size=(3, 3))), Points.from_lps(rng.normal(0, 50, (5, 3)))
    assert_allclose(points.ras, points.lps * FLIP)
    assert_allclose(
        apply_matrix(swap_matrix_ras_lps(matrix), points.lps), swap_ras_lps(apply_matrix(matrix, points.ras))
    )


def test_a_grid_follows_a_change_to_its_matrix(seed):
    grid = oblique_grid(np.random.default_rng(seed))
    spacing_mm, origin_ras = grid.spacing_mm, grid.to_ras((0, 0, 0))
    assert_allclose(grid.to_ijk(origin_ras), 0, atol=1e-9)
    grid.ijk_to_ras[:3, 3] += grid.ijk_to_ras[:3, 0]
    grid.ijk_to_ras[:3, :3] *= 2
    assert_allclose(grid.to_ijk(origin_ras), (-0.5, 0, 0), atol=1e-9)
    assert_allclose(grid.spacing_mm, 2 * spacing_mm)
