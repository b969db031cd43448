import csv
import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from Testing.geometry.awkward import CENTRE_RAS, about_centre, itk_image, oblique_grid

import guidedmorph
from guidedmorph import InputError, Points, Settings, running
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.job import read_job
from guidedmorph.quality.verdict import judge

GRID = oblique_grid(np.random.default_rng(0), (40, 36, 24), (2, 2.2, 3.5))
FIXED, MOVING = (
    Volume(ndimage.gaussian_filter(np.random.default_rng(seed).random(GRID.shape, np.float32), 1), GRID)
    for seed in (1, 2)
)
BALL = Volume(np.linalg.norm(GRID.voxel_centres_ras() - CENTRE_RAS, axis=-1) < 9, GRID)
NOTHING = Volume(np.zeros(GRID.shape, np.uint8), GRID)


def at(*offsets_mm, names=()):
    return Points.from_ras(CENTRE_RAS + np.array(offsets_mm, float), names)


A_PAIR = at((0, 0, 0)), at((2, 0, 0))


def register(**options):
    return guidedmorph.register(FIXED, MOVING, **options)


def fixed_offsets(job):
    return (job.pair.drive_points[0].ras - CENTRE_RAS).round(6).tolist()


@pytest.fixture(autouse=True)
def nothing_moved(the_solver_finds):
    the_solver_finds(np.eye(4))


def test_unmatched_tissue_and_doubt_are_saved_loaded_and_replaced(monkeypatch, the_solver_finds, tmp_path):
    coarse, solve = GRID.coarsened(5), running.solve
    doubt = Volume(np.random.default_rng(0).random(coarse.shape, np.float32), coarse)
    maps = {"doubt": doubt, "unmatched": Volume(doubt.values > 0.9, coarse)}
    monkeypatch.setattr(running, "solve", lambda *job: replace(solve(*job), **maps))
    for result in (register(out=tmp_path), guidedmorph.load(tmp_path)):
        assert [segment.name for segment in result.unmatched.segments] == ["not matched"]
        assert_array_equal(result.unmatched.layers[0].values, doubt.values > 0.9)
        assert_array_equal(result.doubt.values, doubt.values)
        assert result.doubt.grid.matches(coarse) and result.unmatched.layers[0].grid.matches(coarse)
    assert {"not-matched.seg.nrrd", "doubt.nrrd"} < set(result.report["files"]) == set(os.listdir(tmp_path))
    the_solver_finds(np.eye(4))
    register(out=tmp_path)
    assert not {"not-matched.seg.nrrd", "doubt.nrrd"} & set(os.listdir(tmp_path))
    assert guidedmorph.load(tmp_path).unmatched is guidedmorph.load(tmp_path).doubt is None


@pytest.mark.parametrize(("name", "cell"), [("=1+1", "'=1+1"), (" @x", "' @x"), ('Läsion;=1,"a"', 'Läsion;=1,"a"')])
def test_the_lesion_table_holds_names_as_text_and_figures_as_numbers(name, cell, tmp_path):
    smaller = Segmentation((Volume(ndimage.binary_erosion(BALL.values), GRID),), (Segment(0, 1, name),))
    result = register(fixed_lesions=smaller, moving_lesions=BALL, out=tmp_path)
    with open(tmp_path / "lesions.csv", encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC)
    prior, current = BALL.values.sum() * 15.4, smaller.layers[0].values.sum() * 15.4
    assert (row["name"], result.report["lesions"][0]["name"], result.verdict) == (cell, name, "good")
    assert (row["volume_mm3_prior_moving"], row["volume_mm3_change"]) == pytest.approx((prior, current - prior))


def test_a_table_that_was_edited_is_never_replaced(tmp_path):
    register(moving_lesions=BALL, out=tmp_path)
    (tmp_path / "lesions.csv").write_text("my notes")
    with pytest.raises(InputError, match="has been edited"):
        register(moving_lesions=BALL, out=tmp_path)


def test_a_visit_may_have_no_lesion_left():
    (row,) = register(fixed_lesions=NOTHING, moving_lesions=BALL).report["lesions"]
    assert (row["outlined_in"], row["diameter_mm"]["current"]) == ("prior", None)


def test_a_lesion_that_the_alignment_resizes_lowers_the_verdict(the_solver_finds):
    the_solver_finds(about_centre(np.diag([1, 1, 1.25])))
    with_the_breast = register(moving_lesions=BALL).report
    assert with_the_breast["verdict"] == "good"
    with_the_breast["lesions"][0]["warp_volume_change_percent"]["prior"]["against_surroundings"] = -20
    assert judge(with_the_breast)[0] == "review"
    the_solver_finds(about_centre(np.diag([1, 1, 2])))
    result = register(moving_lesions=BALL)
    assert result.verdict == "review"
    assert "lesion 1 look 50% smaller" in result.report["reasons"][0]


