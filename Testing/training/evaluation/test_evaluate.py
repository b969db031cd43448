"""Whole evaluations of generated pairs. The solver is mostly a known answer, since it has tests of its own."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from Testing.registration.solving import known_solution

import guidedmorph
from guidedmorph.cli.main import main
from guidedmorph.errors import InputError
from guidedmorph.geometry.space import translation
from guidedmorph.io.points import read_points
from guidedmorph.training.evaluation.ablation import Ablation
from guidedmorph.training.evaluation.protocol import PROTOCOLS, Entrants
from guidedmorph.training.evaluation.published import STUDIES
from guidedmorph.training.evaluation.results import Evaluation
from guidedmorph.training.evaluation.types import Outcome, Score
from guidedmorph.training.evaluation.volumes import BreastProtocol
from guidedmorph.training.purposes import PURPOSES
from guidedmorph.training.recipe import read_recipe

TINY = {"preprocessing.voxels": 16, "preprocessing.voxel_mm": 5.5, "architecture.vit_voxels": 16}
TINY |= {"architecture.patch": 4, "architecture.hidden": 32, "architecture.layers": 1, "architecture.levels": 2}
QUICK = {"steps": 1, "changes": TINY | {"training.batch": 1, "training.validations": 1}}


def table(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def rewritten(manifest, name, rows):
    with manifest.with_name(name).open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return manifest.with_name(name)


@pytest.fixture(scope="module")
def breasts(tmp_path_factory):
    return guidedmorph.generate(out=tmp_path_factory.mktemp("breasts"), pairs=1)


@pytest.fixture(scope="module")
def glands(tmp_path_factory):
    """Landmarks judge them, which is quicker than labels."""
    manifest = guidedmorph.generate(out=tmp_path_factory.mktemp("glands"), purpose="prostate", pairs=4)
    rows = [{k: v for k, v in row.items() if not k.endswith(("labels", "guidance"))} for row in table(manifest)]
    return rewritten(manifest, "brief.csv", rows)


@pytest.fixture
def solved(monkeypatch):
    """Every answer is a shift of 2 mm, and a network's own is one of 3 mm. Lists the pairs that were given."""
    pairs = []

    def solve(pair, settings, steps):
        pairs.append(pair)
        raw = known_solution(pair, translation((3, 0, 0)), 0.95).registration.forward
        return replace(known_solution(pair, translation((2, 0, 0)), 0.95), raw=raw)

    monkeypatch.setattr("guidedmorph.training.evaluation.volumes.solve", solve)
    return pairs


