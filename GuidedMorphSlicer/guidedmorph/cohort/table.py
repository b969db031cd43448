"""results.csv and the cohort page."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from guidedmorph.cohort import store
from guidedmorph.cohort.records import THUMBNAIL, Record
from guidedmorph.cohort.types import TableRow
from guidedmorph.io import folder
from guidedmorph.io.manifest import Row
from guidedmorph.io.spreadsheets import write_table

MOST_PICTURED = 200

type Report = dict[str, Any]
type Figure = Callable[[Report], Any]


def _at(*keys: str) -> Figure:
    def found(value: Any) -> Any:
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    return found


def _over(rows: str, combine: Callable[[list[float]], float], *keys: str) -> Figure:
    def found(report: Report) -> float | None:
        values = [value for value in map(_at(*keys), report.get(rows) or ()) if value is not None]
        return combine(values) if values else None

    return found


def _largest(values: Iterable[float]) -> float:
    return max(values, key=abs)


def _count(rows: str) -> Figure:
    return lambda report: len(report[rows]) if rows in report else None


_FIGURES: dict[str, Figure] = {
    "preset": _at("settings", "preset"),
    "tre_before_mm": _at("tre_mm", "before", "mean"),
    "tre_after_mm": _at("tre_mm", "after", "mean"),
    "tre_worst_mm": _at("tre_mm", "after", "worst"),
    "dice_before": _over("labels", fmean, "before", "dice"),
    "dice_after": _over("labels", fmean, "after", "dice"),
    "hd95_before_mm": _over("labels", fmean, "before", "hd95_mm"),
    "hd95_after_mm": _over("labels", fmean, "after", "hd95_mm"),
    **{name: _at("match", name) for name in ("overlap", "correlation_before", "correlation_after")},
    "folded_share": _at("jacobian", "folded_share"),
    "jacobian_min": _at("jacobian", "min"),
    "jacobian_max": _at("jacobian", "max"),
    "inverse_error_mean_mm": _at("inverse_error_mm", "mean"),
    "inverse_error_worst_mm": _at("inverse_error_mm", "worst"),
    "drive_points_after_mm": _at("drive_points_mm", "after", "mean"),
    "lesions": _count("lesions"),
    "lesion_volume_change_percent": _over("lesions", _largest, "volume_mm3", "change_percent"),
    **{
        f"warp_volume_change_percent_{visit}": _over("lesions", _largest, "warp_volume_change_percent", visit, "lesion")
        for visit in ("prior", "current")
    },
    "tre_rigid_mm": _at("rigid_tre_mm", "mean"),
    "gland_dice": _at("gland_agreement", "deformable", "dice"),
    "gland_hd95_mm": _at("gland_agreement", "deformable", "hd95_mm"),
    "targets": _count("targets"),
    "target_margin_worst_mm": _over("targets", max, "margin_mm"),
    "decision": _at("decision"),
}
COLUMNS = ("id", "status", "verdict", "error", "reasons", "seconds", "peak_memory_mb", *_FIGURES, "row", "folder")

# On the page: each figure's heading and digits. One that no row has is left out.
_SHOWN = {
    "tre_before_mm": ("TRE before, mm", 2),
    "tre_after_mm": ("TRE after, mm", 2),
    "dice_after": ("Dice", 2),
    "hd95_after_mm": ("HD95, mm", 1),
    "correlation_after": ("Correlation", 2),
    "gland_dice": ("Gland Dice", 2),
    "jacobian_min": ("Least Jacobian", 2),
    "inverse_error_mean_mm": ("Inverse error, mm", 2),
    "lesion_volume_change_percent": ("Lesion change, %", 0),
    "seconds": ("Seconds", 1),
}
_WORST_FIRST = ("error", "failed", "review", "good", "pending")


def pending_row(row: Row) -> TableRow:
    return dict.fromkeys(COLUMNS) | {"id": row.id, "status": "pending", "row": row.number}


def result_cells(place: Path, record: Record, report: Report) -> TableRow:
    return {
        "status": "failed" if report["verdict"] == "failed" else "done",
        "verdict": report["verdict"],
        "reasons": " ".join(report["reasons"]) or None,
        "seconds": round(record.seconds, 2),
        "peak_memory_mb": round(record.peak_memory_mb),
        **{column: figure(report) for column, figure in _FIGURES.items()},
        "folder": place.name,
    }


def error_cells(sentence: str) -> TableRow:
    return {"status": "error", "error": sentence}


def publish(out: Path, rows: Sequence[TableRow]) -> None:
    try:
        with store.publishing(out, store.TABLE) as scratch:
            write_table(scratch, rows, digits=9)
    finally:  # it must not go on showing an earlier run
        with store.publishing(out, store.PAGE) as scratch:
            scratch.write_text(render_page(out, rows), "utf-8")


def render_page(out: Path, rows: Sequence[TableRow]) -> str:
    from guidedmorph.reporting.pages import environment

    ranked = sorted(rows, key=_rank)
    results = [row for row in ranked if row["verdict"]]
    pictures = {}
    for row in results[:MOST_PICTURED]:
        with suppress(OSError):
            pictures[row["row"]] = store.row_file(out / row["folder"], THUMBNAIL).read_text("ascii")
    pages = {row["row"] for row in results if (out / row["folder"] / folder.PAGE).exists()}
    values = {column: [row[column] for row in results if row[column] is not None] for column in _SHOWN}
    counts = Counter(map(_standing, rows))
    page = environment().get_template("cohort.html")
    return page.render(
        total=len(rows),
        counts={standing: counts[standing] for standing in _WORST_FIRST if counts[standing]},
        errors=[row for row in ranked if row["error"]],
        results=results,
        pictures=pictures,
        pages=pages,
        most_pictured=MOST_PICTURED,
        shown={column: how for column, how in _SHOWN.items() if values[column]},
        spread={
            column: (len(own), np.percentile(own, (0, 25, 50, 75, 100)).tolist())
            for column, own in values.items()
            if own
        },
    )


def _standing(row: TableRow) -> str:
    return row["verdict"] or row["status"]


def _rank(row: TableRow) -> tuple[float, ...]:
    """Within a verdict, independent checks count before the figures of the fit itself."""
    agreements = (1 if row[name] is None else row[name] for name in ("dice_after", "gland_dice", "correlation_after"))
    return _WORST_FIRST.index(_standing(row)), -(row["tre_after_mm"] or 0), *agreements
