"""A table of pairs: one row for each, with its patient and its files."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from guidedmorph.errors import InputError
from guidedmorph.io.files import FilePath, read_text, readable
from guidedmorph.io.point_tables import table_cells

SCANS = ("fixed", "moving")
FILES = (
    *SCANS,
    *(f"{side}_{kind}" for kind in ("mask", "guidance", "exclusion", "lesions", "points") for side in SCANS),
    "labels",
    "fixed_labels",
)
WORDS = ("id", "patient", "split", "preset", "point_space")
SPLITS = ("train", "validation", "test")
MAX_ROWS = 100_000

_OTHER_NAMES = {"moving_labels": "labels", "patient_id": "patient", "fixed_image": "fixed", "moving_image": "moving"}
_OTHER_SPLITS = {"training": "train", "val": "validation", "valid": "validation", "testing": "test"}


@dataclass(frozen=True, eq=False, repr=False)
class Row:
    """Only its number may appear in a message: the rest can identify a patient."""

    number: int  # its line in the file, as a spreadsheet shows it
    id: str  # as typed, or the number where there is no such column
    patient: str  # in lower case; empty where the manifest does not say
    files: dict[str, Path]  # the columns among FILES that are filled
    split: str | None = None
    preset: str | None = None
    point_space: str | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        """For `register`, but for the preset."""
        return {**self.files, "point_space": self.point_space}

    def refusal(self, cause: object) -> InputError:
        return InputError(f"Row {self.number} of the manifest: {cause}")


def read_manifest(path: FilePath, needs: Sequence[str] = ()) -> list[Row]:
    """Every file that it names can be opened. `needs` are the columns that every row must fill."""
    header, lines = _table(read_text(path, "manifest"))
    if not lines:
        raise InputError("The manifest has no rows under its header; add one for each pair.")
    if len(lines) > MAX_ROWS:
        raise InputError(f"The manifest is over the limit of {MAX_ROWS:,} rows; split it.")
    rows = [_row(number, header, cells, Path(path).absolute().parent) for number, cells in lines]
    first: dict[str, int] = {}
    for row in rows:
        # Many file systems ignore letter case.
        if (other := first.setdefault(row.id.casefold(), row.number)) != row.number:
            raise row.refusal(f"Its id is that of row {other}; give each row its own.")
    check_columns(rows, needs)
    return rows


def check_columns(rows: Sequence[Row], needs: Sequence[str]) -> None:
    for column in needs:
        empty = [row for row in rows if not (row.files.get(column) if column in FILES else getattr(row, column))]
        if len(empty) == len(rows):
            raise InputError(f"The manifest has nothing in a column named {column}; add it, and fill it in every row.")
        if empty:
            raise empty[0].refusal(f"Its {column} is empty; fill it in, or remove the row.")


def _table(text: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header, and the lines under it."""
    for delimiter in ",;\t|":
        try:
            lines = table_cells(text, delimiter, comments=False)
        except csv.Error:
            raise InputError("The manifest is not a table; check its quotation marks.") from None
        for index, (_, cells) in enumerate(lines):
            names = [re.sub(r"[\s_-]+", "_", cell.lower().strip("-# ")) for cell in cells]
            header = [_OTHER_NAMES.get(name, name) for name in names]
            if "fixed" in header and len(header) > 1:
                _check_header(header)
                return header, [line for line in lines[index + 1 :] if line[1] != cells]
    raise InputError("The manifest has no header with a column named fixed; start it with id,patient,fixed,moving.")


def _check_header(header: list[str]) -> None:
    """A lab's own columns are ignored, but a misspelt one of ours would be lost in silence."""
    known = (*FILES, *WORDS)
    for name in header:
        if name in known and header.count(name) > 1:
            raise InputError(f"The manifest has two columns named {name}; remove one.")
        if name not in known and (near := get_close_matches(name, set(known) - set(header), 1, 0.8)):
            raise InputError(f"The manifest has a column {name}; name it {near[0]}, or something less like that.")


def _row(number: int, header: list[str], cells: list[str], folder: Path) -> Row:
    record = {name: cell for name, cell in zip(header, cells, strict=False) if cell}
    split, preset, space = (record.get(name, "").lower() or None for name in ("split", "preset", "point_space"))
    row = Row(
        number,
        record.get("id", "" if "id" in header else str(number)),
        " ".join(record.get("patient", "").casefold().split()),
        {name: folder / record[name].replace("\\", "/") for name in FILES if name in record},
        _OTHER_SPLITS.get(split or "", split),
        preset,
        space,
    )
    if any(cells[len(header) :]):
        raise row.refusal(f"It has more than {len(header)} values; quote any that holds a separator.")
    if not row.id.strip(".") or re.search(r"[\x00-\x1f/\\:]", row.id):
        raise row.refusal("Its id cannot name a folder; give one that is not empty and has no /, \\ or colon.")
    if row.split not in (None, *SPLITS):
        raise row.refusal(f"Its split is none of {', '.join(SPLITS)}; choose one.")
    if "fixed" not in row.files:
        raise row.refusal("Its fixed is empty; fill it in, or remove the row.")
    for name, path in row.files.items():
        try:
            readable(path, f"file under {name}")
        except ValueError as error:
            raise row.refusal(error) from None
    return row
