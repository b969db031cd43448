import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose
from Testing.dicom_in.phantoms import IDENTIFIERS, write_series
from Testing.geometry.awkward import bent, itk_image
from Testing.reporting.browser import decoded, figures, mm_per_pixel, outline_xy, pixels, words

import guidedmorph
from guidedmorph import InputError
from guidedmorph.geometry.space import translation
from guidedmorph.geometry.spline import SplineField
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.io.segmentations import write_segmentation
from guidedmorph.reporting.pair_page import render, thumbnail

TESTING = Path(__file__).parents[1]


def page_of(case, report=None, **options):
    return render(replace(case.result, report=case.result.report | (report or {})), case.fixed, case.moving, **options)


@pytest.fixture(scope="module")
def the_page(two_visits):
    return (two_visits.result.folder / "report.html").read_text("utf-8")


def test_the_verdict_and_its_reasons_come_before_everything_else(two_visits):
    page = page_of(two_visits, {"verdict": "failed", "reasons": ["The transform folds."]})
    opening = words(page[: page.index("<img")])
    assert "Verdict: failed Do not use this alignment. The transform folds." in opening
    assert "Research software" in opening


def test_the_figures_are_the_known_ones(the_page):
    text = words(the_page)
    assert "After 0.50 0.50 0.50 0.50 After, left to right 0.30" in text
    assert "The transform is linear, so all tissue has 1.00 times the volume" in text
    assert_allclose([*map(float, re.search(r"Longest diameter, mm (\S+) (\S+)", text).groups())], (28, 16), atol=1)
    assert float(re.search(r"Map 1, value 1 \S+ (\S+)", text)[1]) == pytest.approx(2 / (1 + (14 / 8) ** 3), abs=0.02)


def test_aligned_scans_of_different_gain_are_grey_and_cancel(the_page):
    for before, after in zip(*(figures(the_page, "overlay", when) for when in ("before", "after")), strict=True):
        colour = [np.mean(np.abs(pixels(figure)[..., 0] - pixels(figure)[..., 1]) > 40) for figure in (before, after)]
        assert colour[1] < colour[0] / 2
    for figure in figures(the_page, "subtraction", "subtracted_after"):
        assert np.median(pixels(figure)[150:250, 150:250]) == pytest.approx(127, abs=3)


def test_a_lesion_has_its_true_size_and_shape_in_each_plane_and_its_shrinking_shows(the_page):
    for figure in figures(the_page, "lesion-1", "after"):
        for kind, diameter_mm in (("fixed", 16), ("moving", 28)):
            assert_allclose(np.ptp(outline_xy(figure, kind), axis=0) * mm_per_pixel(figure), diameter_mm, atol=2)
        x, y = (outline_xy(figure, "fixed").mean(0) + np.array([11 / mm_per_pixel(figure), 0])).astype(int)
        red, green, _ = pixels(figure)[y, x]
        assert red > green + 80


def test_a_lesion_to_the_right_front_and_head_is_drawn_at_the_top_left_of_its_organ(the_page):
    for figure in figures(the_page, "lesion-1", "fixed"):
        image = pixels(figure)
        assert image[0, 0] < 20 and image[-1, -1] > 100


@pytest.mark.parametrize(
    ("preset", "enhanced", "first", "is_bright"),
    [
        ("breast-visits", "moving", "current", False),
        ("general", "fixed", "fixed", True),
        ("breast-phases", "moving", "moving", True),
        ("breast-phases", "fixed", "fixed", True),
    ],
)
def test_the_subtraction_has_the_sign_of_its_caption_and_uptake_is_bright(
    two_visits, preset, enhanced, first, is_bright
):
    grid, brighter = two_visits.fixed.grid, two_visits.fixed.values.copy()
    brighter[22:34, 32:52, 38:62] += 50
    result = replace(
        two_visits.result,
        registration=replace(two_visits.result.registration, forward=Transform(np.eye(4), None, grid)),
        report=two_visits.result.report | {"settings": {"preset": preset}, "lesions": []},
    )
    page = render(result, **dict.fromkeys(("fixed", "moving"), two_visits.fixed) | {enhanced: Volume(brighter, grid)})
    image = pixels(figures(page, "subtraction", "subtracted_after")[0])[120:280, 120:280]
    assert (image.max() > 160, image.min() < 95) == (is_bright, not is_bright)
    assert f"The {first} scan minus" in page