@pytest.fixture(scope="module")
def gland_model(glands, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    guidedmorph.train(glands, out=folder, **QUICK)
    return folder / "model.safetensors"


def test_the_figures_match_those_worked_out_from_the_files(breasts, solved, tmp_path, capsys):
    row = table(breasts)[0]
    broken = row | {"id": "007", "patient": "Doe", "moving": row["moving_points"]}
    manifest = rewritten(breasts, "broken.csv", [row, broken])
    assert main(["evaluate", str(manifest), "--out", str(tmp_path)]) == 0
    found = {(each["id"], each["method"]): each for each in table(tmp_path / "pairs.csv")}

    fixed, moving = (read_points(breasts.parent / row[f"{side}_points"], "", None).ras for side in ("fixed", "moving"))
    default = found[row["id"], "default"]
    assert float(default["tre_mm"]) == pytest.approx(
        np.linalg.norm(fixed - moving + np.array([2, 0, 0]), axis=1).mean(), 1e-4
    )
    masks = [sitk.ReadImage(breasts.parent / row[f"{side}_guidance"]) for side in ("fixed", "moving")]
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    shift_lps = sitk.TranslationTransform(3, (-2, 0, 0))
    overlap.Execute(masks[0], sitk.Resample(masks[1], masks[0], shift_lps, sitk.sitkNearestNeighbor))
    assert float(default["dense_dice"]) == pytest.approx(overlap.GetDiceCoefficient(), abs=0.01)
    assert not default["agreement_not_accuracy"] and not any(pair.fixed_guidance or pair.fixed_mask for pair in solved)

    assert found["007", "default"]["failure"].startswith("Row 3 of the manifest")
    printed = capsys.readouterr().out
    assert "Failed with default: 1" in printed and "007" not in printed and "doe" not in printed.lower()


def test_masks_that_are_given_to_the_fit_are_marked_even_as_labels(breasts, solved):
    row = table(breasts)[0]
    row |= {"labels": row["moving_guidance"], "fixed_labels": row["fixed_guidance"]}
    found = guidedmorph.evaluate(rewritten(breasts, "labelled.csv", [row]), guided=True)
    marked = {measure.key for measure, by_method in found.summaries.items() if by_method["default"].is_agreement}
    assert {"dense_dice", "breast_dice", "label_dice", "centroid_tre_mm"} <= marked and "tre_mm" not in marked
    assert solved[-1].fixed_guidance and not found.scores[0].outcome.agreement


def test_the_default_is_told_whatever_a_network_is():
    def given(**models):
        models = {name: guidedmorph.Model(purpose, {}, {"guidance": "dense"}, {}) for name, purpose in models.items()}
        methods = BreastProtocol(Entrants(models)).by_name
        return methods["default"].given, methods["raw model"].given

    assert given(model="breast") == (("guidance",), ("guidance",))
    assert given(model="breast", segmenter="breast-segmentation") == ((), ())


def test_a_model_is_judged_only_on_patients_that_it_never_saw_even_under_other_names(glands, gland_model):
    rows = [row | {"patient": f"renamed {number}"} for number, row in enumerate(table(glands))]
    found = guidedmorph.evaluate(rewritten(glands, "renamed.csv", rows), model=gland_model)
    held_out = [row["split"] == "test" for row in table(gland_model.with_name("split.csv"))]
    assert {score.id for score in found.scores} == {rows[held_out.index(True)]["id"]}
    assert "3 pairs" in found.heading and found.conclusion.startswith("The refined model")
    outcomes = {score.method: score.outcome for score in found.scores}
    assert outcomes["refined model"].values["tre_mm"] < 3 < outcomes["raw model"].values["tre_mm"]
    assert "gland_dice" in outcomes["default"].agreement - outcomes["raw model"].agreement

    seen = [row for row, is_test in zip(table(glands), held_out, strict=True) if not is_test]
    with pytest.raises(InputError, match="Every patient of the manifest served to train"):
        guidedmorph.evaluate(rewritten(glands, "seen.csv", seen), model=gland_model)


def test_cross_validation_judges_each_patient_once_by_the_fold_that_lacked_them(glands, gland_model, solved, tmp_path):
    found = guidedmorph.cross_validate(glands, out=tmp_path, folds=2, cache=gland_model.with_name("cache"), **QUICK)
    judged = {score.id: score.fold for score in found.scores}
    assert len(found.scores) == 4 * len(found.methods)
    for fold in (0, 1):
        parts = [row["split"] for row in table(tmp_path / f"fold-{fold}" / "split.csv")]
        assert [judged[row["id"]] == fold for row in table(glands)] == [part == "test" for part in parts]


def test_ablations_train_each_variant_once(glands, gland_model, solved, tmp_path):
    options, news = {"out": tmp_path, "cache": gland_model.with_name("cache"), **QUICK}, []
    text = str(guidedmorph.ablate(glands, **options))
    assert "The data differ" in text and "(0.950)" in text and (tmp_path / "ablation.txt").read_text() == f"{text}\n"
    stages = [pair.model.architecture["stages"] for pair in solved if pair.model]
    assert stages[-2:] == [["affine", "local"], ["affine"]]
    guidedmorph.ablate(glands, on_progress=news.append, **options)
    kinds = [each.kind for each in news]
    assert kinds.count("resumed") == 2 and "step" not in kinds


def test_a_published_gain_is_said_to_appear_or_not():
    base = np.linspace(0.5, 0.7, 12)
    dice = {"both stages": base, "stage 1 alone": base * 0.9, "stage 2 alone": base * 1.1, "two resamplings": base}
    scores = [
        Score(str(number), str(number), method, Outcome({"dense_dice": value}))
        for method, values in dice.items()
        for number, value in enumerate(values)
    ]
    findings = Ablation(STUDIES["breast"], Evaluation(BreastProtocol.measures, scores, None)).findings()
    for said in ('1 alone" appears', '2 alone" does not appear, and is reversed', 'resamplings" does not appear:'):
        assert said in findings
    assert '"affine" cannot be checked' in findings


def test_every_purpose_can_be_evaluated_and_every_ablation_is_a_setting():
    assert PROTOCOLS.keys() == PURPOSES.keys()
    for purpose, study in STUDIES.items():
        whole = next(iter(study.variants.values()))
        recipes = {str(read_recipe(purpose, changes=whole | changes)) for changes in study.variants.values()}
        assert len(recipes) == len(study.variants)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--steps", "3"], "--steps is for training"),
        (["--folds", "1"], "There cannot be 1 folds"),
        (["--folds", "2", "--model", "MODEL"], "train their own models"),
        (["--model", "MODEL"], "for different presets"),
        (["--ablations", "--set", "architecture.stages=[1]"], "vary the setting architecture.stages"),
    ],
)
def test_bad_options_are_refused_with_their_cause(breasts, gland_model, tmp_path, capsys, options, cause):
    options = [str(gland_model) if each == "MODEL" else each for each in options]
    assert main(["evaluate", str(breasts), "--out", str(tmp_path), *options]) == 2
    assert cause in capsys.readouterr().err and not any(tmp_path.iterdir())


def test_a_file_of_the_users_is_never_replaced(breasts, tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(InputError, match=r"summary\.csv that no evaluation wrote"):
        guidedmorph.evaluate(breasts, out=tmp_path)
    assert (tmp_path / "summary.csv").read_text() == "mine"
