"""What the worker needs of the scene to write a page or DICOM. A scan's voxels are views, and are sent in turns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import slicer

from guidedmorph.errors import InputError
from guidedmorph.geometry.transform import Registration, Transform
from guidedmorph.geometry.volume import Volume
from GuidedMorphSlicerLib import changes, reading, visits
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.prostate import geometry
from GuidedMorphSlicerLib.prostate.fusion import GlandResult
from GuidedMorphSlicerLib.resampling import Resampling
from GuidedMorphSlicerLib.results import Result
from GuidedMorphSlicerLib.series.results import Series
from GuidedMorphSlicerLib.vtk_bridge import Node

NO_REPORT = _("This result's report has been deleted; register again.")
_BENT = _("A scan was registered under a non-linear transform, so it no longer matches its DICOM; register it without.")
_MOVED = _("The current scan has been moved since this result, and its warped labels may not have; move it back.")


def for_page(result: Result, later: Resampling) -> dict[str, Any]:
    request = _of_pair(result)
    for scan in changes.registered_scans(result, request["registration"]):
        request[scan.side] = _as_registered(scan, later)
        lesions = result.inputs.get(f"{scan.side}_lesions")
        if lesions and not scan.has_moved and not _is_aligned(reading.split(lesions)[0], result):
            request[f"{scan.side}_lesions"] = reading.mask(lesions, "lesions", scan.grid, later)
    if (node := result.unmatched) and node.GetSegmentation().GetNumberOfSegments():
        request["unmatched"] = reading.labels(node, "tissue that is not matched", request["fixed"].grid, later)
    if result.doubt:
        request["doubt"] = reading.volume(result.doubt, "map of doubt", later)
    return request


def for_pair_dicom(result: Result, sources: Mapping[str, Sequence[str]], later: Resampling) -> dict[str, Any]:
    """A scan with no DICOM `sources` goes as its voxels. The labels go as they are now, with the user's edits."""
    request, labels = _of_pair(result), labels_of(result)
    fixed, moving = changes.registered_scans(result, request["registration"])
    if labels and fixed.has_moved:
        raise InputError(_MOVED)
    for scan in (fixed, moving):
        if sources[scan.side] and bridge.matrix_if_linear(scan.world_to_local()) is None:
            raise InputError(_BENT)
        request[scan.side] = sources[scan.side] or _as_registered(scan, later)
    if sources["fixed"] and (prior := Series.of_fit(result)) and (current := prior.current):
        # The fit may have read a corrected phase, which no file holds. That lies on the reference's voxels.
        request["reference"] = _phases(current, later)[current.reference]
    return request | {"labels": [reading.labels(node, "warped labels", fixed.grid, later) for node in labels]}


def for_series_dicom(series: Series, sources: Sequence[str], later: Resampling) -> dict[str, Any]:
    if not series.report:
        raise InputError(NO_REPORT)
    nodes, originals = series.transforms, series.parts("sources")
    places = originals * len(nodes) if len(originals) == 1 and visits.is_series(originals[0]) else originals
    if not all(nodes) or len(places) != len(nodes):
        raise InputError(_("A phase or a transform of this series has been deleted; correct the series again."))
    phases, read = _phases(series, later), visits.Visit(originals).read("series", Resampling())["phases"]
    registrations = []
    for node, place, original in zip(nodes, places, read, strict=True):
        shown = visits.shown_as(place)
        grid = original.grid.moved(reading.linear_from_world(shown, "series") if shown else np.eye(4))
        forward = _transform(node, phases[series.reference])
        registrations.append(Registration(forward, Transform(np.linalg.inv(forward.affine_ras), None, grid)))
    kept = {name: getattr(series, name) for name in ("times_s", "reference", "baseline", "report")}
    return {"series": kept | {"phases": phases, "registrations": registrations}, "fixed": sources}


def labels_of(result: Result) -> list[Node]:
    """The segmentations and label maps that it has warped or carried to the fixed scan."""
    return [
        node
        for node in (*result.labels, *result.carried_to("fixed"))
        if reading.is_a(node, reading.LABEL_MAP)
        or (reading.is_a(node, reading.SEGMENTATION) and node.GetSegmentation().GetNumberOfSegments())
    ]


def _of_pair(result: Result) -> dict[str, Any]:
    glands = GlandResult.of(result)
    if reason := glands.why_outdated if glands else changes.why_outdated(result):
        raise InputError(reason)
    if not (report := result.report):
        raise InputError(NO_REPORT)
    if glands and (matrix_ras := geometry.correction_of(result.fixed)) is not None:
        spacing_mm = result.registration().forward.grid.spacing_mm.tolist()
        report["fixed_correction"] = {"spacing_mm": spacing_mm, "file_to_corrected_ras": matrix_ras.tolist()}
    fusion = result.part("fusion")
    return {"registration": result.registration(), "report": report, "fusion": fusion.GetText() if fusion else None}


def _as_registered(scan: changes.RegisteredScan, later: Resampling) -> Volume:
    """Whatever parent it has been given since, such as the result's own transform."""
    if bridge.matrix_if_linear(scan.world_to_local()) is not None:
        alone = slicer.vtkMRMLScalarVolumeNode()
        return Volume(reading.volume(scan.node, "scan", placed_as=alone, may_be_colour=True).values, scan.grid)
    if scan.has_moved:
        raise InputError(_("A scan has left the non-linear transform that it was registered under; put it back."))
    return reading.volume(scan.node, "scan", later, may_be_colour=True)


def _is_aligned(node: Node, result: Result) -> bool:
    return any(aligner and reading.is_under(node, aligner) for aligner in (result.node, result.inverse))


def _phases(series: Series, later: Resampling) -> list[Volume]:
    frames = [series.node.GetDataNodeAtValue(index) for index in series.index_values]
    if not all(frames):
        raise InputError(_("A phase of the corrected series has been deleted; correct the series again."))
    return [reading.volume(frame, "corrected series", later) for frame in frames]


def _transform(node: Node, onto: Volume) -> Transform:
    """A phase's transform node holds a spline and then matrices, or a matrix alone."""
    parts = bridge.parts_of(node.GetTransformFromParent())
    field = bridge.spline_field(parts.pop(0)) if parts[0].IsA("vtkOrientedBSplineTransform") else None
    if (affine_ras := bridge.matrix_if_linear(bridge.chain(*parts))) is None:
        raise InputError(_BENT)
    return Transform(affine_ras, field, onto.grid)