def test_the_jacobian_is_orange_where_tissue_was_shrunk_blue_where_enlarged_and_striped_at_a_fold(two_visits):
    knots = bent(np.random.default_rng(0), two_visits.fixed.grid).field.knots
    field = SplineField(np.zeros((3, *knots.shape), np.float32), knots)

    def middle(stretch):
        forward = Transform(np.diag([stretch, 1, 1, 1]), field, two_visits.fixed.grid)
        result = replace(two_visits.result, registration=replace(two_visits.result.registration, forward=forward))
        return pixels(figures(render(result, two_visits.fixed, two_visits.moving), "jacobian", "jacobian")[1])[
            190:210, 190:210
        ]

    assert_allclose(middle(2).mean((0, 1)), (180, 70, 0), atol=12)
    assert_allclose(middle(0.5).mean((0, 1)), (5, 80, 170), atol=12)
    assert middle(-1).std() > 100


def test_scans_of_opposite_contrast_are_not_subtracted(two_visits):
    page = page_of(two_visits, {"match": {"inverted_contrast": True}})
    assert "opposite contrast" in page and 'id="subtraction"' not in page


def test_scans_that_the_transform_leaves_far_apart_still_get_a_page(two_visits):
    forward = Transform(translation((900, 0, 0)), None, two_visits.fixed.grid)
    result = replace(two_visits.result, registration=replace(two_visits.result.registration, forward=forward))
    nothing = {"before": None, "after": None, "after_by_axis": dict.fromkeys("ras"), "used": 0, "points": []}
    report = result.report | {"tre_mm": nothing, "inverse_error_mm": None, "match": {}}
    page = render(replace(result, report=report), two_visits.fixed, two_visits.moving, **two_visits.lesions)
    assert np.percentile(pixels(figures(page, "overlay", "after")[0])[..., 0], 99) < 10


def test_unmatched_tissue_is_pictured_wherever_it_lies(two_visits):
    result = replace(two_visits.result, unmatched=two_visits.lesions["fixed_lesions"])
    for figure in figures(render(result, two_visits.fixed, two_visits.moving), "unmatched", "fixed"):
        assert_allclose(np.ptp(outline_xy(figure, "fixed"), axis=0) * mm_per_pixel(figure), 16, atol=2)


def test_no_name_path_or_metadata_is_in_a_page(the_page, a_fusion):
    for page in (the_page, page_of(a_fusion, names=True)):
        urls = re.findall('src="([^"]+)"', page)
        assert not re.search("Doe|ller|<script|pytest", re.sub('src="[^"]+"', "", page))
        assert {name for url in urls for name, _ in decoded(url).applist} == {"APP0"}


def test_a_page_from_dicom_holds_none_of_its_identifiers_and_stays_out_of_its_folder(two_visits, tmp_path):
    write_series(tmp_path / "MRN4711", two_visits.fixed)
    given = two_visits.result, tmp_path / "MRN4711", two_visits.moving
    page = guidedmorph.write_page(*given, tmp_path / "page.html").read_text("utf-8")
    assert not any(value in page for value in IDENTIFIERS.values()) and "not pictured" in page
    with pytest.raises(InputError, match="inside the folder"):
        guidedmorph.write_page(*given, tmp_path / "MRN4711/page.html")


def test_names_are_shown_as_text_when_asked_for(two_visits):
    page = page_of(two_visits, names=True)
    assert "<script" not in page and words(page).count(two_visits.name) == 2


