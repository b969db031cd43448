import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from Testing.benchmarks.outlines import dice, missed, trial, true_clicks, voxels_ras

from guidedmorph import InputError, Points, outline_gland, to_itk
from guidedmorph.carrying import write_item
from guidedmorph.cli.main import main
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import rotation
from guidedmorph.geometry.volume import Volume
from guidedmorph.outlining.proposal import propose
from guidedmorph.phantom import scan_grid
from guidedmorph.prostate_phantom import prostate_pair

SIX = np.vstack([np.eye(3), -np.eye(3)]) * (24, 17, 20)


@pytest.fixture(scope="module")
def pair():
    return prostate_pair(small=True)


def clicks_on(gland, seed=0):
    rng = np.random.default_rng(seed)
    return missed(true_clicks("extremes", gland, rng), rng)


def outline(scan, clicks_ras, **options):
    return outline_gland(scan, Points(clicks_ras), **options).layers[0]


@pytest.mark.parametrize("protocol", ["extremes+2", "extremes", "through-centre", "spread-8", "spread-6"])
def test_clicks_2_mm_off_outline_the_gland_on_both_scans(pair, protocol):
    rng = np.random.default_rng(1)
    assert trial(pair.moving, pair.moving_gland, "mri", protocol, rng)[0] > 0.88
    assert trial(pair.fixed, pair.fixed_gland, "ultrasound", protocol, rng)[0] > 0.88


def test_edges_improve_on_the_clicks_alone(pair):
    whole = Volume(np.ones(pair.moving.grid.shape, bool), pair.moving.grid)
    alone, drawn = (
        dice(propose(pair.moving, whole, 1.08 * SIX, use_edges=use), pair.moving_gland) for use in (False, True)
    )
    assert drawn > alone + 0.02


def test_an_ellipsoid_is_recovered_from_a_scan_that_shows_only_noise():
    grid = scan_grid((70, 90, 30), (1.3, 0.9, 2.5), (20, -10, 15))
    radii_mm = np.array([28, 15, 22])
    truth = Volume(np.linalg.norm(grid.voxel_centres_ras() / radii_mm, axis=-1) < 1, grid)
    noise = Volume(np.random.default_rng(0).normal(size=grid.shape), grid)
    assert dice(outline(noise, np.sign(SIX) * radii_mm), truth) > 0.94


def test_the_order_of_clicks_and_an_unplaced_one_change_nothing(pair):
    clicks = clicks_on(pair.moving_gland)
    shuffled = np.vstack([clicks[::-1], [np.nan] * 3])
    assert np.array_equal(outline(pair.moving, clicks).values, outline(pair.moving, shuffled).values)


def test_the_order_of_axes_and_the_scale_of_values_change_little(pair):
    clicks, scan = clicks_on(pair.moving_gland), pair.moving
    reordered = Grid(scan.grid.shape[::-1], scan.grid.ijk_to_ras[:, [2, 1, 0, 3]])
    flipped = reordered.parallel((reordered.size[0] - 1, 0, 0), reordered.size, (-1, 1, 1))
    found = outline(Volume(scan.values.T[..., ::-1] / 300 - 2, flipped), clicks)
    assert dice(Volume(found.values[..., ::-1].T, scan.grid), outline(scan, clicks)) > 0.99


def test_the_outline_passes_near_a_correcting_click(pair):
    bulge_ras = np.array([19.0, 15, 12])
    before, after = (outline(pair.moving, clicks) for clicks in (SIX, np.vstack([SIX, bulge_ras])))
    gaps_mm = [np.linalg.norm(voxels_ras(o.values, o.grid) - bulge_ras, axis=1).min() for o in (before, after)]
    assert gaps_mm[0] > 5 and gaps_mm[1] < 2.5


