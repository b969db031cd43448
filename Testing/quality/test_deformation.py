import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from Testing.geometry.awkward import about_centre, bent, itk_slopes, oblique_grid

from guidedmorph.geometry.sampling import unmoved
from guidedmorph.geometry.space import translation
from guidedmorph.geometry.transform import Registration, Transform
from guidedmorph.geometry.volume import Volume
from guidedmorph.quality.deformation import determinants, inverse_error, jacobian_figures


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def everywhere(grid):
    return Volume(np.ones(grid.shape, bool), grid)


def test_determinants_agree_with_differences_of_itk(rng):
    transform = bent(rng, oblique_grid(rng), 4)
    samples = transform.grid.parallel((0, 0, 0), (100, 90, 20), (0.3, 0.28, 0.55))
    found = torch.cat([part for _, part in determinants(transform, samples)]).numpy().ravel()
    some = rng.choice(len(found), 200)
    expected = np.linalg.det(itk_slopes(transform, samples.voxel_centres_ras().reshape(-1, 3)[some]))
    assert_allclose(found[some], expected, atol=1e-4)


def test_folding_and_the_range_are_counted_overall_and_in_the_region(rng):
    transform = bent(rng, oblique_grid(rng, (31, 26, 12)), 8)
    samples = transform.grid.coarsened(2)
    expected = np.linalg.det(itk_slopes(transform, samples.voxel_centres_ras().reshape(-1, 3))).reshape(samples.shape)
    crop = samples.parallel((2, 3, 1), (9, 8, 7))
    region = expected[1:8, 3:11, 2:11] > 0.5
    found = jacobian_figures(transform, Volume(region, crop))
    assert found["folded_share"] == (expected <= 0).mean() > 0
    assert (found["min"], found["max"]) == pytest.approx((expected.min(), expected.max()), abs=1e-3)
    inside = expected[1:8, 3:11, 2:11][region]
    assert found["region"] == pytest.approx({"folded_share": 0, "min": inside.min(), "max": inside.max()}, abs=1e-3)


@pytest.mark.parametrize(("scales", "folded"), [((2, 1, 0.75), 0), ((-1, 1, 1), 1)])
def test_an_affine_counts_and_a_mirror_folds_everything(rng, scales, folded):
    grid = oblique_grid(rng)
    found = jacobian_figures(Transform(about_centre(np.diag(scales)), None, grid), everywhere(grid.coarsened(4)))
    assert (found["folded_share"], found["min"], found["max"]) == (folded, np.prod(scales), np.prod(scales))


def test_a_known_error_in_the_inverse_is_measured_in_the_moving_scan(rng):
    grid = oblique_grid(rng)
    forward = Transform(about_centre(2 * np.eye(3)), None, grid)
    inverse = Transform(translation((0.3, 0, 0.4)) @ np.linalg.inv(forward.affine_ras), None, oblique_grid(rng))
    found = inverse_error(Registration(forward, inverse), everywhere(grid))
    assert found == {"mean": 1, "median": 1, "rms": 1, "worst": 1}


def test_the_inverse_is_judged_only_in_the_region_and_the_moving_scan(rng):
    grid = oblique_grid(rng)
    forward = bent(rng, grid)
    registration = Registration(forward, Transform(np.linalg.inv(forward.affine_ras), None, grid))
    one = np.zeros(grid.shape, bool)
    one[5, 12, 17] = True
    moving = forward(grid.to_ras([(17, 12, 5)]))
    expected = np.linalg.norm(forward(registration.inverse(moving)) - moving)
    assert inverse_error(registration, Volume(one, grid))["worst"] == pytest.approx(expected, abs=1e-4)
    away = unmoved(grid.moved(translation((500, 0, 0))))
    assert inverse_error(Registration(forward, away), everywhere(grid)) is None
