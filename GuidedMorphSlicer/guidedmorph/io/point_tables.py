"""Points as a CSV table, or as Slicer's .fcsv, which is one with its column names in a comment."""

import csv
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from guidedmorph.errors import InputError
from guidedmorph.geometry.points import Points

type Row = tuple[str, list[float]]
"""A point's name and its coordinates, which are NaN if it has not been placed."""

_AXES = {("r", "a", "s"): "ras", ("l", "p", "s"): "lps", ("x", "y", "z"): None}
_NAME_COLUMNS = ("label", "name", "id", "point", "landmark")
_SPACES = {"ras": "ras", "0": "ras", "lps": "lps", "1": "lps"}
_FCSV_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_FCSV_STATUS_COLUMN = 14  # Slicer writes it without naming it; 2 means placed
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average) ?:?", re.IGNORECASE)
_FORMULA_START = ("=", "+", "-", "@", "\t", "\r")


def parse_fcsv(text: str, what: str) -> tuple[list[Row], str | None]:
    """The rows and their space, with Slicer's own defaults for what the comments leave out."""
    comments = _comments(text)
    versioned = "markups fiducial file version" in comments
    default_columns = _FCSV_COLUMNS if versioned else "label,x,y,z"
    header = [column.strip().lower() for column in comments.get("columns", default_columns).split(",")]
    is_slicer3 = header[0] == "label" and not versioned
    space = _stated_space(comments, what) or ("lps" if versioned else "ras" if is_slicer3 and comments else None)
    if not {"x", "y", "z"} <= set(header):
        raise InputError(f"The {what} names no columns x, y and z; save it again from Slicer.")
    rows, lines = [], table_cells(text, ",")
    if len(lines) > 1 and not text.endswith("\n") and len(lines[-1][1]) < min(len(lines[-2][1]), len(header)):
        raise InputError(f"The {what} breaks off in line {lines[-1][0]}; save or copy it again.")
    for number, cells in lines:
        placed = cells[_FCSV_STATUS_COLUMN : _FCSV_STATUS_COLUMN + 1] in ([], [""], ["2"])
        rows.append(_row(cells, header, "xyz", placed, f"Line {number} of the {what}"))
    return rows, space


def parse_csv(text: str, what: str) -> tuple[list[Row], str | None]:
    """The rows, and their space if the file states it."""
    stated = _stated_space(_comments(text), what)
    for delimiter in ",;\t| ":
        lines = table_cells(text, delimiter)
        for index, (_, cells) in enumerate(lines):
            header = [re.sub(r"[\s_]*[(\[]?mm[)\]]?$", "", cell.lower()) for cell in cells]
            if axes := next((axes for axes in _AXES if set(axes) <= set(header)), None):
                if sum(header.count(axis) for axis in "rlapsxyz") > 3:
                    raise InputError(f"The {what} has more than three coordinate columns; keep one set in each file.")
                return _rows_under(header, axes, lines[index + 1 :], what), _AXES[axes] or stated
    for delimiter in ";\t, ":
        lines = table_cells(text, delimiter)
        if lines and len(lines[0][1]) == 3 and not any(math.isnan(_number(cell)) for cell in lines[0][1]):
            return _rows_under(["x", "y", "z"], "xyz", lines, what), stated
    raise InputError(f"The {what} has no header that names its coordinates; start it with label,l,p,s or label,r,a,s.")


def as_spreadsheet_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the text as a formula."""
    return "'" + text if _is_formula(text) else text


def write_csv(path: Path, points: Points) -> None:
    """As Slicer exports a control point table."""
    rows: list[Sequence[object]] = [("label", "l", "p", "s", "defined")]
    for name, lps in named_lps(points):
        rows.append((as_spreadsheet_text(name), *(lps or ("", "", "")), int(bool(lps))))
    _write(path, "", rows, csv.QUOTE_NONNUMERIC)


def write_fcsv(path: Path, points: Points) -> None:
    comments = f"# Markups fiducial file version = 5.0\n# CoordinateSystem = LPS\n# columns = {_FCSV_COLUMNS}\n"
    rows = (
        (number, *(lps or (0, 0, 0)), 0, 0, 0, 1, 1, 1, 0, " ".join(name.splitlines()), "", "", 2 if lps else 0, 0)
        for number, (name, lps) in enumerate(named_lps(points), 1)
    )
    _write(path, comments, rows, csv.QUOTE_MINIMAL)


def named_lps(points: Points) -> list[tuple[str, list[float] | None]]:
    """Each point's name, and its position or None."""
    names = points.names or [""] * len(points.ras)
    positions = (lps if all(map(math.isfinite, lps)) else None for lps in points.lps.round(6).tolist())
    return list(zip(names, positions, strict=True))


def _is_formula(text: str) -> bool:
    return text.startswith(_FORMULA_START) or text.lstrip().startswith(_FORMULA_START)


def _write(path: Path, comments: str, rows: Iterable[Sequence[object]], quoting: Any) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(comments)
        csv.writer(file, lineterminator="\n", quoting=quoting).writerows(rows)


def _comments(text: str) -> dict[str, str]:
    pairs = re.findall(r"^[ \t]*#([^=\n]*)=(.*)$", text, re.MULTILINE)
    return {key.strip().lower(): value.strip(" \t,;") for key, value in pairs}


def _stated_space(comments: dict[str, str], what: str) -> str | None:
    stated = comments.get("coordinatesystem", "").lower()
    if stated and stated not in _SPACES:
        raise InputError(f"The {what} is in neither RAS nor LPS coordinates; save it in one of those, in millimetres.")
    return _SPACES.get(stated)


def table_cells(text: str, delimiter: str, *, comments: bool = True) -> list[tuple[int, list[str]]]:
    """Each line's number and cells, without comments and empty rows. "#1" is a point's name, not a comment."""
    lines = (
        "\n" if comments and re.match(r"\s*#(?![\d,;\t])", line) else line.strip(" \n") + "\n"
        for line in text.split("\n")
    )
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [(number, cells) for number, cells in rows if any(cells)]


def _rows_under(header: list[str], axes: Sequence[str], lines: list[tuple[int, list[str]]], what: str) -> list[Row]:
    rows = []
    for number, cells in lines:
        place = f"Line {number} of the {what}"
        if any(cells[len(header) :]):
            raise InputError(f"{place} has more than {len(header)} values; quote any that holds a separator.")
        record = dict(zip(header, cells, strict=False))
        if all(record.get(axis, "").strip("()[]").lower() == "mm" for axis in axes):
            continue
        placed = record.get("defined", "").lower() not in ("0", "false")
        name, position = _row(cells, header, axes, placed, place)
        rows.append((name.removeprefix("'") if _is_formula(name[1:]) else name, position))
    if len(rows) > 1 and _SUMMARY.fullmatch(lines[-1][1][0]):
        raise InputError(f"Line {lines[-1][0]} of the {what} looks like a summary, not a point; remove or rename it.")
    return rows


def _row(cells: list[str], header: list[str], axes: Sequence[str], placed: bool, place: str) -> Row:
    record = dict(zip(header, cells, strict=False))
    position = [_number(record.get(axis, "")) if placed else math.nan for axis in axes]
    if placed and not all(map(math.isfinite, position)):
        raise InputError(f"{place} lacks a number for {', '.join(axes[:2])} or {axes[2]}; correct or remove that line.")
    return next((record[column] for column in _NAME_COLUMNS if column in record), ""), position


def _number(cell: str) -> float:
    """No coordinate in a patient needs a thousands separator, so a comma can only be a decimal one."""
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan
