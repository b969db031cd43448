"""Lesions, enhancement curves and targets as lines of text. They go by number, since a name may identify a patient."""

from collections.abc import Sequence
from typing import Any

from guidedmorph.layout import aligned, cell

type Row = dict[str, Any]

_MEASURES = (
    ("diameter_mm", "Longest diameter, mm", 1),
    ("volume_mm3", "Volume, mm3", 0),
    ("enhancement_percent", "Enhancement over {}, %", 0),
)


def lesion_lines(rows: Sequence[Row]) -> list[str]:
    lines = []
    for row in rows:
        table = [[f"Lesion {row['number']}", "Prior (moving)", "Current (fixed)", "Change", ""]]
        for key, title, digits in _MEASURES:
            found = row[key]
            percent = found.get("change_percent")
            table.append(
                [
                    "  " + title.format(row["enhancement_against"]),
                    *(cell(found[visit], digits) for visit in ("prior", "current")),
                    cell(found["change"], digits, "+"),
                    "" if percent is None else f"({percent:+.0f}%)",
                ]
            )
        for key, title in (
            ("lesion", "  Resized by the warp, %"),
            ("against_surroundings", "    against its surroundings"),
        ):
            warps = (row["warp_volume_change_percent"][visit] or {} for visit in ("prior", "current"))
            table.append([title, *(cell(warp.get(key), 1, "+") for warp in warps), "", ""])
        lines += aligned(table) + [f"  {note}" for note in row["notes"]]
    return lines


def curve_lines(report: Row) -> list[str]:
    """From a series' report."""
    lines = []
    for row in report["curves"]:
        table = [[f"Lesion {row['lesion']}, phase", *map(str, range(len(report["phases"])))]]
        for title, figures, digits in (
            ("Time, s", report["times_s"], 0),
            ("Enhancement before correction, %", row["before"]["enhancement_percent"], 0),
            ("Enhancement after correction, %", row["after"] and row["after"]["enhancement_percent"], 0),
            ("Resized by the warp, %", row["volume_change_percent"], 1),
        ):
            if figures:
                table.append([f"  {title}", *(cell(figure, digits) for figure in figures)])
        lines += aligned(table)
    return lines


def fusion_lines(report: Row) -> list[str]:
    """From a prostate result's report."""
    from guidedmorph.geometry.space import swap_ras_lps  # NumPy must not load before its threads are limited

    scans = {"fixed": "Ultrasound", "moving": "MRI"}
    lines = [f"{scans[side]}'s outline: {note}" for side, notes in report["outline_notes"].items() for note in notes]
    lines += [f"The earlier result's {kept} were kept." for kept in report["kept_from_earlier"]]
    if report["gland_agreement"]:
        fits = {name: report["gland_agreement"][name] for name in ("none", "rigid", "deformable")}
        lines += aligned(
            [
                ["Outlines (agreement, not accuracy)", *fits],
                ["  Dice", *(cell(fit["dice"], 2) for fit in fits.values())],
                ["  HD95, mm", *(cell(fit["hd95_mm"], 1) for fit in fits.values())],
            ]
        )
    if report["verdict"] == "failed":
        return lines
    ultrasound = "corrected ultrasound" if report["fixed_correction"] else "ultrasound"
    for key, place, title in (("targets", "fixed_ras", ultrasound), ("cores", "moving_ras", "MRI")):
        table = [[f"{key.capitalize()} in the {title}, mm", *"LPS", "Margin", "Round trip", "Volume, %"]]
        for row in report[key]:
            lps = swap_ras_lps(row[place]) if row[place] else [None] * 3
            cells = [*(cell(value, 1) for value in lps), cell(row["margin_mm"], 1), cell(row["round_trip_mm"], 2)]
            table.append([f"  {row['number']} {row['kind']}", *cells, cell(row["volume_change_percent"], 0, "+")])
        flags = ["", *(", ".join(row["flags"]) for row in report[key])]
        if report[key]:
            lines += [f"{line}  {flag}".rstrip() for line, flag in zip(aligned(table), flags, strict=True)]
    return [*lines, "Look at the result, then record your decision with guidedmorph accept or guidedmorph reject."]
