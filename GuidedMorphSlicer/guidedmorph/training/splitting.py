"""Dividing patients among training, validation and test."""

import hashlib
from collections.abc import Sequence

from guidedmorph.errors import InputError
from guidedmorph.io.manifest import Row, check_columns
from guidedmorph.training.recipe import Table


def split_rows(rows: Sequence[Row], training: Table) -> list[str]:
    """Each row's part: train, validation or test. The order of the rows does not matter."""
    seed = training["split_seed"]
    patients = sorted(
        {row.patient for row in rows}, key=lambda name: hashlib.sha256(f"{seed} {name}".encode()).digest()
    )
    parts = _held_out(rows, patients, training)
    left = [patient for patient in patients if parts.get(patient, "train") == "train"]
    if "validation" not in parts.values():
        count = min(_share(len(patients), training["validation_share"]), len(left) - 1)
        parts |= dict.fromkeys(left[: max(count, 1)], "validation")
    found = [parts.get(row.patient, "train") for row in rows]
    if not {"train", "validation"} <= set(found):
        raise InputError(
            f"The manifest's {len(patients)} patient{'s leave' if len(patients) > 1 else ' leaves'} none to train on, "
            "once validation and test have theirs; add patients, or hold fewer out."
        )
    return found


def _held_out(rows: Sequence[Row], patients: list[str], training: Table) -> dict[str, str]:
    """By the fold, or else by the manifest's own column, or else by the share."""
    if folds := training["folds"]:
        if not 2 <= folds <= len(patients) or training["fold"] >= folds:
            raise InputError(
                f"There is no fold {training['fold']} of {folds} among {len(patients)} patients; "
                "choose from 2 folds up to one for each patient, and count them from 0."
            )
        return dict.fromkeys(patients[training["fold"] :: folds], "test")
    if not any(row.split for row in rows):
        return dict.fromkeys(patients[: _share(len(patients), training["test_share"])], "test")
    check_columns(rows, ["split"])
    first: dict[str, Row] = {}
    for row in rows:
        if (other := first.setdefault(row.patient, row)).split != row.split:
            raise row.refusal(f"Its patient has another split in row {other.number}; keep each patient in one.")
    return {patient: str(row.split) for patient, row in first.items()}


def _share(count: int, share: float) -> int:
    return max(1, round(count * share)) if share else 0
