"""Point lists in CSV, .fcsv and .mrk.json files. A point that has not been placed is NaN."""

import csv
import json
import math
import re
from itertools import islice
from pathlib import Path
from typing import Any

from guidedmorph.errors import InputError
from guidedmorph.geometry.points import Points
from guidedmorph.io.files import FilePath, read_json, read_text, readable, suffix_among
from guidedmorph.io.point_tables import Row, named_lps, parse_csv, parse_fcsv, write_csv, write_fcsv

WRITTEN_SUFFIXES = (".mrk.json", ".fcsv", ".csv")
SUFFIXES = (".json", ".fcsv", ".csv", ".tsv", ".txt")
SPACES = ("ras", "lps")
MAX_POINTS = 100_000

_OTHER_LINES = 1000
# Slicer recognises a markups file by this identifier; nothing is fetched.
_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/"
    "Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.3.json#"
)


def read_points(path: FilePath, what: str, space: str | None = None) -> Points:
    """`space` is used only for a file that does not state its own: RAS against LPS is never guessed."""
    check_space(space)
    suffix = suffix_among(readable(path, what), SUFFIXES)
    if not suffix:
        raise InputError(f"The {what} is not a point list; give a .mrk.json, .fcsv or .csv file.")
    text = read_text(path, what)
    _check_length(text, suffix, what)
    if suffix == ".json":
        rows, stated = _parse_markups(read_json(path, what), what)
    else:
        try:
            rows, stated = (parse_fcsv if suffix == ".fcsv" else parse_csv)(text, what)
        except csv.Error:
            raise InputError(f"The {what} is not a table of points; check its quotation marks.") from None
    if not rows:
        raise InputError(f"The {what} holds no points; place some and save it again.")
    check_count(len(rows), what)
    if not (stated or space):
        raise InputError(
            f"The {what} does not say whether it is in RAS or LPS; "
            "name its columns r,a,s or l,p,s, or give the point space (--point-space)."
        )
    names, positions = zip(*rows, strict=True)
    build = Points.from_ras if (stated or space) == "ras" else Points.from_lps
    return build(positions, names if any(names) else ())


def check_count(count: int, what: str) -> None:
    if count > MAX_POINTS:
        raise InputError(f"The {what} is over the limit of {MAX_POINTS:,} points; split it or thin it out.")


def check_space(space: str | None) -> None:
    if space not in (None, *SPACES):
        raise InputError(f"The point space cannot be {space!r}; choose ras or lps.")


def write_points(path: Path, points: Points) -> None:
    """In LPS, and saying so. The suffix, one of `WRITTEN_SUFFIXES`, picks the format."""
    {".json": _write_markups, ".fcsv": write_fcsv, ".csv": write_csv}[path.suffix](path, points)


def _check_length(text: str, suffix: str, what: str) -> None:
    """Parsing millions of rows only to refuse them would take a minute. Titles and comments are allowed for."""
    rows = re.finditer(r'"position"' if suffix == ".json" else r"\d.*", text)
    check_count(sum(1 for _ in islice(rows, 2 * MAX_POINTS)) - _OTHER_LINES, what)


def _parse_markups(content: dict[str, Any], what: str) -> tuple[list[Row], str | None]:
    try:
        if len(content["markups"]) != 1:
            raise InputError(f"The {what} holds {len(content['markups'])} markups; save one point list in each file.")
        markup = content["markups"][0]
        space = markup.get("coordinateSystem", "LPS").lower()  # the schema's default
        units = markup.get("coordinateUnits", "mm")
        if space not in SPACES or (units if isinstance(units, str) else units[0]) != "mm":
            raise InputError(f"The {what} is not in RAS or LPS millimetres; save it in one of those.")
        return [_control_point(point) for point in markup.get("controlPoints", [])], space
    except InputError:
        raise
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
        raise InputError(f"The {what} is not a valid markups file; save it again from Slicer.") from None


def _control_point(point: dict[str, Any]) -> Row:
    placed = point.get("positionStatus", "defined").strip().lower() == "defined"
    x, y, z = map(float, point["position"]) if placed else [math.nan] * 3
    if placed and not (isinstance(point["position"], list) and math.isfinite(x + y + z)):
        raise ValueError
    return str(point.get("label") or ""), [x, y, z]


def _write_markups(path: Path, points: Points) -> None:
    control_points = [
        {"id": str(number), "label": name} | ({"position": lps} if lps else {"positionStatus": "undefined"})
        for number, (name, lps) in enumerate(named_lps(points), 1)
    ]
    markup = {"type": "Fiducial", "coordinateSystem": "LPS", "coordinateUnits": "mm", "controlPoints": control_points}
    path.write_text(json.dumps({"@schema": _SCHEMA, "markups": [markup]}, indent=2) + "\n", "utf-8")
