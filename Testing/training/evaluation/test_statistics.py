"""Summaries, tests, tables and files, on scores that no solver made."""

import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import stats

from guidedmorph.training.evaluation.results import Evaluation
from guidedmorph.training.evaluation.statistics import holm, paired_test, summarise
from guidedmorph.training.evaluation.types import Measure, Outcome, Score

ERROR, OVERLAP = Measure("error", "Error, px", "lower"), Measure("iou", "IoU", "higher")


def scores(method, values, key="error", patients=None, **more):
    outcomes = [Outcome(error="It broke.") if value is None else Outcome({key: value}, **more) for value in values]
    return [Score(f"{n:03}", str(patients[n] if patients else n), method, each) for n, each in enumerate(outcomes)]


def compared(*lists):
    return Evaluation([ERROR, OVERLAP], [score for each in lists for score in each], "default", ["model"])


def test_a_summary_has_the_known_figures():
    found = summarise(scores("a", [1.0, 2.0, 3.0, 4.0, 10.0]), "a", ERROR)
    assert (found.pairs, found.mean, found.median) == (5, 4, 3)
    assert found.deviation == pytest.approx(12.5**0.5)
    assert found.percentiles == pytest.approx({5: 1.2, 25: 2, 75: 4, 95: 8.8})


def test_pairs_of_one_patient_count_once():
    ours, theirs = np.random.default_rng(0).normal([[1], [1.5]], 0.5, (2, 24))
    patients = [n // 3 for n in range(24)]
    both = scores("a", ours, patients=patients) + scores("b", theirs, patients=patients)
    test = paired_test(both, "a", "b", ERROR)
    assert test.patients == 8 and test.difference == pytest.approx((ours - theirs).mean())
    assert test.p == pytest.approx(stats.wilcoxon(ours.reshape(8, 3).mean(1), theirs.reshape(8, 3).mean(1)).pvalue)


def test_holms_correction_gives_the_known_answer():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.floats(0, 1), max_size=8))
def test_a_corrected_p_lies_between_the_plain_one_and_bonferronis(p_values):
    assert all(p <= q <= min(1, p * len(p_values)) for p, q in zip(p_values, holm(p_values), strict=True))


@pytest.mark.parametrize(
    ("key", "shift", "count", "claim"),
    [
        ("error", -1, 10, "beats the default:"),
        ("error", 1, 10, "is worse than the default:"),
        ("iou", 1, 10, "beats the default:"),
        ("error", 0, 10, "is not shown to beat the default:"),
        ("error", -1, 4, "is not shown to beat the default, and so few patients could not show it:"),
    ],
)
def test_the_conclusion_follows_the_direction_and_the_evidence(key, shift, count, claim):
    base = np.linspace(2, 3, count)
    found = compared(scores("default", base, key), scores("model", base * (1 + shift / 4), key))
    assert found.conclusion.startswith(f"The model {claim}")


def test_a_model_cannot_win_by_failing_on_the_hard_pairs():
    base = np.linspace(2, 3, 20)
    found = compared(scores("default", base), scores("model", [*base[:8] / 2, *[None] * 12]))
    assert found.failures == {"model": 12} and "12 x It broke." in str(found)
    assert "is worse than" in found.conclusion and "failed on 12 pairs against 0" in found.conclusion


def test_masks_that_drove_a_fit_never_decide():
    base = np.linspace(0.5, 0.6, 10)
    found = compared(scores("default", base, "iou"), scores("model", base * 1.5, "iou", agreement=frozenset({"iou"})))
    assert "cannot be judged" in found.conclusion
    assert "model *" in found.table() and "default *" not in found.table() and "not accuracy" in found.table()


def test_the_files_hold_every_pair_with_its_id_as_text(tmp_path):
    odd = [Score("=1+1", "@x", "model", Outcome({"error": 0.123456}, verdict="failed"))]
    compared(scores("default", [1.0, 2.0]), scores("model", [None, 1.0]), odd).write(tmp_path)
    with (tmp_path / "pairs.csv").open(encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    assert header == ["id", "patient", "method", "error", "agreement_not_accuracy", "verdict", "failure"]
    assert [row[0] for row in rows] == ["000", "001", "000", "001", "'=1+1"]
    assert rows[2][3:] == ["", "", "", "It broke."] and rows[4][3] == 0.123456
    with (tmp_path / "summary.csv").open(encoding="utf-8-sig") as file:
        assert [(row["pairs"], row["failed"]) for row in csv.DictReader(file)] == [("2", "0"), ("2", "2")]
    assert "=1+1" not in (tmp_path / "evaluation.txt").read_text()
    assert np.asarray(Image.open(tmp_path / "boxes.png")).std() > 5
