import json

import numpy as np
import pytest
from Testing.geometry.awkward import CENTRE_RAS, about_centre, bent, oblique_grid

import guidedmorph
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.spline import SplineField
from guidedmorph.geometry.transform import Registration, Transform
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.quality.checks import measure
from guidedmorph.quality.match import Match

GRID = oblique_grid(np.random.default_rng(0), (40, 36, 16))
REGION = Volume(np.pad(np.ones((2, 4, 4), np.uint8), [(7, 7), (16, 16), (18, 18)]), GRID)
GOOD_MATCH = Match(overlap=1, correlation_before=0.1, correlation_after=0.9, correlation_inside=0.9)


def checked(match=GOOD_MATCH, scale=1, field=None, inverse_miss_mm=0, **given):
    affine = about_centre(np.diag([scale, 1, 1]))
    inverse = np.linalg.inv(affine) @ about_centre(np.eye(3), (0, inverse_miss_mm, 0))
    registration = Registration(Transform(affine, field, GRID), Transform(inverse, None, GRID))
    return json.loads(json.dumps(measure(registration, REGION, match, **given), allow_nan=False))


def landmarks(fixed_mm, moving_mm):
    return {
        "fixed_points": Points.from_ras(CENTRE_RAS + fixed_mm),
        "moving_points": Points.from_ras(CENTRE_RAS + moving_mm),
    }


def one_knot(kji, push_mm):
    knots = bent(np.random.default_rng(0), GRID).field.knots
    coefficients = np.zeros((3, *knots.shape), np.float32)
    coefficients[0][kji] = push_mm
    return SplineField(coefficients, knots)


def test_a_sound_result_is_good_without_landmarks():
    found = checked()
    assert (found["verdict"], found["reasons"]) == ("good", [])
    assert set(found) == {"verdict", "reasons", "match", "jacobian", "inverse_error_mm"}


def test_given_landmarks_and_labels_are_reported():
    labels = Segmentation((REGION,), (Segment(0, np.uint8(1), "tumour"),))
    found = checked(label_pairs=[(labels,) * 3] * 2, **landmarks(0, (0, 1, 0)))
    assert (found["verdict"], found["tre_mm"]["after"]["mean"]) == ("good", 1)
    assert [(row["pair"], row["after"]["dice"]) for row in found["labels"]] == [(1, 1), (2, 1)]


@pytest.mark.parametrize(
    ("fault", "verdict", "words"),
    [
        ({"match": Match(1, 0, 0.35, 0.35)}, "review", "correlation 0.35"),
        ({"match": Match(1, 0, 0.05, 0.05)}, "failed", "correlation 0.05"),
        ({"match": Match(1, 0, np.nan, np.nan)}, "failed", "could not be compared"),
        ({"match": Match(1, 0, 0.7, 0.4)}, "review", "tissue inside"),
        ({"match": Match(1, 0, 0.8, 0.8, 0.4)}, "review", "about 40% of the tissue"),
        ({"match": Match(0.3, 0, 0.9, 0.9)}, "review", "only 30%"),
        ({"match": Match(0.05, 0, 0.9, 0.9)}, "failed", "only 5%"),
        ({"scale": 0.1}, "review", "10% of its volume"),
        ({"scale": 8}, "review", "8.0 times"),
        ({"scale": -1}, "failed", "folds tissue"),
        ({"field": one_knot((3, 3, 3), 80)}, "review", "folds outside"),
        ({"field": one_knot((5, 6, 6), np.nan)}, "failed", "folds tissue"),
        ({"inverse_miss_mm": 3}, "review", "3.0 mm"),
        (landmarks(0, (8, 0, 0)), "review", "8.0 mm apart"),
        (landmarks((-10, 0, 0), (10, 0, 0)), "failed", "20.0 mm apart"),
        (landmarks(0, 500), "review", "No landmark pair"),
        (landmarks((3, 0, 0), (3, 0, 0)) | {"scale": 2}, "review", "further apart than before"),
    ],
)
def test_each_fault_lowers_the_verdict_and_says_why(fault, verdict, words):
    found = checked(**fault)
    assert found["verdict"] == verdict
    [reason] = found["reasons"]
    assert words in reason


def test_good_landmarks_do_not_raise_a_verdict_and_the_worst_reason_comes_first():
    found = checked(Match(0.05, 0, 0.35, 0.35), **landmarks(0, 0))
    assert found["verdict"] == "failed"
    assert ["share only" in reason for reason in found["reasons"]] == [True, False]


def test_a_crop_too_small_to_judge_is_never_good(a_small_pair):
    scan = a_small_pair.fixed
    box = tuple(slice(at - 2, at + 2) for at in scan.grid.to_ijk(a_small_pair.fixed_points.ras[0]).astype(int)[::-1])
    crop = Volume(scan.values[box], scan.grid.block(box))
    report = guidedmorph.register(crop, crop).report
    assert report["match"]["scan_voxels"] == 64
    assert report["verdict"] == "review" and any("by chance" in reason for reason in report["reasons"])
