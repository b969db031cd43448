import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage
from skimage import measure
from Testing.geometry.awkward import bent, itk_mapped, itk_slopes, oblique_grid

from guidedmorph.geometry.volume import Volume
from guidedmorph.phantom import scan_grid
from guidedmorph.reporting import colours, framing
from guidedmorph.reporting.planes import NAMES, Plane, outlines, read

TOWARDS = {"R": (1, 0, 0), "L": (-1, 0, 0), "A": (0, 1, 0), "P": (0, -1, 0), "S": (0, 0, 1), "I": (0, 0, -1)}


def plane_in(grid, name, pixel_mm=0.4):
    return Plane.through(name, grid.centre_ras, framing.box_round(grid.corners_ras), pixel_mm)


@pytest.mark.parametrize(("name", "letters"), [("axial", "RLAP"), ("coronal", "RLSI"), ("sagittal", "APSI")])
def test_each_letter_stands_on_its_side_of_the_patient(name, letters):
    plane = Plane.through(name, (1, 2, 3), np.array([[-20, -30, -10], [30, 20, 25]]), 0.5)
    steps_xy = plane.to_xy([np.add((1, 2, 3), TOWARDS[letter]) for letter in plane.letters]) - plane.to_xy((1, 2, 3))
    assert plane.letters == letters
    assert_allclose(steps_xy, [(-2, 0), (2, 0), (0, -2), (0, 2)])
    assert_allclose(plane.points_ras, plane.grid.voxel_centres_ras()[0])


@pytest.mark.parametrize("kind", [np.uint8, np.int16, np.uint32, np.float64])
def test_a_plane_is_read_as_scipy_reads_it(kind):
    rng = np.random.default_rng(0)
    grid = oblique_grid(rng)
    values, points_ras = rng.integers(0, 255, grid.shape).astype(kind), plane_in(grid, "coronal").points_ras
    kji = np.moveaxis(grid.to_ijk(points_ras), -1, 0)[::-1]
    known = ndimage.map_coordinates(values, kji, float, order=1, mode="nearest")
    found = read(Volume(np.asfortranarray(values), grid), points_ras)
    assert_allclose(found, np.where(grid.contains(points_ras), known, np.nan), atol=0.01)


@pytest.mark.parametrize("name", NAMES)
def test_a_plane_is_mapped_as_itk_maps_it(name):
    rng = np.random.default_rng(1)
    transform = bent(rng, oblique_grid(rng), 0.5)
    plane = plane_in(transform.grid, name)
    reached_ras, determinants = (found[::9, ::9] for found in plane.mapped(transform))
    inside = transform.grid.contains(plane.points_ras[::9, ::9])
    points_ras = plane.points_ras[::9, ::9][inside]
    assert_allclose(reached_ras[inside], itk_mapped(transform, points_ras), atol=0.05)
    assert_allclose(determinants[inside], np.linalg.det(itk_slopes(transform, points_ras)), atol=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_outlines_are_scikit_images_contours(seed):
    rng = np.random.default_rng(seed)
    grid = oblique_grid(rng)
    mask = Volume(np.pad(rng.random(np.subtract(grid.shape, 2)) < 0.4, 1), grid)
    points_ras = plane_in(grid, NAMES[seed % 3], 0.7).points_ras
    known = measure.find_contours(np.pad(np.nan_to_num(read(mask, points_ras)), 1), 0.5, fully_connected="low")

    def lengths(lines):
        return sorted(np.linalg.norm(line - np.roll(line, 1, 0), axis=1).sum() for line in lines)

    found = outlines(mask, points_ras)
    assert len(found) > 3
    assert_allclose(lengths(found), lengths(known), atol=0.01)
    assert_allclose(np.vstack(found).mean(0), np.vstack([c[1:, ::-1] for c in known]).mean(0) - 0.5, atol=0.01)


def test_the_planes_pass_through_a_breast_and_not_between_the_two(a_small_pair):
    centre_ras = framing.breast_centre_ras(framing.windowed(a_small_pair.fixed)[1])
    dense = a_small_pair.fixed_dense
    dense_ras = dense.grid.voxel_centres_ras()[dense.values > 0]
    same_side_ras = dense_ras[dense_ras[:, 0] * centre_ras[0] > 0]
    assert np.linalg.norm(centre_ras - same_side_ras.mean(0)) < 25 < abs(centre_ras[0])


@pytest.mark.parametrize("rest", [0.0, 0.1, np.nan, np.inf])
def test_a_scan_that_is_all_but_empty_still_gets_a_window(rest):
    grid = scan_grid((100, 100, 100))
    values = np.full(grid.shape, rest)
    values[0, 0, :2] = 1, 2
    shown, tissue_ras = framing.windowed(Volume(values, grid))
    assert shown.span > 0 and np.isfinite(framing.breast_centre_ras(tissue_ras)).all()


@pytest.mark.parametrize(
    "seen",  # Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB
    [
        [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
        [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
        [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
    ],
    ids=["protanopia", "deuteranopia", "tritanopia"],
)
def test_colours_that_mean_different_things_stay_apart_for_colour_blind_readers(seen):
    from PIL import ImageColor
    from scipy.spatial.distance import pdist
    from skimage.color import rgb2lab

    for group in (
        colours.overlay(np.array([1, 0, 1]), np.array([0, 1, 1])),
        colours.jacobian(np.array([[0.5, 0.71, 1, 1.41, 2]]), np.ones((1, 5)))[0],
        colours.doubt(np.array([0, 1]), np.ones(2)),
        [ImageColor.getrgb(c) for c in (colours.FIXED_OUTLINE, colours.MOVING_OUTLINE, colours.TARGET, "white")],
    ):
        simulated = np.clip((np.array(group) / 255) ** 2.2 @ np.transpose(seen), 0, 1) ** (1 / 2.2)
        assert pdist(rgb2lab(simulated)).min() > 20
