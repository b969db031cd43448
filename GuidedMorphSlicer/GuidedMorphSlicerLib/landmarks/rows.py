"""Landmark pairs and their errors, measured between the scans as they were when they were registered."""

from dataclasses import dataclass, replace

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.space import Array, apply_matrix
from guidedmorph.geometry.transform import Registration, Transform
from guidedmorph.quality import figures
from guidedmorph.quality.pairing import Pairing
from guidedmorph.quality.tre import misses
from GuidedMorphSlicerLib import reading
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.changes import registered_scans
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.results import Result
from GuidedMorphSlicerLib.vtk_bridge import Node

type Triple = tuple[float, ...]

MAX_POINTS = 5000  # every row is measured again whenever a point is dragged
_OUTSIDE = {
    "": "",
    "fixed": _("Outside the current scan"),
    "moving": _("Outside the prior scan"),
    "both": _("Outside both scans"),
}


@dataclass(frozen=True)
class Row:
    """One pair. With a `note` it has no errors, and the note says why."""

    number: int  # from 1
    fixed_name: str
    moving_name: str
    fixed_ras: Triple | None
    moving_ras: Triple | None
    before_ras_mm: Triple | None  # from the moving point to the fixed one
    after_ras_mm: Triple | None  # from the moving point to where the registration sends the fixed one
    note: str

    @property
    def before_mm(self) -> float | None:
        return _length(self.before_ras_mm)

    @property
    def after_mm(self) -> float | None:
        return _length(self.after_ras_mm)


def as_registered(result: Result, registration: Registration, lists: tuple[Node, Node]) -> tuple[Points, Points]:
    if max(node.GetNumberOfControlPoints() for node in lists) > MAX_POINTS:
        text = _("A list has over {count} points, too many to follow; give it to the registration.")
        raise InputError(text.format(count=MAX_POINTS))
    fixed, moving = reading.points(lists[0], "fixed points"), reading.points(lists[1], "moving points")
    fixed_ras = _on_scan(fixed.ras, lists[0], result.fixed, registration.inverse, result.inverse, registration.forward)
    moving_ras = _on_scan(moving.ras, lists[1], result.moving, registration.forward, result.node, registration.inverse)
    for scan, points in zip(registered_scans(result, registration), lists, strict=True):
        if scan.has_moved and not scan.shares_parent_with(points):
            raise InputError(
                _(
                    "A scan has been moved since this result, and its points are not under its transform; "
                    "put them under it, move the scan back, or register again."
                )
            )
    return replace(fixed, ras=fixed_ras), replace(moving, ras=moving_ras)


def measured(registration: Registration, fixed: Points, moving: Points, pairing: Pairing) -> list[Row]:
    sides = [_picked(points, [pair[side] for pair in pairing.rows]) for side, points in enumerate((fixed, moving))]
    found = misses(registration, sides[0].ras, sides[1].ras)
    rows = []
    for index, pair in enumerate(pairing.rows):
        fixed_ras, moving_ras = (_triple(side.ras[index]) for side in sides)
        note = _OUTSIDE[found.outside[index]] if fixed_ras and moving_ras else _("Not placed")
        errors = _triple(found.before_ras[index]), _triple(found.after_ras[index])
        names = sides[0].names[index], sides[1].names[index]
        rows.append(Row(index + 1, *names, fixed_ras, moving_ras, *errors, _("No partner") if None in pair else note))
    return rows


def summary_of(rows: list[Row]) -> str:
    errors_mm = np.array([(row.before_mm, row.after_mm) for row in rows if not row.note]).reshape(-1, 2)
    before, after = map(figures.summary, errors_mm.T)
    if not (before and after):
        return _("No pair can be measured; see the table's notes.") if rows else _("Place a pair of points to check.")
    count = len(errors_mm)
    used = _("{count} of {total} pairs") if count < len(rows) else _("1 pair") if count == 1 else _("{count} pairs")
    text = _(
        "Over {pairs}, the mean error is {before:.1f} mm before and {mean:.1f} mm after "
        "(median {median:.1f}, RMS {rms:.1f}, worst {worst:.1f} mm)."
    )
    return text.format(pairs=used.format(count=count, total=len(rows)), before=before["mean"], **after)


def _on_scan(
    world_ras: Array, points: Node, scan: Node | None, to_scan: Transform, aligner: Node | None, from_scan: Transform
) -> Array:
    """Undo what has moved since the registration. `aligner`, the node of `to_scan`, lays this scan on the other."""
    if aligner and reading.is_under(points, aligner):
        ras, placed = bridge.mapped(reading.from_world(aligner), world_ras), np.isfinite(world_ras).all(1)
        if placed.any():
            ras[placed] = to_scan(ras[placed])
        return ras
    if scan is None or bridge.is_empty(image := scan.GetImageData()):
        return world_ras
    if aligner and reading.is_under(scan, aligner):
        # Its points may mark the warped picture or the original, and nothing tells which.
        raise InputError(
            _("A scan is under this result's transform and its points are not; put both under it or neither.")
        )
    if image.GetDimensions()[::-1] != tuple(from_scan.grid.shape) or (aligner and _has_own_warp(aligner, to_scan)):
        return world_ras  # the registered voxels were a resampled copy, so the scan's own tell nothing
    local = np.full_like(world_ras, np.nan)
    placed = np.isfinite(world_ras).all(1)
    local[placed] = bridge.mapped(reading.from_world(scan), world_ras[placed])
    return apply_matrix(from_scan.grid.ijk_to_ras @ bridge.local_grid(scan).ras_to_ijk, local)


def _has_own_warp(aligner: Node, to_scan: Transform) -> bool:
    """Whether the scan was under a non-linear parent, of which the result then holds a copy."""
    warps = sum(not part.IsA("vtkLinearTransform") for part in bridge.parts_of(aligner.GetTransformFromParent()))
    return warps > (to_scan.field is not None)


def _picked(points: Points, rows: list[int | None]) -> Points:
    ras = np.array([(np.nan,) * 3 if row is None else points.ras[row] for row in rows]).reshape(-1, 3)
    return Points(ras, tuple("" if row is None else points.names[row] for row in rows))


def _triple(values: Array) -> Triple | None:
    return tuple(values.tolist()) if np.isfinite(values).all() else None


def _length(vector: Triple | None) -> float | None:
    return None if vector is None else float(np.linalg.norm(vector))
