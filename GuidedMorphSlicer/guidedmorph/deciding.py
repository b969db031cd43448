"""What a user does with a prostate result: move targets, accept or reject it, and export it. No torch is imported."""

from __future__ import annotations

import os
import tempfile
from dataclasses import replace
from pathlib import Path

from guidedmorph import inputs
from guidedmorph.api import load
from guidedmorph.errors import InputError
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.volume import Segmentation
from guidedmorph.io import folder
from guidedmorph.io.exports import write_exports
from guidedmorph.io.files import FilePath, check_writable, writing
from guidedmorph.prostate.reading import check_target_count
from guidedmorph.quality.conclusion import check_usable, conclusion
from guidedmorph.quality.figures import Figures
from guidedmorph.reporting.decision import following_decision
from guidedmorph.result import Result
from guidedmorph.targets.regions import as_segmentation, target_regions
from guidedmorph.targets.table import target_rows
from guidedmorph.targets.types import Fusion, point_targets

DECISIONS = ("accepted", "rejected", "undecided")


def target_table(result: Result | FilePath) -> list[Figures]:
    """The report's rows of targets, each with its `name`."""
    result, fusion = _opened(result)
    return [{"name": target.name} | row for target, row in zip(fusion.targets, result.report["targets"], strict=True)]


def target_segments(result: Result | FilePath) -> Segmentation | None:
    """Each lesion on the ultrasound, and round each lesion or point its margin. None if there is nothing to draw."""
    result, fusion = _opened(result)
    scan = result.registration.forward.grid
    regions = target_regions(scan, fusion, result.report["targets"])
    return as_segmentation(scan, regions) if regions else None


def with_targets(
    result: Result | FilePath, points: inputs.PointSource | None, point_space: str | None = None
) -> Result:
    """An undecided copy in memory, with these points of the MRI in place of its point targets. Its lesions follow."""
    result, fusion = _opened(result)
    targets = tuple(target for target in fusion.targets if target.moving_lesion)
    if points is not None and not (isinstance(points, Points) and not len(points.ras)):
        grid = result.registration.inverse.grid
        targets = point_targets(inputs.as_points(points, "target list", grid, point_space)) + targets
    check_target_count(len(targets))
    fusion = replace(fusion, targets=targets)
    report = result.report | {"targets": target_rows(result.registration, fusion), "decision": "undecided", "files": []}
    return replace(result, fusion=fusion, report=report | conclusion(report), folder=None)


def decide(result: Result | FilePath, decision: str) -> Result:
    """Record "accepted", "rejected" or "undecided" in the result's report, and in its folder if it has one.

    A rejected result's folder loses its exported files, which come back with any other decision.
    """
    if decision not in DECISIONS:
        raise InputError(f"The decision cannot be {decision!r}; choose one of {', '.join(DECISIONS)}.")
    result, fusion = _opened(result)
    report = result.report | {"decision": decision}
    if decision == "accepted":
        check_usable(report)
    if result.folder:
        if folder.read_pair_report(result.folder)["seconds"] != report["seconds"]:
            raise InputError("The result's folder now holds a later result; load the earlier one from its subfolder.")
        with following_decision(result.folder, report), folder.amending_result(result.folder, report) as draft:
            if decision != "rejected" and result.verdict != "failed":
                write_exports(draft, result.registration.forward.grid, fusion, report)
    result.report.update(report)
    return result


def export_targets(result: Result | FilePath, out: FilePath) -> list[Path]:
    """Write targets, margins, cores and glands as CSV, STL and .seg.nrrd to the folder `out`, and return the files."""
    result, fusion = _opened(result)
    check_usable(result.report)
    place = Path(out)
    check_writable(place, "export folder")
    # Files of an earlier export would pass for this one's, such as the model of a target that has since gone.
    if place.is_dir() and any(map(folder.is_export, os.listdir(place))):
        raise InputError("The export folder already holds exported targets or glands; choose an empty folder.")
    with writing("export folder"):
        place.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".guidedmorph-", dir=place) as draft:
            names = write_exports(Path(draft), result.registration.forward.grid, fusion, result.report)
            return [Path(draft, name).rename(place / name) for name in names]


def _opened(source: Result | FilePath) -> tuple[Result, Fusion]:
    result = source if isinstance(source, Result) else load(source)
    if not result.fusion:
        raise InputError("The result holds no targets or gland; give one that was made with the preset prostate.")
    return result, result.fusion
