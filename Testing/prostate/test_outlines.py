"""Outlines as people really make them are each used rightly, or refused with the cause."""

import numpy as np
import pytest
import vtk
from numpy.testing import assert_allclose
from scipy import ndimage
from Testing.geometry.awkward import CENTRE_RAS, FLIP, oblique_grid
from Testing.prostate.known import model_by_vtk, voxels_ras

from guidedmorph import InputError
from guidedmorph.geometry.surface import surface_ras
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.io.surfaces import write_surface
from guidedmorph.prostate.gland import read_gland
from guidedmorph.prostate.ultrasound import Frame

GRID = oblique_grid(np.random.default_rng(3), (100, 90, 44), (1.1, 1.2, 2.6))
R, A, S = np.moveaxis(GRID.voxel_centres_ras() - CENTRE_RAS, -1, 0)


def ball(centre, radii):
    return np.linalg.norm((np.stack([R, A, S], -1) - centre) / radii, axis=-1) <= 1


GLAND = ball(0, (24, 17, 20))
INNER = ball((0, 4, 3), (17, 13, 16)) & GLAND
LESION = ball((19, -6, 0), 6) & GLAND
URETHRA = (np.hypot(R, A) < 3) & (S > -42) & (S < 19)
BLADDER = ball((0, 5, 36), (25, 22, 18)) & ~GLAND
VESICLES = ball((0, -20, 22), (26, 8, 10)) & ~GLAND


def read(source, segments=None, space=None):
    source = Volume(source.astype(np.uint8), GRID) if isinstance(source, np.ndarray) else source
    return read_gland(source, "moving", Frame(GRID, GRID), segments, space)


def differing_share(gland, expected=GLAND):
    found = np.zeros(GRID.shape, bool)
    found[tuple(GRID.to_ijk(voxels_ras(gland)).round().astype(int).T[::-1])] = True
    return (found != expected).sum() / expected.sum()


def painted(*parts, names=None):
    """One layer, in which each part paints over those before it."""
    values = np.zeros(GRID.shape, np.uint8)
    for value, part in enumerate(parts, 1):
        values[part] = value
    segments = tuple(Segment(0, value, name) for value, name in enumerate(names or [None] * len(parts), 1))
    return Segmentation((Volume(values, GRID),), segments)


def layered(*parts, names=None):
    segments = tuple(Segment(layer, 1, name) for layer, name in enumerate(names or [None] * len(parts)))
    return Segmentation(tuple(Volume(part.astype(np.uint8), GRID) for part in parts), segments)


@pytest.mark.parametrize(
    "labels",
    [
        painted(GLAND, INNER),
        painted(GLAND, GLAND & (R > 0)),
        painted(GLAND, INNER, LESION),
        painted(GLAND, LESION),
        painted(BLADDER, GLAND, VESICLES, names=["Urinary bladder", "Segment_2", "Seminal_vesicles"]),
        painted(BLADDER, GLAND, names=["Segment_1", "Prostate"]),
        painted(GLAND, INNER, BLADDER, names=["PZ", "Central gland", "bladder"]),
        painted(GLAND, ball((0, -35, 0), 4)),
        layered(GLAND, ball((20, -6, 0), 7), URETHRA & (S > -30)),
        layered(INNER, GLAND),
    ],
)
def test_several_labels_give_the_gland_alone_and_say_so(labels):
    gland, notes = read(labels)
    assert differing_share(gland) == 0
    assert "the gland was taken to be" in notes[0]


def test_a_urethra_fills_its_tunnel_but_adds_no_stalk():
    gland, _ = read(painted(GLAND, URETHRA))
    assert differing_share(gland) < 0.005
    assert (voxels_ras(gland) - CENTRE_RAS)[:, 2].min() > -24


@pytest.mark.parametrize(
    "labels", [painted(GLAND, BLADDER), painted(GLAND, VESICLES), layered(GLAND, ball((2, 0, 0), (24, 17, 19)))]
)
def test_unnamed_neighbours_and_two_drafts_of_the_gland_are_not_guessed_at(labels):
    with pytest.raises(InputError, match=r"do not make one gland \(label 1 with 34\.\d ml.*--moving-segments"):
        read(labels)


def test_segments_are_chosen_by_value_or_name():
    labels = painted(GLAND, INNER, BLADDER, names=["outer", "Inner", "third"])
    assert differing_share(read(labels, ["1", " inner"])[0]) == 0
    assert differing_share(read(labels, 2)[0], INNER) == 0
    with pytest.raises(InputError, match=r"no segment for choice 2; .* values 1, 2, 3"):
        read(labels, [1, "Doe"])


