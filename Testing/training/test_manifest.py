import pytest

from guidedmorph import InputError
from guidedmorph.io.manifest import Row, read_manifest
from guidedmorph.training.recipe import TRAINING_DEFAULTS, read_recipe
from guidedmorph.training.splitting import split_rows

CLEAN = "id,patient,fixed,moving,fixed_mask\n007,P 1,Doe/a.nrrd,Doe/b.nrrd,\n#8,P2,Doe/b.nrrd,Doe/a.nrrd,Doe/a.nrrd\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "Doe").mkdir()
    for name in "ab":
        (tmp_path / f"Doe/{name}.nrrd").write_text("x")

    def rows(text, needs=("patient", "moving")):
        (tmp_path / "manifest.csv").write_text(text, "utf-8", newline="")
        return read_manifest(tmp_path / "manifest.csv", needs)

    return rows


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Our pairs, 2024\n\n" + CLEAN.replace("\n", "\n,,,,\n"),
        "Pairs: fixed, moving\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("id,patient,fixed,moving,fixed_mask", "ID,Patient ID,FIXED,Moving,Fixed mask"),
        CLEAN.replace("/", "\\").replace("P 1", "p  1"),
        CLEAN.replace("\n", ",notes\n"),
    ],
)
def test_a_manifest_as_people_save_it_gives_the_clean_rows(read, tmp_path, text):
    a, b = tmp_path / "Doe/a.nrrd", tmp_path / "Doe/b.nrrd"
    assert [(row.id, row.patient, row.files) for row in read(text)] == [
        ("007", "p 1", {"fixed": a, "moving": b}),
        ("#8", "p2", {"fixed": b, "moving": a, "fixed_mask": a}),
    ]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("#8", "007", "Row 3 .* id is that of row 2"),
        ("#8", "../Doe", "Row 3 .* cannot name a folder"),
        ("#8", "..", "Row 3 .* cannot name a folder"),
        ("#8", "C:Doe", "Row 3 .* cannot name a folder"),
        ("P2", "", "Row 3 .* patient is empty"),
        ("P2", "Doe, Jane", "Row 3 .* more than 5 values"),
        ("b.nrrd,\n", "c.nrrd,\n", "Row 2 .* under moving does not exist"),
        ("patient", "ward", "nothing in a column named patient"),
        ("fixed_mask", "fixed_maks", "name it fixed_mask"),
        ("fixed_mask", "Fixed", "two columns named fixed"),
        ("fixed,", "scan,", "no header"),
        ("fixed_mask", "split", "Row 3 .* split is none of"),
        (CLEAN.partition("\n")[2], "", "no rows"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_row_and_no_path(read, old, new, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read(CLEAN.replace(old, new))
    assert "Doe" not in str(refusal.value)


def rows_of(patients, splits=None):
    each = zip(patients, splits or [None] * len(patients), strict=True)
    return [Row(number, str(number), str(patient), {}, split) for number, (patient, split) in enumerate(each, 2)]


@pytest.mark.parametrize("count", [3, 4, 7, 20, 101])
def test_each_patient_is_in_one_part_and_no_part_is_empty(count):
    rows = rows_of([number % count for number in range(3 * count - 1)])
    found = set(zip((row.patient for row in rows), split_rows(rows, TRAINING_DEFAULTS), strict=True))
    assert len(found) == count
    for part, share in (("test", 0.2), ("validation", 0.15)):
        assert [own for _, own in found].count(part) == max(1, round(share * count))


def test_the_folds_test_each_patient_once():
    rows = rows_of([number % 11 for number in range(30)])
    folds = [split_rows(rows, TRAINING_DEFAULTS | {"folds": 4, "fold": fold}) for fold in range(4)]
    assert [parts.count("test") for parts in zip(*folds, strict=True)] == [1] * 30


def test_a_manifests_own_split_is_kept_and_gives_validation_if_it_has_none():
    given = ["train", "test", "validation", "train"]
    assert split_rows(rows_of("abcd", given), TRAINING_DEFAULTS) == given
    found = split_rows(rows_of("abc", ["test", "train", "train"]), TRAINING_DEFAULTS)
    assert (found[0], sorted(found[1:])) == ("test", ["train", "validation"])


@pytest.mark.parametrize(
    ("rows", "settings", "cause"),
    [
        (rows_of("aab"), {}, "none to train on"),
        (rows_of("aba", ["train", "train", "test"]), {}, "Row 4 .* another split in row 2"),
        (rows_of("abc", ["train", None, "test"]), {}, "Row 3 .* split is empty"),
        (rows_of("abc"), {"folds": 4}, "no fold 0 of 4"),
    ],
)
def test_a_split_that_would_leak_or_leave_nothing_is_refused(rows, settings, cause):
    with pytest.raises(InputError, match=cause):
        split_rows(rows, TRAINING_DEFAULTS | settings)


def test_a_file_overrides_the_paper_and_a_change_overrides_the_file(tmp_path):
    (tmp_path / "own.toml").write_text("[objective]\nalpha = 3\nlambda = 0.5\n[small.training]\nsteps = 7")
    changes = ["objective.alpha = 4", "architecture.backbone=transmorph", "architecture.stages=[1]"]
    recipe, paper = read_recipe("breast", "small", tmp_path / "own.toml", changes), read_recipe("breast", "paper")
    assert (recipe.objective["alpha"], recipe.objective["lambda"], recipe.training["steps"]) == (4, 0.5, 7)
    assert (recipe.architecture["backbone"], recipe.architecture["stages"]) == ("transmorph", [1])
    assert paper.preprocessing["shape"] == [128, 256, 256] != recipe.preprocessing["shape"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("objective.alfa=2", "no setting 'objective.alfa'; use .*objective.alpha"),
        ("objective.alpha", "has no value"),
        ("objective.alpha=0,5", "give a number"),
        ("objective.alpha=nan", "give a number"),
        ("training.steps=true", "whole number"),
        ("training.steps=0", "from 1 to"),
        ("architecture.stages=1", "a list like"),
    ],
)
def test_a_bad_setting_is_named(change, cause):
    with pytest.raises(InputError, match=cause):
        read_recipe("breast", changes=[change])
