"""The report's targets, cores and agreement as a urologist reads them."""

from collections.abc import Sequence
from typing import Any

from GuidedMorphSlicerLib import tables
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.vtk_bridge import Node

type Row = dict[str, Any]

TARGET_TITLES = (_("Target"), _("R, A, S (mm)"), _("Margin"), _("Volume"), _("Flags"))
CORE_TITLES = (_("Core"), _("R, A, S in the MRI (mm)"), _("Margin"), _("Flags"))


def target_cells(row: Row) -> list[str]:
    change = row["volume_change_percent"]
    volume = "" if change is None else f"{change:+z.0f}%"
    return [row["name"], _position(row["fixed_ras"]), _margin(row), volume, ", ".join(row["flags"])]


def core_cells(row: Row) -> list[str]:
    return [row["name"], _position(row["moving_ras"]), _margin(row), ", ".join(row["flags"])]


def table_node(targets: Sequence[Row]) -> Node:
    return tables.table_node(tables.as_text(TARGET_TITLES, list(map(target_cells, targets))))


def checks(report: dict[str, Any]) -> list[str]:
    """Sentences on the landmark error, on how the outlines agree, and on what was done to them."""
    sentences = [_("No landmarks were given, so the accuracy of this result has not been measured.")]
    if (tre := report.get("tre_mm")) and tre["used"] and tre["after"]["mean"] is not None:
        text = _(
            "Landmark error (TRE) over {count} pairs: mean {mean:.1f} mm (rigid {rigid:.1f}), worst {worst:.1f}. "
            "By axis: left-right {r:.1f}, front-back {a:.1f}, head-foot {s:.1f} mm."
        )
        axes = {axis: figures["mean"] for axis, figures in tre["after_by_axis"].items()}
        sentences = [text.format(count=tre["used"], rigid=report["rigid_tre_mm"]["mean"], **tre["after"], **axes)]
    rigid, final = ((report["gland_agreement"] or {}).get(stage) for stage in ("rigid", "deformable"))
    if rigid and final and None not in (*rigid.values(), *final.values()):
        text = _(
            "Agreement of the outlines, not accuracy, since they drove the fit: "
            "Dice {dice:.2f} (rigid {rigid_dice:.2f}), HD95 {hd95_mm:.1f} mm (rigid {rigid_mm:.1f})."
        )
        sentences.append(text.format(rigid_dice=rigid["dice"], rigid_mm=rigid["hd95_mm"], **final))
    for side, name in (("moving", _("MRI outline")), ("fixed", _("Ultrasound outline"))):
        sentences += [f"{name}: {note}" for note in report["outline_notes"].get(side, ())]
    return sentences


def _position(ras: Sequence[float] | None) -> str:
    return ", ".join(f"{value:z.1f}" for value in ras) if ras else ""


def _margin(row: Row) -> str:
    return "" if row["margin_mm"] is None else _("{margin:.1f} mm").format(margin=row["margin_mm"])