def test_specks_holes_and_hollow_contours_are_tidied_and_noted():
    gland, notes = read((GLAND & ~ball(0, 5) & ~URETHRA) | ball((40, 0, 0), 2.5) | ball((0, 30, 0), 2))
    assert differing_share(gland) < 0.005
    assert "were filled" in notes[0] and "2 specks" in notes[1]
    assert differing_share(read(GLAND & ~ndimage.binary_erosion(GLAND))[0]) == 0
    assert read(GLAND * 255)[1] == []


def only_slices(inside, slices):
    kept = np.zeros_like(inside)
    kept[slices] = inside[slices]
    return kept


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (GLAND & False, "is empty; outline the gland with guidedmorph outline"),
        (only_slices(GLAND, 22), "only one slice"),
        (only_slices(GLAND, 22) | only_slices(ball(0, 30) & (R > 28), slice(None)), "pieces|one slice"),
        (only_slices(GLAND, slice(None, None, 2)), "separate pieces.*Fill between slices"),
        (GLAND | ball((0, 35, 0), 10), "2 separate pieces, the largest with 89%"),
        (ball(0, 5), "0.5 ml, which is no prostate"),
        (~GLAND, "no prostate"),
        (np.arange(GLAND.size).reshape(GLAND.shape) % 200, "not a scan"),
    ],
)
def test_what_is_no_gland_is_refused_with_the_cause(values, cause):
    with pytest.raises(InputError, match=cause):
        read(values)


def test_an_outline_on_another_grid_keeps_its_place_unless_that_is_outside_the_scan():
    other = oblique_grid(np.random.default_rng(8), (70, 70, 70), (1, 1, 1))
    inside = np.linalg.norm((other.voxel_centres_ras() - CENTRE_RAS - 3) / (24, 17, 20), axis=-1) <= 1
    assert_allclose(voxels_ras(read(Volume(inside, other))[0]).mean(0), CENTRE_RAS + 3, atol=0.1)
    with pytest.raises(InputError, match="outside its scan"):
        read(Volume(inside, other.parallel((105, 0, 0), other.size)))


def save_model(path, centre, header, *, text=False, end_degrees=360):
    sphere = vtk.vtkSphereSource(
        radius=20, center=centre, theta_resolution=60, phi_resolution=60, end_theta=end_degrees
    )
    writer = vtk.vtkSTLWriter(file_name=str(path), header=header, file_type=1 if text else 2)
    writer.SetInputConnection(sphere.GetOutputPort())
    writer.Write()
    return path


@pytest.mark.parametrize(
    ("flip", "header", "text"),
    [(FLIP, "3D Slicer output. SPACE=LPS", False), (1, "3D Slicer output. SPACE=RAS", True), (1, "other", False)],
)
def test_a_closed_model_is_filled_where_its_header_or_its_scan_puts_it(tmp_path, flip, header, text):
    gland, _ = read(save_model(tmp_path / "gland.STL", (CENTRE_RAS + 5) * flip, header, text=text))
    assert_allclose(voxels_ras(gland).mean(0), CENTRE_RAS + 5, atol=0.05)
    assert_allclose(gland.values.sum() * gland.grid.spacing_mm.prod(), 4 / 3 * np.pi * 20**3, rtol=0.005)


def test_a_model_that_is_open_cut_short_ambiguous_or_of_another_format_is_refused(tmp_path):
    with pytest.raises(InputError, match="open surface"):
        read(save_model(tmp_path / "open.stl", CENTRE_RAS, "SPACE=RAS", end_degrees=300))
    (tmp_path / "cut.stl").write_bytes((tmp_path / "open.stl").read_bytes()[:5000])
    with pytest.raises(InputError, match="truncated"):
        read(tmp_path / "cut.stl")
    with pytest.raises(InputError, match="save it as STL"):
        read((tmp_path / "cut.stl").rename(tmp_path / "gland.vtk"))
    centred = GRID.parallel(GRID.to_ijk([0, 0, 0]) - GRID.size / 2, GRID.size)
    unstated = save_model(tmp_path / "unstated.stl", (5, 5, 0), "other")
    with pytest.raises(InputError, match="RAS or LPS"):
        read_gland(unstated, "fixed", Frame(centred, centred), None, None)
    gland, _ = read_gland(unstated, "fixed", Frame(centred, centred), None, "lps")
    assert_allclose(voxels_ras(gland).mean(0), (-5, -5, 0), atol=0.05)


@pytest.mark.parametrize("seed", range(6))
def test_any_mask_gives_a_closed_outward_model_of_its_volume(tmp_path, seed):
    rng = np.random.default_rng(seed)
    grid = oblique_grid(rng, (16, 14, 9))
    inside = ndimage.gaussian_filter(rng.normal(size=grid.shape), seed / 2) > 0
    write_surface(tmp_path / "model.stl", surface_ras(Volume(inside, grid)), "")
    _, bad_edges, volume_mm3 = model_by_vtk(tmp_path / "model.stl")
    assert bad_edges == 0
    assert_allclose(volume_mm3, inside.sum() * grid.spacing_mm.prod(), rtol=0.1)
