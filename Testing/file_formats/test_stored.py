"""What an earlier release stored must open in every later one. Never regenerate these files; add a new version."""

import json
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose

import guidedmorph
from guidedmorph import InputError, Points, Settings
from guidedmorph.geometry.volume import Volume
from guidedmorph.io.results import load_registration
from guidedmorph.io.settings_file import read_settings, write_settings
from guidedmorph.job import read_job

pytestmark = pytest.mark.both

STORED = Path(__file__).parent / "stored"
CHOSEN = Settings("general", "stage1", "squared-error", "mask", 2.5, 85.0, 0.5, "nearest", "cpu")


def test_a_version_1_result_opens_whole():
    result = guidedmorph.load(STORED / "result-v1")
    fixed = Points(result.registration.forward.grid.to_ras([[1, 2, 1], [4.5, 3, 2.5]]))
    stored_for_itk = sitk.ReadTransform(STORED / "result-v1/transform.h5")
    moving = guidedmorph.apply(STORED / "result-v1", fixed, inverse=True)
    assert_allclose(moving.lps, [stored_for_itk.TransformPoint(point) for point in fixed.lps], atol=1e-4)
    assert_allclose(guidedmorph.apply(result, moving).ras, fixed.ras, atol=1e-3)
    assert result.registration.forward.field and result.registration.inverse.field
    assert result.warped.values.shape == (4, 5, 6)
    assert [segment.name for segment in result.labels[0].segments] == ["lesion"]
    assert result.verdict == "good"
    assert result.unmatched is result.doubt is None


def test_a_stored_result_with_lesions_and_driving_points_opens_whole_and_can_be_corrected():
    result = guidedmorph.load(STORED / "result-v1-lesions")
    assert (result.unmatched.segments[0].name, result.unmatched.layers[0].values.sum()) == ("not matched", 19)
    assert_allclose(result.doubt.values.ravel(), np.arange(120) / 200)
    assert result.report["lesions"][0]["volume_mm3"]["change"] == 10 * 24
    grid = result.registration.forward.grid
    scan, point = Volume(np.arange(120).reshape(4, 5, 6), grid), Points(grid.to_ras([[5, 4, 3]]))
    lesions = {"fixed_lesions": result.unmatched, "moving_lesions": result.unmatched}
    job = read_job(scan, scan, previous=STORED / "result-v1-lesions", drive_points=(point, point), **lesions)
    assert_allclose(grid.to_ijk(job.pair.drive_points[0].ras), [[5, 4, 3], [1, 1, 1]], atol=1e-9)


def test_version_1_settings_open_whole():
    assert read_settings(STORED / "settings-v1.json") == CHOSEN


def test_settings_are_read_back_as_written(tmp_path):
    write_settings(tmp_path / "settings.json", CHOSEN)
    assert read_settings(tmp_path / "settings.json") == CHOSEN


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"format_version": 2}, "upgrade"),
        ({"format_version": "one"}, "not valid"),
        ({"smoothnes": 2}, "unknown setting 'smoothnes'"),
        ({"smoothness": "2"}, "give a number"),
        ([], "JSON object"),
    ],
)
def test_bad_settings_are_refused_with_their_cause(content, cause, tmp_path):
    (tmp_path / "settings.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=cause):
        read_settings(tmp_path / "settings.json")


def test_a_newer_a_pickled_and_a_truncated_result_are_refused(tmp_path):
    with np.load(STORED / "result-v1/result.npz") as stored:
        arrays = dict(stored)
    np.savez(tmp_path / "newer.npz", **arrays | {"format_version": 2})
    np.savez(tmp_path / "pickled.npz", **arrays | {"forward_affine_ras": np.array([None])})
    (tmp_path / "short.npz").write_bytes((STORED / "result-v1/result.npz").read_bytes()[:3000])
    for name, cause in (("newer", "upgrade"), ("pickled", "damaged"), ("short", "damaged")):
        with pytest.raises(InputError, match=cause):
            load_registration(tmp_path / f"{name}.npz")