@pytest.mark.parametrize("how", ["padded", "cropped"])
def test_a_cut_off_gland_stops_at_the_view_and_is_not_rounded_off(pair, how):
    first = np.flatnonzero(np.cumsum(pair.fixed_gland.values.sum((1, 2))) > pair.fixed_gland.values.sum() / 4)[0]
    grid, shown = pair.fixed.grid, np.arange(len(pair.fixed.values))[:, None, None] >= first
    scan, gland = (Volume(volume.values * shown, grid) for volume in (pair.fixed, pair.fixed_gland))
    if how == "cropped":
        grid = grid.parallel((0, 0, first), grid.size - (0, 0, first))
        scan, gland, first = Volume(scan.values[first:], grid), Volume(gland.values[first:], grid), 0
    found = outline(scan, clicks_on(gland), modality="ultrasound")
    assert not found.values[:first].any()
    assert found.values[first].sum() > 0.75 * gland.values[first].sum()
    assert dice(found, gland) > 0.9 and ndimage.label(found.values)[1] == 1


def test_a_colour_ultrasound_with_the_wrong_spacing_gives_the_right_files_outline(pair):
    clicks, grid = clicks_on(pair.fixed_gland), pair.fixed.grid
    wrong = grid.parallel((0, 0, 0), grid.size, 1 / grid.spacing_mm)
    colour = sitk.Compose([to_itk(Volume(pair.fixed.values, wrong))] * 3)
    found = outline(colour, wrong.to_ras(grid.to_ijk(clicks)), modality="ultrasound", fixed_spacing=grid.spacing_mm)
    assert found.grid.matches(wrong)
    assert dice(found, outline(pair.fixed, clicks, modality="ultrasound")) > 0.995


@pytest.mark.parametrize(
    ("clicks", "cause"),
    [
        (SIX[:1], "6 places, not 1"),
        (SIX[:5], "6 places, not 5"),
        (SIX[[0] * 6], "6 places, not 1"),
        (SIX[[0, 1, 2, 3, 4, 4]], "6 places, not 5"),
        (np.array([rotation((0, 0, turn))[:3, 0] * 20 for turn in range(0, 360, 45)]), "one plane"),
        (np.vstack([SIX, (1, 0, 1)]), "Click 7 lies in the middle"),
        (np.vstack([[np.nan] * 3, (45, 45, 25), SIX]), "Click 2 lies far.*add clicks on the sides"),
        (np.vstack([SIX, (0, 0, 300)]), "Click 7 lies outside the scan"),
        (np.vstack([SIX, SIX * 0.5]), "edge of one gland"),
        (SIX / 10, "span 5 mm"),
        (np.tile(SIX, (20, 1)), "over 100"),
    ],
)
def test_clicks_that_cannot_outline_a_gland_are_refused_with_the_cause(pair, clicks, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        outline(pair.moving, clicks, out=tmp_path / "gland.seg.nrrd")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("options", [{"modality": "ct"}, {"fixed_spacing": 1}])
def test_options_that_do_not_apply_are_refused(pair, options):
    with pytest.raises(InputError, match="ultrasound"):
        outline(pair.moving, SIX, **options)


def test_the_command_writes_a_segmentation_without_torch_and_spares_its_input(pair, tmp_path, capsys):
    scan, clicks, out = (tmp_path / name for name in ("scan.nrrd", "clicks.mrk.json", "gland.seg.nrrd"))
    write_item(scan, pair.fixed)
    write_item(clicks, Points(clicks_on(pair.fixed_gland)))
    words = ["outline", str(scan), str(clicks), "--modality", "ultrasound", "--out"]
    code = "import sys; from guidedmorph.cli.main import main; sys.exit(main() or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", f"import sys; sys.path[:0] = {sys.path}; {code}", *words, out], check=True)
    written = sitk.ReadImage(out)
    assert written.GetMetaData("Segment0_Name") == "Prostate"
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    overlap.Execute(written, to_itk(pair.fixed_gland))
    assert overlap.GetDiceCoefficient() > 0.88

    before = scan.read_bytes()
    assert main([*words, str(scan)]) == 2
    assert "is the input" in capsys.readouterr().err and scan.read_bytes() == before
