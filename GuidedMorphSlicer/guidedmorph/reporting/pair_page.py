"""The page about one pair of scans. It shows figures and pixels, and no path, tag or name unless asked for names."""

import math
from dataclasses import replace

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.masks import lesion_masks, volume_mm3
from guidedmorph.geometry.space import swap_ras_lps
from guidedmorph.geometry.volume import Segmentation, Volume
from guidedmorph.quality.figures import Figures
from guidedmorph.reporting import colours, scenes
from guidedmorph.reporting.pages import data_url, environment
from guidedmorph.result import Result

MOST_PICTURED = 8  # lesions or targets; their tables hold them all
_THUMBNAIL_PIXELS = 160


def render(
    result: Result,
    fixed: Volume,
    moving: Volume,
    *,
    fixed_lesions: Segmentation | None = None,
    moving_lesions: Segmentation | None = None,
    names: bool = False,
) -> str:
    """A result does not keep its lesions' outlines, so each lesion is pictured only if they are given again."""
    report, scans = result.report, scenes.Scans(result, fixed, moving)
    is_withheld = result.verdict == "failed" or report.get("decision") == "rejected"
    mapped = [row for row in report.get("targets", ()) if row["fixed_ras"] and not is_withheld]
    unmatched = scenes.largest_unmatched(scans)
    page = environment().get_template("prostate.html" if result.fusion else "breast.html")
    return page.render(
        report=report,
        names=names,
        colours=colours,
        grids={"fixed": fixed.grid, "moving": moving.grid},
        organ=scenes.gland_views(scans) if result.fusion else scenes.body_views(scans),
        lesion_views=_lesion_views(scans, fixed_lesions, moving_lesions),
        unmatched_views=scenes.lesion_views(scans, unmatched, None) if unmatched else None,
        target_views={row["number"]: scenes.target_views(scans, row) for row in mapped[:MOST_PICTURED]},
        is_moving_first=scans.is_moving_first,
        is_withheld=is_withheld,
        most_pictured=MOST_PICTURED,
        error_chart=_error_chart(report.get("tre_mm"), ("after",) if result.fusion else ("before", "after")),
        lps=swap_ras_lps,
    )


def thumbnail(result: Result, fixed: Volume, moving: Volume) -> str:
    """The `src` of a small axial overlay after alignment: fixed in green and moving in magenta."""
    scans = scenes.Scans(result, fixed, moving)
    (cut,) = scenes.cuts(scans, *scans.organ, _THUMBNAIL_PIXELS, ["axial"])
    return data_url(cut.overlay(cut.after))


def _lesion_views(
    scans: scenes.Scans, current: Segmentation | None, prior: Segmentation | None
) -> dict[int, list[scenes.View]]:
    """By number, for the largest lesions."""
    rows = scans.result.report.get("lesions") or []
    if not rows and (current or prior):
        raise InputError("The result was made without lesions; leave their outlines out, or register with them.")
    rows = sorted(rows, key=lambda row: -max(row["volume_mm3"][visit] or 0 for visit in ("current", "prior")))
    rows = rows[:MOST_PICTURED]
    now, before = _masks(current, rows, "current", "fixed"), _masks(prior, rows, "prior", "moving")
    return {n: scenes.lesion_views(scans, now.get(n), before.get(n)) for n in sorted(now.keys() | before.keys())}


def _masks(outlines: Segmentation | None, rows: list[Figures], visit: str, side: str) -> dict[int, Volume]:
    """Each row's outline. Its volume tells it from one of the same value in another layer, or in another file."""
    if not outlines:
        return {}
    rows = [row for row in rows if row[f"{visit}_value"] is not None]
    values = {row[f"{visit}_value"] for row in rows}
    left = lesion_masks(replace(outlines, segments=tuple(s for s in outlines.segments if s.value in values)))
    found = {}
    for row in sorted(rows, key=lambda row: row["number"]):
        for segment, mask in left.items():
            is_as_large = math.isclose(volume_mm3(mask), row["volume_mm3"][visit], rel_tol=1e-4, abs_tol=1e-3)
            if segment.value == row[f"{visit}_value"] and is_as_large:
                found[row["number"]] = left.pop(segment)
                break
        else:
            raise InputError(
                f"The {side} lesion map is not the one that the result measured; give that one, or register again."
            )
    return found


def _error_chart(errors: Figures | None, whens: tuple[str, ...]) -> Figures | None:
    """For each error in mm, the percentage of landmarks within it. The steps are thinned to 200."""
    if not errors or errors["used"] < 2:
        return None
    curves = {}
    for when in whens:
        errors_mm = np.sort([row[when] for row in errors["points"] if row[when] is not None])
        kept = np.linspace(0, len(errors_mm) - 1, min(len(errors_mm), 200)).astype(int)
        curves[when] = list(zip(errors_mm[kept].tolist(), (100 * (kept + 1) / len(errors_mm)).tolist(), strict=True))
    least_tick_mm = max(0.1, *(curve[-1][0] / 5 for curve in curves.values()))
    power = 10 ** math.floor(math.log10(least_tick_mm))
    return {"curves": curves, "tick_mm": next(n * power for n in (1, 2, 5, 10) if n * power >= least_tick_mm)}
