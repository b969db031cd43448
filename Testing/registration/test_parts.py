import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.spatial.transform import Rotation
from skimage.filters import frangi

from guidedmorph.geometry.sampling import CPU
from guidedmorph.geometry.separable import tensor
from guidedmorph.geometry.space import rotation, translation
from guidedmorph.geometry.transform import Transform
from guidedmorph.phantom import scan_grid
from guidedmorph.registration.field import Field
from guidedmorph.registration.frangi import vesselness
from guidedmorph.registration.guidance import alphas
from guidedmorph.registration.inverse import inverse_field
from guidedmorph.registration.penalties import Lattice, Penalties, Stiffness
from guidedmorph.registration.scan import Image
from guidedmorph.registration.unfold import faded, unfolded
from guidedmorph.settings import Settings

SCAN = scan_grid((40, 36, 16), (1.2, 1.4, 3), (20, -10, 5))


def a_field(seed, size_mm, smooth_knots=1.5):
    knots = SCAN.covering(SCAN.corners_ras, 7.0, beyond=1)
    noise = np.random.default_rng(seed).normal(size=(3, *knots.shape))
    shift = ndimage.gaussian_filter(noise, (0, *[smooth_knots] * 3))
    return Field(tensor(shift * size_mm / shift.std(), CPU), knots)


def mapping(field, affine_ras=None):
    return Transform(np.eye(4) if affine_ras is None else affine_ras, field.in_ras(), SCAN)


def points_in(grid, count):
    return grid.to_ras(np.random.default_rng(1).uniform(-0.5, grid.size - 0.5, (count, 3)))


@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (3, 4, 5))])
def test_a_folded_field_is_unfolded_at_every_point_even_beyond_the_scan(seed):
    field = faded(a_field(seed, size_mm=(5, 7, 9)[seed % 3], smooth_knots=0.8), SCAN)
    points = points_in(field.knots, 30_000)
    assert np.linalg.det(mapping(field).linearised(points)[1]).min() < 0
    assert np.linalg.det(mapping(unfolded(field)).linearised(points)[1]).min() > 0.019


def test_a_fold_between_knots_is_found_and_mended_only_there():
    field = Field(torch.zeros(3, 24, 24, 24), scan_grid((24, 24, 24), (5, 5, 5)))
    field.shift_mm[2, 6, 6, 6:8] = torch.tensor([7.8, -7.8])  # folds at the middle of one edge, and at no knot
    field.shift_mm[0, 18, 18, 18] = 3
    at_knots, between = field.knots.to_ras([(6, 6, 6), (7, 6, 6)]), field.knots.to_ras([(6.5, 6, 6)])
    assert np.linalg.det(mapping(field).linearised(at_knots)[1]).min() > 0.3
    field.shift_mm[2] *= 1.2
    assert np.linalg.det(mapping(field).linearised(between)[1]) < 0
    mended = unfolded(field)
    assert np.linalg.det(mapping(mended).linearised(between)[1]) > 0
    assert mended.shift_mm[0, 18, 18, 18] == 3


def test_a_sound_field_is_the_same_inside_its_scan_after_fading_and_unfolding():
    field, points = a_field(0, 2), points_in(SCAN, 500)
    wide = faded(field, SCAN)
    assert_array_equal(unfolded(wide).shift_mm, wide.shift_mm)
    assert_allclose(mapping(wide)(points), mapping(field)(points), atol=1e-4)
    assert_allclose(mapping(wide)(points + 500), points + 500)


@pytest.mark.parametrize("seed", range(3))
def test_the_inverse_undoes_the_transform_on_another_oblique_grid(seed):
    affine = translation((30, -8, 4)) @ rotation((10, 20, -30)) @ np.diag([1.1, 0.9, 1.05, 1])
    moving = scan_grid((30, 40, 20), (1.3, 1, 2), (0, 35, 0)).moved(translation((30, -8, 4)))
    field = unfolded(faded(a_field(seed, 2, smooth_knots=2), SCAN))
    back = unfolded(faded(inverse_field(field, affine, moving), moving))
    points = points_in(moving, 1000)
    there_and_back = mapping(field, affine)(mapping(back, np.linalg.inv(affine))(points))
    assert np.linalg.norm(there_and_back - points, axis=1).mean() < 0.02


def test_refitting_to_finer_knots_keeps_the_field():
    field, points = a_field(0, 3), points_in(SCAN, 500)
    finer = field.refitted(SCAN.covering(SCAN.corners_ras, 4.4, beyond=1))
    assert np.linalg.norm(mapping(finer)(points) - mapping(field)(points), axis=1).mean() < 0.03


def test_the_penalties_hessian_is_symmetric_and_positive():
    field, ones = a_field(0, 3), torch.ones(a_field(0, 3).knots.shape)
    penalties = Penalties(
        Lattice(field.knots, Stiffness(11, 0.2, 0.5, 1), CPU), field.shift_mm, ones, 0.1 * ones, 0 * ones
    )
    a, b = a_field(1, 1).shift_mm, a_field(2, 1).shift_mm
    assert_allclose((penalties.resisting(a) * b).sum(), (a * penalties.resisting(b)).sum(), rtol=1e-3)
    assert (penalties.resisting(a) * a).sum() > 0


def test_vesselness_agrees_with_scikit_images():
    grid = scan_grid((40, 40, 40), (1, 1, 1))
    values = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=grid.shape), (2, 2, 5))
    found = vesselness(Image(tensor(ndimage.gaussian_filter(values, 2), CPU), grid), 0.001).numpy()
    expected = frangi(values, sigmas=[2], gamma=0.001, black_ridges=False)
    inner = (slice(8, -8),) * 3
    assert np.corrcoef(found[inner].ravel(), expected[inner].ravel())[0, 1] > 0.97


def test_vesselness_prefers_a_bright_tube_on_an_oblique_anisotropic_grid():
    grid = scan_grid((41, 31, 21), (0.8, 1, 1.5), (20, 30, 0))
    x, y, z = np.moveaxis(grid.voxel_centres_ras(), -1, 0)
    shapes = {"tube": x * x + y * y, "plate": x * x, "ball": x * x + y * y + z * z}
    images = {name: np.exp(-squared / 32) for name, squared in shapes.items()}
    images["dark tube"] = -images["tube"]
    found = {name: vesselness(Image(tensor(image, CPU), grid), 0.02)[10, 15, 20] for name, image in images.items()}
    assert found.pop("tube") > 0.7
    assert max(found.values()) < 0.2


def test_alpha_doubles_after_each_fifth():
    assert alphas(Settings(guidance_weight=0.5), 10) == [0.5, 0.5, 1, 1, 2, 2, 4, 4, 8, 8]


@pytest.mark.parametrize("turn", [(0, 0, 0), (0, 0, 90), (20, -130, 45)])
def test_rotation_equals_scipys(turn):
    assert_allclose(rotation(turn)[:3, :3], Rotation.from_rotvec(turn, degrees=True).as_matrix(), atol=1e-12)
