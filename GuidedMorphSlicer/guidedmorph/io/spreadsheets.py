"""Tables that people open in a spreadsheet."""

import csv
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from guidedmorph.io.point_tables import as_spreadsheet_text

_VISITS = {"prior": "prior_moving", "current": "current_fixed"}
_LESION_COLUMNS: dict[str, tuple[str, ...]] = {
    **{key: (key,) for key in ("number", "name", "outlined_in", "paired_by")},
    **{
        f"{measure}_{_VISITS.get(part, part)}": (measure, part)
        for measure in ("diameter_mm", "volume_mm3")
        for part in (*_VISITS, "change", "change_percent")
    },
    **{
        f"enhancement_percent_{_VISITS.get(part, part)}": ("enhancement_percent", part) for part in (*_VISITS, "change")
    },
    "enhancement_against": ("enhancement_against",),
    **{
        f"warp_volume_change_percent_{visit}_{part}": ("warp_volume_change_percent", visit, part)
        for visit in _VISITS
        for part in ("lesion", "against_surroundings")
    },
    **{key: (key,) for key in ("prior_value", "current_value", "centres_apart_mm", "notes")},
}


def write_lesion_table(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    """The report's `lesions`."""
    table = [{column: _found(row, keys) for column, keys in _LESION_COLUMNS.items()} for row in rows]
    write_table(path, table, tuple(_LESION_COLUMNS), separator=" ")


def write_table(
    path: Path, rows: Sequence[dict[str, Any]], header: Sequence[str] = (), separator: str = "; ", digits: int = 2
) -> None:
    """Excel needs the byte order mark to read UTF-8; quotes keep a ; inside its cell. `separator` joins a list."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(header or rows[0])
        writer.writerows([_cell(value, separator, digits) for value in row.values()] for row in rows)


def _found(row: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return reduce(lambda inner, key: inner and inner[key], keys, row)


def _cell(value: Any, separator: str, digits: int) -> object:
    if isinstance(value, list):
        value = separator.join(value)
    if isinstance(value, float):
        return round(value, digits) + 0.0
    return as_spreadsheet_text(value) if isinstance(value, str) else value