def test_a_thumbnail_is_a_small_overlay(two_visits):
    picture = decoded(thumbnail(two_visits.result, two_visits.fixed, two_visits.moving))
    red, green, _ = picture.getpixel((picture.width // 2, picture.height // 2))
    assert max(picture.size) <= 160 and red > 60 and abs(red - green) < 15


def test_a_target_is_drawn_with_its_margin_and_listed_in_lps(a_fusion):
    page, row = page_of(a_fusion), a_fusion.result.report["targets"][0]
    for figure in figures(page, "target-1", "fixed"):
        across_mm = np.ptp(outline_xy(figure, "margin"), axis=0) * mm_per_pixel(figure)
        assert_allclose(across_mm, 2 * row["margin_mm"], atol=1)
    listed = re.search(r"1 \(point\) (\S+) (\S+) (\S+) (\S+)", words(page).replace("\N{MINUS SIGN}", "-")).groups()
    listed_lps = np.array(listed[:3], float)
    assert_allclose(listed_lps, np.multiply(row["fixed_ras"], (-1, -1, 1)), atol=0.051)
    assert np.linalg.norm(listed_lps - a_fusion.pair.fixed_targets.lps[0]) < row["margin_mm"]
    assert float(listed[3]) == round(row["margin_mm"], 1) and 'id="target-3"' in page


@pytest.mark.parametrize("report", [{"verdict": "failed"}, {"decision": "rejected"}])
def test_a_failed_or_rejected_fusion_shows_its_glands_and_nothing_that_could_guide_a_needle(a_fusion, report):
    page = page_of(a_fusion, report)
    assert "withheld" in page and len(outline_xy(figures(page, "overlay", "after")[0], "moving")) > 50
    assert not re.search('id="(target|cores)|class="(target|margin)"', page)


def test_the_page_in_a_folder_follows_the_decision(a_fusion, tmp_path):
    page = shutil.copytree(a_fusion.result.folder, tmp_path / "fused") / "report.html"
    assert "Decision: undecided" in page.read_text("utf-8")
    guidedmorph.decide(page.parent, "accepted")
    assert "Decision: accepted" in page.read_text("utf-8")
    guidedmorph.decide(page.parent, "rejected")
    assert not page.exists() and guidedmorph.decide(page.parent, "accepted").report["decision"] == "accepted"


def test_a_page_saved_later_in_the_folder_leaves_with_its_result(two_visits, the_solver_finds, tmp_path):
    the_solver_finds(np.eye(4))
    scans, page = (two_visits.fixed, two_visits.moving), tmp_path / "report.html"
    guidedmorph.write_page(guidedmorph.register(*scans, outputs="none", out=tmp_path), *scans, page)
    guidedmorph.register(*scans[::-1], outputs="none", out=tmp_path)
    assert not page.exists()
    page.write_text("My notes")
    guidedmorph.register(*scans, outputs="none", out=tmp_path)
    assert page.read_text() == "My notes"


def test_an_ultrasound_without_geometry_takes_the_results(a_fusion, tmp_path):
    sitk.WriteImage(sitk.GetImageFromArray(a_fusion.fixed.values), tmp_path / "stack.tif")
    written = guidedmorph.write_page(
        a_fusion.result.folder, tmp_path / "stack.tif", a_fusion.moving, tmp_path / "a.html"
    )
    assert written.read_text("utf-8") == page_of(a_fusion)


@pytest.mark.parametrize(
    ("place", "stored"),
    [
        ("file_formats/stored/result-v1", "Correlation after 0.90"),
        ("file_formats/stored/result-v1-lesions", "Longest diameter, mm 10.4 13.5 +3.0 +29%"),
        ("prostate/stored/prostate-v1", "2 (lesion) 133.5 \N{MINUS SIGN}130.3 64.1 4.8"),
    ],
)
def test_results_of_earlier_releases_get_a_page(place, stored):
    result = guidedmorph.load(TESTING / place)
    grids = result.registration.forward.grid, result.registration.inverse.grid
    page = render(result, *(Volume(np.indices(grid.shape).sum(0), grid) for grid in grids))
    assert stored in words(page) and len(figures(page, "overlay", "after")) == 3


def test_the_command_writes_the_same_page_later_without_torch(two_visits, the_page, a_command, tmp_path):
    scans = [tmp_path / "Doe-1.nrrd", tmp_path / "Doe-2.nrrd"]
    for path, scan in zip(scans, (two_visits.fixed, two_visits.moving), strict=True):
        sitk.WriteImage(itk_image(scan.values, scan.grid), path)
    flags = ["--out", tmp_path / "new/page.html"]
    for name, lesions in two_visits.lesions.items():
        write_segmentation(tmp_path / f"{name}.seg.nrrd", lesions)
        flags += [f"--{name.replace('_', '-')}", tmp_path / f"{name}.seg.nrrd"]
    done = a_command("report", two_visits.result.folder, *scans, *flags)
    assert (done.status, done.notes) == (0, []) and "torch" not in done.imported
    assert words((tmp_path / "new/page.html").read_text("utf-8")) == words(the_page)


def test_what_does_not_belong_to_the_result_is_refused_and_nothing_is_written(two_visits, tmp_path):
    fixed, moving, prior = two_visits.fixed, two_visits.moving, two_visits.lesions["moving_lesions"]
    another_value = Segmentation(prior.layers, (Segment(0, 2),))
    for scans, name, options, cause in (
        ((moving, fixed), "a.html", {}, "another fixed scan"),
        ((fixed, Volume(moving.values + 1, moving.grid)), "a.html", {}, "another moving scan"),
        ((fixed, moving), "a.html", {"fixed_lesions": prior}, "fixed lesion map is not the one"),
        ((fixed, moving), "a.html", {"moving_lesions": another_value}, "moving lesion map is not the one"),
        ((fixed, moving), "a.nrrd", {}, "does not end in .html"),
    ):
        with pytest.raises(InputError, match=cause):
            guidedmorph.write_page(two_visits.result.folder, *scans, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())
