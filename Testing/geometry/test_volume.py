import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal
from Testing.geometry.awkward import itk_image, oblique_grid

from guidedmorph.geometry.masks import values_at
from guidedmorph.geometry.volume import Volume, nearest_on, reordered


@pytest.mark.parametrize("seed", range(12))
def test_reordering_moves_no_voxel_and_can_be_undone(seed):
    rng = np.random.default_rng(seed)
    grid = oblique_grid(rng, (5, 4, 3))
    volume = Volume(rng.random(grid.shape), grid)
    ordered = reordered(volume)
    assert_array_equal(values_at(volume, ordered.grid.voxel_centres_ras().reshape(-1, 3)), ordered.values.ravel())
    assert (ordered.grid.ijk_to_ras.diagonal() > 0).all()
    for order in ("LPS", "PIR", "SAL"):
        image = sitk.DICOMOrient(itk_image(volume.values, grid), order)
        stored = grid.from_lps(image.GetSize(), image.GetOrigin(), image.GetSpacing(), image.GetDirection())
        other = Volume(sitk.GetArrayFromImage(image), stored)
        assert_array_equal(reordered(other).values, ordered.values)
        back = reordered(ordered, like=stored)
        assert_array_equal(back.values, other.values)
        assert_allclose(back.grid.ijk_to_ras, stored.ijk_to_ras, atol=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_halving_takes_the_first_of_each_two_whatever_the_rounding(seed):
    grid = oblique_grid(np.random.default_rng(seed), (8, 6, 4))
    values = np.arange(8 * 6 * 4).reshape(grid.shape)
    assert_array_equal(nearest_on(grid.parallel([0.5] * 3, (4, 3, 2), 2), Volume(values, grid)), values[::2, ::2, ::2])
