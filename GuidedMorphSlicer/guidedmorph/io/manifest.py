"""A table of pairs: one row for each, with its patient and its files."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from guidedmorph.errors import InputError
from guidedmorph.io.files import FilePath, read_text, readable, split_choice
from guidedmorph.io.point_tables import table_cells

SCANS = ("fixed", "moving")
FILES = (
    *SCANS,
    *(f"{side}_{kind}" for kind in ("mask", "guidance", "exclusion", "lesions", "points") for side in SCANS),
    "labels",
    "fixed_labels",
)
WORDS = ("id", "patient", "split", "preset", "point_space")
# Only a batch knows these. To training they are a lab's own columns, such as the scanner's model.
BATCH_FILES = (
    *(f"{side}_{kind}" for kind in ("baseline", "drive_points") for side in SCANS),
    *("initial", "previous", "targets", "cores", "settings", "model"),
)
BATCH_WORDS = (
    *("stop_after", "device", "refine", "outputs"),
    *("fixed_segments", "moving_segments", "fixed_spacing", "fixed_orientation"),
)
LISTS = ("labels", "fixed_labels", "targets", "model", "fixed_segments", "moving_segments")  # continued as labels_2
SPLITS = ("train", "validation", "test")
MAX_ROWS = 100_000

_OTHER_NAMES = {"moving_labels": "labels", "patient_id": "patient", "fixed_image": "fixed", "moving_image": "moving"}
_OTHER_SPLITS = {"training": "train", "val": "validation", "valid": "validation", "testing": "test"}
_FILE_NAME = re.compile(r"\.(nrrd|nhdr|nii|gz|mha|mhd|dcm|stl|csv|fcsv|json)$", re.IGNORECASE)
_TRUTHS = dict.fromkeys(("true", "yes", "1"), True) | dict.fromkeys(("false", "no", "0"), False)


@dataclass(frozen=True, eq=False, repr=False)
class Row:
    """Only its number may appear in a message: the rest can identify a patient."""

    number: int  # its line in the file, as a spreadsheet shows it
    id: str  # as typed, or the number where there is no such column
    patient: str  # in lower case; empty where the manifest does not say
    files: dict[str, Path]  # the columns of files that are filled
    split: str | None = None
    preset: str | None = None
    point_space: str | None = None
    words: dict[str, str] = field(default_factory=dict)  # those among BATCH_WORDS
    fault: str | None = None  # why a batch cannot run it

    @property
    def arguments(self) -> dict[str, Any]:
        """For `register`, but for the preset."""
        found: dict[str, Any] = {**self.files, **self.words, "point_space": self.point_space}
        for name in LISTS:
            more = {int(column.rpartition("_")[2]): column for column in found if _list_of(column) == name}
            if more and (name not in found or sorted(more) != list(range(2, len(more) + 2))):
                raise InputError(f"Its {name} leave a gap; fill {name} first, then {name}_2 and so on.")
            if more:
                found[name] = [found[name], *(found.pop(more[number]) for number in sorted(more))]
        if driving := [found.pop(name) for side in SCANS if (name := f"{side}_drive_points") in found]:
            found["drive_points"] = driving
        for name in found.keys() & {"stop_after", "device", "refine"}:
            found[name] = found[name].lower()
        if "refine" in found:
            found["refine"] = _TRUTHS.get(found["refine"], found["refine"])
        if "fixed_spacing" in found:
            found["fixed_spacing"] = _millimetres(found["fixed_spacing"])
        return found

    def refusal(self, cause: object) -> InputError:
        return InputError(f"Row {self.number} of the manifest: {cause}")


def read_manifest(path: FilePath, needs: Sequence[str] = ()) -> list[Row]:
    """Every file that it names can be opened. `needs` are the columns that every row must fill."""
    rows = _rows(path, FILES, ())
    for row in rows:
        try:
            if row.fault:
                raise InputError(row.fault)
            if row.split not in (None, *SPLITS):
                raise InputError(f"Its split is none of {', '.join(SPLITS)}; choose one.")
            for name, source in row.files.items():
                if not (place := split_choice(source)[0]).is_dir():
                    readable(place, f"file under {name}")
        except ValueError as error:
            raise row.refusal(error) from None
    check_columns(rows, needs)
    return rows


def read_batch_manifest(path: FilePath) -> list[Row]:
    """With every option of `register`. What is wrong with one row is its `fault`, and no file is opened."""
    rows = _rows(path, (*FILES, *BATCH_FILES), BATCH_WORDS)
    if not any("moving" in row.files for row in rows):
        check_columns(rows, ["moving"])
    unpaired = "Its moving is empty; fill it in, or remove the row."
    return [row if row.fault or "moving" in row.files else replace(row, fault=unpaired) for row in rows]


def folded(name: str) -> str:
    """Names that give the same here are one name to Windows or to macOS."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).upper().casefold())


