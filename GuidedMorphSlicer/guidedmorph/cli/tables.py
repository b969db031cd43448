"""Lesion tables and enhancement curves as lines of text. Lesions go by number, since a name may identify a patient."""

from collections.abc import Sequence
from typing import Any

Row = dict[str, Any]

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
                    *(_cell(found[visit], digits) for visit in ("prior", "current")),
                    _cell(found["change"], digits, "+"),
                    "" if percent is None else f"({percent:+.0f}%)",
                ]
            )
        for key, title in (
            ("lesion", "  Resized by the warp, %"),
            ("against_surroundings", "    against its surroundings"),
        ):
            warps = (row["warp_volume_change_percent"][visit] or {} for visit in ("prior", "current"))
            table.append([title, *(_cell(warp.get(key), 1, "+") for warp in warps), "", ""])
        lines += _aligned(table) + [f"  {note}" for note in row["notes"]]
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
                table.append([f"  {title}", *(_cell(figure, digits) for figure in figures)])
        lines += _aligned(table)
    return lines


def _cell(figure: float | None, digits: int, sign: str = "") -> str:
    return "-" if figure is None else f"{figure:{sign}z.{digits}f}"


def _aligned(table: list[list[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return [
        "  ".join(
            [title.ljust(first), *(cell.rjust(width) for cell, width in zip(cells, widths, strict=True))]
        ).rstrip()
        for title, *cells in table
    ]
