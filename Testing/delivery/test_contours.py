import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import points_in_poly
from Testing.geometry.awkward import oblique_grid

from guidedmorph.delivery.contours import contours_ras, outlines
from guidedmorph.delivery.scans import has_voxels_of, reindexed
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.volume import Volume


@pytest.mark.parametrize("seed", range(12))
def test_any_mask_comes_back_from_one_outline_for_each_island_whatever_its_holes(seed):
    rng = np.random.default_rng(seed)
    mask = ndimage.gaussian_filter(rng.normal(size=(23, 31)), seed % 3 * 0.6) > rng.uniform(-0.3, 0.05)
    loops = outlines(mask.astype(np.float32))
    centres = np.argwhere(np.ones_like(mask)) + 0.01  # off the keyholes, which have no width
    assert np.array_equal(sum(points_in_poly(centres, loop) for loop in loops).reshape(mask.shape), mask)
    assert len(loops) == ndimage.label(mask)[1]


def test_a_ball_is_outlined_in_the_slices_of_a_scan_with_other_axes_and_thicker_slices():
    scan = oblique_grid(np.random.default_rng(3), (40, 36, 14), (0.6, 0.8, 2.5))
    fine = scan.parallel((0, 0, 0), (40, 36, 40), (1, 1, 1 / 3))
    fine = Grid(fine.shape[::-1], fine.ijk_to_ras[:, [2, 1, 0, 3]])
    ball = Volume(np.linalg.norm(fine.voxel_centres_ras() - scan.centre_ras, axis=-1) < 9.5, fine)
    found = list(contours_ras(ball, scan))
    assert [k for k, _ in found] == list(range(3, 11))
    for k, points_ras in found:
        assert np.allclose(scan.to_ijk(points_ras)[:, 2], k)
        assert np.abs(np.linalg.norm(points_ras - scan.centre_ras, axis=1) - 9.5).max() < 0.45


@pytest.mark.parametrize("seed", range(8))
def test_voxels_keep_their_places_in_any_order_of_axes_and_any_crop(seed):
    rng = np.random.default_rng(seed)
    grid = oblique_grid(rng, (7, 6, 5))
    volume = Volume(rng.integers(1, 999, grid.shape), grid)
    order, signs = rng.permutation(3), rng.choice((-1, 1), 3)
    flipped = grid.parallel((signs < 0) * (grid.size - 1), grid.size, signs)
    turned = Grid(tuple(grid.size[order][::-1].tolist()), flipped.ijk_to_ras[:, [*order, 3]])
    shifted = turned.parallel(rng.choice((-2, -1, 1, 2), 3), turned.size)
    assert has_voxels_of(grid, turned) and not has_voxels_of(grid, shifted)
    for other in (turned, shifted):
        ijk = grid.to_ijk(other.voxel_centres_ras())
        expected = ndimage.map_coordinates(volume.values, np.moveaxis(ijk.round(), -1, 0)[::-1], order=0)
        assert np.array_equal(reindexed(volume, other).values, expected)