def check_columns(rows: Sequence[Row], needs: Sequence[str]) -> None:
    for column in needs:
        empty = [row for row in rows if not (row.files.get(column) if column in FILES else getattr(row, column))]
        if len(empty) == len(rows):
            raise InputError(f"The manifest has nothing in a column named {column}; add it, and fill it in every row.")
        if empty:
            raise empty[0].refusal(f"Its {column} is empty; fill it in, or remove the row.")


def _rows(path: FilePath, files: Sequence[str], words: Sequence[str]) -> list[Row]:
    header, lines = _table(read_text(path, "manifest"))
    if words:
        files = [*files, *(name for name in header if _list_of(name) in files)]
        words = [*words, *(name for name in header if _list_of(name) in words)]
        _check_unused_files(header, lines, files, words)
    _check_header(header, {*files, *words, *WORDS})
    if not lines:
        raise InputError("The manifest has no rows under its header; add one for each pair.")
    if len(lines) > MAX_ROWS:
        raise InputError(f"The manifest is over the limit of {MAX_ROWS:,} rows; split it.")
    rows = [_row(number, header, cells, Path(path).absolute().parent, files, words) for number, cells in lines]
    first: dict[str, int] = {}
    for row in rows:
        if row.id and (other := first.setdefault(folded(row.id), row.number)) != row.number:
            raise row.refusal(f"Its id is that of row {other}; give each row its own.")
    return rows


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
                return header, [line for line in lines[index + 1 :] if line[1] != cells]
    raise InputError("The manifest has no header with a column named fixed; start it with id,patient,fixed,moving.")


def _check_header(header: list[str], known: set[str]) -> None:
    """A lab's own columns are ignored, but a misspelt one of ours would be lost in silence."""
    for name in header:
        if name in known and header.count(name) > 1:
            raise InputError(f"The manifest has two columns named {name}; remove one.")
        if name not in known and name.rstrip("0123456789_") in known.intersection(LISTS) and "model" in known:
            raise InputError(f"The manifest has a column {name}; name a list's columns as in labels, labels_2.")
        if name not in known and (near := get_close_matches(name, known - set(header), 1, 0.8)):
            raise InputError(f"The manifest has a column {name}; name it {near[0]}, or something less like that.")


def _check_unused_files(
    header: list[str], lines: list[tuple[int, list[str]]], files: Sequence[str], words: Sequence[str]
) -> None:
    """Files under a name such as moving_seg were meant to be used. A mere typo is left to `_check_header`."""
    for index, name in enumerate(header):
        is_unused = name.startswith(("fixed_", "moving_")) and not (
            name in words or get_close_matches(name, files, 1, 0.9)
        )
        if is_unused and any(_FILE_NAME.search(cell) for _, cells in lines for cell in cells[index : index + 1]):
            raise InputError(
                f"The manifest's column {name} holds files that a batch would not use; name it after an option, such "
                "as labels, fixed_mask or fixed_points, or take fixed and moving out of its name."
            )


def _row(
    number: int, header: list[str], cells: list[str], folder: Path, files: Sequence[str], words: Sequence[str]
) -> Row:
    record = {name: cell for name, cell in zip(header, cells, strict=False) if cell}
    split, preset, space = (record.get(name, "").lower() or None for name in ("split", "preset", "point_space"))
    name, fault = record.get("id", "" if "id" in header else str(number)), None
    if any(cells[len(header) :]):
        fault = f"It has more than {len(header)} values; quote any that holds a separator."
    elif not name.strip(".") or re.search(r"[\x00-\x1f/\\:]", name):
        fault = "Its id cannot name a folder; give one that is not empty and has no /, \\ or colon."
    elif "fixed" not in record:
        fault = "Its fixed is empty; fill it in, or remove the row."
    elif any("\0" in record.get(column, "") for column in files):
        fault = "One of its paths holds a null character; type it again."
    return Row(
        number,
        name,
        " ".join(record.get("patient", "").casefold().split()),
        {column: folder / record[column].replace("\\", "/") for column in files if column in record},
        _OTHER_SPLITS.get(split or "", split),
        preset,
        space,
        {column: record[column] for column in words if column in record},
        fault,
    )


def _list_of(column: str) -> str | None:
    """The list that a column such as labels_2 continues."""
    name, _, number = column.rpartition("_")
    return name if name in LISTS and re.fullmatch(r"[2-9]|[1-9][0-9]{1,2}", number) else None


def _millimetres(cell: str) -> list[float]:
    """One number or three. A comma between two digits is a decimal one, unless the cell has decimal points."""
    text = cell.lower().removesuffix("mm").replace(", ", " ").replace(",", " " if "." in cell else ".")
    try:
        return [float(word) for word in re.split(r"[\s;x\N{MULTIPLICATION SIGN}]+", text.strip())]
    except ValueError:
        raise InputError(
            "Its fixed_spacing is not understood; give one number, or three with spaces between."
        ) from None
