import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import ndimage
from Testing.geometry.awkward import bent, itk_warped, oblique_grid

from guidedmorph.geometry import separable
from guidedmorph.geometry.blur import Blur
from guidedmorph.geometry.distance import depth_mm
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.sampling import CPU, unmoved


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def test_blurring_equals_scipys_with_weights_that_sum_to_one_at_the_edges(rng):
    grid = oblique_grid(rng)
    values = rng.random(grid.shape, np.float32)
    blurred, weight = (
        ndimage.gaussian_filter(image, 2.5 / grid.spacing_mm[::-1], mode="constant", truncate=6)
        for image in (values, np.ones_like(values))
    )
    found = Blur(grid, grid, 2.5, CPU)(torch.from_numpy(values))
    assert_allclose(found, blurred / weight, atol=2e-4)


def test_blurring_a_large_volume_on_to_a_block_of_it_equals_scipys(rng):
    grid = Grid.from_lps((90, 70, 60), (3, 4, 5), (0.7, 0.9, 2), np.eye(3))
    values = rng.random(grid.shape, np.float32)
    block = grid.parallel((12, 10, 6), (33, 50, 25), (2, 1, 2))
    expected = ndimage.gaussian_filter(values, 1.5 / grid.spacing_mm[::-1], truncate=6)[6:56:2, 10:60, 12:78:2]
    assert_allclose(Blur(grid, block, 1.5, CPU)(torch.from_numpy(values)), expected, atol=2e-4)


@pytest.mark.parametrize("finer", [True, False])
def test_linear_resampling_equals_itks(rng, finer):
    fine = oblique_grid(rng)
    source, target = (fine.coarsened(3.3), fine) if finer else (fine, fine.coarsened(3.3))
    values = rng.random(source.shape, np.float32)
    found = separable.Separable(separable.linear(source, target), CPU)(torch.from_numpy(values))
    assert_allclose(found, itk_warped(values, source, unmoved(target)), atol=1e-5)


def test_a_spline_on_a_grid_equals_scipys(rng):
    grid = oblique_grid(rng)
    field = bent(rng, grid).field
    kji = np.moveaxis(field.knots.to_ijk(grid.voxel_centres_ras()), -1, 0)[::-1]
    expected = [ndimage.map_coordinates(part, kji, prefilter=False) for part in field.coefficients_mm]
    found = separable.along(torch.from_numpy(field.coefficients_mm), separable.cubic(field.knots, grid, CPU))
    assert_allclose(found, expected, atol=1e-5)


def test_transposed_matrices_are_the_adjoint(rng):
    grid = oblique_grid(rng)
    coarse = grid.coarsened(4)
    matrices = [separable.tensor(matrix, CPU) for matrix in separable.linear(grid, coarse)]
    a, b = (separable.tensor(rng.normal(size=shape), CPU) for shape in (grid.shape, coarse.shape))
    there, back = separable.along(a, matrices), separable.along(b, separable.transposed(matrices))
    assert_allclose((there * b).sum(), (a * back).sum(), atol=1e-4)


def test_slopes_are_per_millimetre(rng):
    grid = oblique_grid(rng)
    values = rng.random(grid.shape, np.float32)
    for axis, matrix in enumerate(separable.slopes(grid, CPU)):
        expected = np.gradient(values, grid.spacing_mm[2 - axis], axis=axis)
        assert_allclose(separable.along_axis(torch.from_numpy(values), matrix, axis), expected, atol=1e-5)


@pytest.mark.parametrize("size", [(30, 26, 12), (260, 260, 16)])
def test_depth_equals_scipys_distance_transform_of_each_label(rng, size):
    grid = oblique_grid(rng, size, rng.uniform(0.6, 3, 3))
    labels = np.digitize(ndimage.gaussian_filter(rng.normal(size=grid.shape), 3), (-0.01, 0.01))
    expected = sum(ndimage.distance_transform_edt(labels == value, grid.spacing_mm[::-1]) for value in range(3))
    assert_allclose(depth_mm(torch.from_numpy(labels), grid, 5), np.minimum(expected, 5), atol=1e-5)


def test_skipping_a_band_s_zeros_changes_nothing():
    rng = np.random.default_rng(0)
    values = rng.random((61, 70, 83), np.float32)
    matrices = [
        np.triu(np.tril(rng.random((rows, n)), 4), -3) for rows, n in zip((45, 90, 19), values.shape, strict=True)
    ]
    found = separable.Separable(matrices, CPU)(torch.from_numpy(values))
    assert_allclose(found, np.einsum("ak,bj,ci,kji->abc", *matrices, values, optimize=True), rtol=1e-5)


@pytest.mark.parametrize("axis", range(3))
def test_a_slope_is_numpy_s_gradient(axis):
    values = np.random.default_rng(0).random((2, 5, 4), np.float32)
    assert_allclose(
        separable.slope(torch.from_numpy(values), axis, 0.7), np.gradient(values, 0.7, axis=axis), atol=1e-6
    )
