"""The report's lesion rows as a radiologist reads them: one line for each measure, prior against current."""

from collections.abc import Sequence
from typing import Any

from GuidedMorphSlicerLib import tables
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.vtk_bridge import Node

type Lesion = dict[str, Any]

TITLES = (_("Measure"), _("Prior"), _("Current"), _("Change"))
_ENHANCEMENT = {"baseline": _("Enhancement (%)"), "surroundings": _("Against surroundings (%)")}
_ALONE = {"prior": _("Outlined in the prior scan only."), "current": _("Outlined in the current scan only.")}


def name(lesion: Lesion) -> str:
    return str(lesion["name"] or _("Lesion {number}").format(number=lesion["number"]))


def lines(lesion: Lesion) -> list[list[str]]:
    """Under `TITLES`. A cell without a figure is empty."""
    warps = [(lesion["warp_volume_change_percent"][visit] or {}).get("lesion") for visit in ("prior", "current")]
    return [
        [_("Longest diameter (mm)"), *_compared(lesion["diameter_mm"], "{:.1f}")],
        [_("Volume (mm³)"), *_compared(lesion["volume_mm3"], "{:.0f}")],
        [_ENHANCEMENT[lesion["enhancement_against"]], *_compared(lesion["enhancement_percent"], "{:z.0f}")],
        [_("Resized by the warp (%)"), *(_number(warp, "{:+z.1f}") for warp in warps), ""],
    ]


def notes(lesion: Lesion) -> str:
    return " ".join(filter(None, [_ALONE.get(lesion["outlined_in"]), *lesion["notes"]]))


def table_node(found: Sequence[Lesion]) -> Node:
    rows = [
        [name(lesion), *line, "" if index else notes(lesion)]
        for lesion in found
        for index, line in enumerate(lines(lesion))
    ]
    return tables.table_node(tables.as_text((_("Lesion"), *TITLES, _("Note")), rows))


def _compared(figures: dict[str, float | None], form: str) -> list[str]:
    if "change_percent" in figures:
        change = _number(figures["change_percent"], "{:+z.0f}%")
    else:
        change = _number(figures["change"], _("{:+z.0f} points"))
    return [_number(figures["prior"], form), _number(figures["current"], form), change]


def _number(value: float | None, form: str) -> str:
    return "" if value is None else form.format(value)
