"""Targets, cores and glands as CSV, STL and .seg.nrrd. Every file names its coordinates and the result's standing."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.masks import centre_ras, volume_mm3
from guidedmorph.geometry.space import swap_ras_lps
from guidedmorph.geometry.surface import surface_ras
from guidedmorph.io.segmentations import write_segmentation
from guidedmorph.io.spreadsheets import write_table
from guidedmorph.io.surfaces import write_surface
from guidedmorph.quality.figures import Figures
from guidedmorph.targets.regions import Region, as_segmentation, gland_regions, target_regions
from guidedmorph.targets.types import Fusion

_FIGURES = ("margin_mm", "volume_change_percent", "round_trip_mm", "flags")


def write_exports(place: Path, scan: Grid, fusion: Fusion, report: Figures) -> list[str]:
    """Returns the files' names. `scan` is the ultrasound's grid."""
    frame = "corrected ultrasound" if report.get("fixed_correction") else "ultrasound"
    standing = {"verdict": report["verdict"], "decision": report["decision"]}
    remark = f"mm, {frame}; verdict {report['verdict']}, {report['decision']}"
    written = []

    def file(name: str) -> Path:
        written.append(name)
        return place / name

    glands, targets = gland_regions(scan, fusion), target_regions(scan, fusion, report["targets"])
    for name, regions in (("gland", glands), ("targets", targets)):
        if regions:
            keys = {"GuidedMorph": f"LPS {remark}"}
            write_segmentation(file(f"{name}.seg.nrrd"), as_segmentation(scan, regions), keys)
    for region in (*glands, *targets):
        write_surface(file(f"{region.key}.stl"), swap_ras_lps(surface_ras(region.mask)), remark)

    common = {"coordinate_system": f"LPS mm, {frame}", **standing}
    if glands:
        write_table(file("gland.csv"), [_gland_cells(region) | common for region in glands])
    if fusion.targets:
        rows = _named(report["targets"], [target.name for target in fusion.targets], "Target")
        write_table(file("targets.csv"), [_target_cells(row, scan) | common for row in rows])
    if fusion.cores:
        rows = _named(report["cores"], fusion.cores.names, "Core")
        common["coordinate_system"] = "LPS mm, MRI"
        write_table(file("cores.csv"), [_core_cells(row) | common for row in rows])
    return written


def _named(rows: Sequence[Figures], names: Sequence[str], kind: str) -> list[Figures]:
    names = names or [""] * len(rows)
    return [row | {"label": name or f"{kind} {row['number']}"} for row, name in zip(rows, names, strict=True)]


def _gland_cells(region: Region) -> dict[str, Any]:
    return {"label": region.name, **_lps("", centre_ras(region.mask)), "volume_ml": volume_mm3(region.mask) / 1000}


def _target_cells(row: Figures, scan: Grid) -> dict[str, Any]:
    """It starts as Slicer's table of control points does, so the file is a point list too."""
    place = row["fixed_ras"]
    voxel = scan.to_ijk(place).tolist() if place else [None] * 3
    return (
        {"label": row["label"], **_lps("", place), "defined": int(bool(place))}
        | {key: row[key] for key in ("number", "kind", *_FIGURES)}
        | {"mri_volume_mm3": row["moving_volume_mm3"], **_lps("mri_", row["moving_ras"])}
        | dict(zip(("voxel_i", "voxel_j", "voxel_k"), voxel, strict=True))
    )


def _core_cells(row: Figures) -> dict[str, Any]:
    place = row["moving_ras"]
    return (
        {"label": row["label"], **_lps("", place), "defined": int(bool(place))}
        | {key: row[key] for key in ("number", "margin_mm", "round_trip_mm", "flags")}
        | _lps("ultrasound_", row["fixed_ras"])
    )


def _lps(prefix: str, point_ras: Any) -> dict[str, float | None]:
    lps = [None] * 3 if point_ras is None else swap_ras_lps(point_ras).tolist()
    return {prefix + axis: value for axis, value in zip("lps", lps, strict=True)}
