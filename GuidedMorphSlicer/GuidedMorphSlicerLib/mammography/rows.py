"""Candidates and accepted pairs as text, and as a table node's columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import vtk

from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.tables import Columns

type Row = Mapping[str, Any]

_PLANES = {
    "detector": _("at the detector"),
    "calibrated": _("as the file calibrates them"),
    "unstated": _("in a plane that is not stated"),
}
CANDIDATE_TITLES = (_("Rank"), _("Score"), _("From nipple"), _("Location"))
PAIR_TITLES = (_("Pair"), _("Score"), _("Nipple: CC, MLO"), _("Location"))


def score(share: float) -> str:
    """No estimate is certain, so none is rounded to look it."""
    return "<1%" if share < 0.01 else ">99%" if share > 0.99 else f"{share:.0%}"


def distance(found: Row) -> str:
    return f"{found['px']:.0f} px" if found["mm"] is None else f"{found['mm']:.0f} mm"


def scale(found: Row) -> str:
    """What a distance's unit means."""
    if found["mm"] is None:
        return _("no spacing is known, so distances are in pixels")
    return _("millimetres are {plane}").format(plane=_PLANES[found["plane"]])


def place(location: Row | None) -> str:
    if not location:
        return ""
    hour = [_("{hour} o'clock").format(hour=location["clock"])] if location["clock"] else []
    return ", ".join([location["quadrant"], *hour, location["depth"]])


def candidate_cells(rank: int, found: Row) -> list[str]:
    """Of a click's candidate, or of a likely pair."""
    ends = [found["cc"], found["mlo"]] if "cc" in found else [found]
    distances = ", ".join(distance(end["nipple_distance"]) for end in ends)
    return [str(rank), score(found["score"]), distances, place(found["location"])]


def pair_cells(pair: Row) -> list[str]:
    first = [pair["name"], _("own") if pair["score"] is None else score(pair["score"])]
    if "location" not in pair:
        return [*first, "", _("outside the outline")]
    return [
        *first,
        ", ".join(distance(pair[f"{kind}_nipple_distance"]) for kind in ("cc", "mlo")),
        place(pair["location"]),
    ]


def columns(pairs: Sequence[Row]) -> Columns:
    """All as text, so that what is not known is empty and not zero."""
    paths: dict[str, tuple[str | int, ...]] = {"Pair": ("name",), "Score": ("score",)}
    paths |= {name.capitalize(): ("location", name) for name in ("side", "quadrant", "clock", "depth")}
    for kind in ("cc", "mlo"):
        view, measured = kind.upper(), f"{kind}_nipple_distance"
        paths |= {f"{view} column": (f"{kind}_xy", 0), f"{view} row": (f"{kind}_xy", 1)}
        paths |= {f"{view} from nipple ({unit})": (measured, unit) for unit in ("px", "mm")}
        paths[f"{view} plane of mm"] = (measured, "plane")
    return {title: (vtk.vtkStringArray, [_text(pair, *path) for pair in pairs]) for title, path in paths.items()}


def _text(pair: Row, name: Any, *keys: Any) -> str:
    value = pair.get(name)
    value = value[keys[0]] if value and keys else value
    return "" if value is None else str(value)