def test_driving_points_pair_by_name_and_a_missed_one_lowers_the_verdict():
    fixed, moving = at((0, 0, 0), (20, 0, 0), names=("a", "Doe")), at((20, 6, 0), (0, 1, 0), names=("Doe", "a"))
    report = register(drive_points=(fixed, moving)).report
    assert [row["after"] for row in report["drive_points_mm"]["points"]] == [1, 6]
    assert (report["verdict"], "tre_mm" in report, "Doe" in json.dumps(report)) == ("review", False, False)
    assert "Driving pair 2 is still 6.0 mm apart" in report["reasons"][0]
    assert register(drive_points=A_PAIR).verdict == "good"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"drive_points": A_PAIR[0]}, "not two lists"),
        ({"drive_points": (at((0, 0, 0)), at((0, 0, 0), (9, 0, 0)))}, "fixed driving point list has 1 points"),
        ({"drive_points": (at((0, 0, 0), (9, 0, 0)), at((0, 0, 0), (99, 0, 0)))}, "moving point of driving pair 2"),
        ({"drive_points": (at((0, 0, 0), (9, 0, 0)), at((0, 0, 0), [np.nan] * 3))}, "only one of its points"),
        ({"drive_points": (at((0, 0, 0), (2, 0, 0)), at((0, 0, 0), (20, 0, 0)))}, "1 and 2 contradict.* 2 mm.* 20 mm"),
        ({"drive_points": (at((0, 0, 0), (20, 0, 0)), at((0, 0, 0), (2, 0, 0)))}, "1 and 2 contradict.* 20 mm.* 2 mm"),
        ({"drive_points": (at((0, 0, 0), (20, 0, 0)), at((20, 0, 0), (0, 0, 0)))}, "swap places"),
        ({"drive_points": A_PAIR, "fixed_points": A_PAIR[0], "moving_points": at((9, 0, 0))}, "also drives"),
        ({"fixed_exclusion": NOTHING}, "fixed exclusion mask is empty"),
        ({"fixed_lesions": NOTHING}, "No lesion is outlined"),
        ({"fixed_lesions": FIXED}, "not a scan"),
        ({"moving_baseline": MOVING}, "give the moving lesions"),
        ({"fixed_lesions": BALL, "moving_lesions": BALL, "fixed_baseline": FIXED}, "Only one visit has a baseline"),
        ({"previous": 3, "drive_points": A_PAIR}, "give a Result or its folder"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        read_job(FIXED, MOVING, **options)


def test_points_may_swap_places_when_the_start_turns_the_scan_round():
    swapped = at((-9, 0, 0), (9, 0, 0)), at((9, 0, 0), (-9, 0, 0))
    job = read_job(FIXED, MOVING, drive_points=swapped, initial=about_centre(np.diag([-1, -1, 1])))
    assert fixed_offsets(job) == [[-9, 0, 0], [9, 0, 0]]


def test_a_rerun_in_place_keeps_its_settings_and_earlier_points(tmp_path):
    first = register(settings=Settings("general", smoothness=2), drive_points=A_PAIR, out=tmp_path)
    another = at((0, 20, 0)), at((0, 21, 0))
    second = register(previous=tmp_path, drive_points=another, out=tmp_path)
    assert second.report["settings"] == first.report["settings"]
    assert [row["after"] for row in second.report["drive_points_mm"]["points"]] == [1, 2]

    job = read_job(FIXED, MOVING, previous=second, drive_points=(at((1, 0, 0)), at((9, 0, 0))), preset="breast-visits")
    assert (job.settings, job.pair.previous) == (Settings(smoothness=2), None), "the replaced pair's pull is not kept"
    assert fixed_offsets(job) == [[1, 0, 0], [0, 20, 0]], "a new pair replaces the one beside it"
    job = read_job(FIXED, MOVING, previous=first, drive_points=another)
    assert job.pair.previous is first.registration.forward
    job = read_job(FIXED, MOVING, previous=second, drive_points=another, settings=Settings())
    assert (job.settings, fixed_offsets(job)) == (Settings(), [[0, 20, 0]]), "an edited list stands alone"
    with pytest.raises(InputError, match="also drives"):
        register(previous=first, drive_points=another, fixed_points=A_PAIR[0], moving_points=A_PAIR[1])


def test_a_previous_result_of_other_scans_or_without_its_masks_is_refused():
    first = register(moving_lesions=BALL)
    elsewhere = Volume(MOVING.values, GRID.moved(about_centre(np.eye(3), (1, 0, 0))))
    for scans, previous, options, cause in (
        ((MOVING, FIXED), first, {}, "another fixed scan"),
        ((FIXED, elsewhere), first.registration, {}, "another moving scan"),
        ((FIXED, MOVING), first, {}, "made with the moving lesions"),
        ((FIXED, MOVING), first, {"initial": np.eye(4)}, "both given"),
        ((FIXED, MOVING), first, {"drive_points": None}, "without driving points"),
        ((FIXED, MOVING), replace(first, report={"drive_points_mm": {"points": [{}]}}), {}, "damaged"),
    ):
        with pytest.raises(InputError, match=cause):
            read_job(*scans, previous=previous, **{"drive_points": A_PAIR} | options)


def test_a_rerun_takes_the_scans_in_another_format_and_is_read_without_torch(tmp_path):
    register(out=tmp_path / "out")
    for name, volume in (("fixed", FIXED), ("moving", MOVING), ("ball", BALL)):
        sitk.WriteImage(itk_image(volume.values.astype(float), GRID), tmp_path / f"{name}.nii.gz")
    script = f"""
import sys
from guidedmorph import Points, job
point = Points.from_ras({CENTRE_RAS.tolist()})
found = job.read_job("fixed.nii.gz", "moving.nii.gz", previous="out", drive_points=(point, point),
    fixed_exclusion="ball.nii.gz", moving_lesions="ball.nii.gz", moving_baseline="fixed.nii.gz")
print(found.pair.fixed_exclusion.values.sum(), found.pair.moving_lesions.values.sum(), int("torch" in sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert_allclose(list(map(int, printed.split())), [BALL.values.sum(), BALL.values.sum(), 0])
