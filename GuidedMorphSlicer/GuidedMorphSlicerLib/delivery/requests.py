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
    request = _with_labels(result, later)
    fixed, moving = changes.registered_scans(result, request["registration"])
    for scan in (fixed, moving):
        if sources[scan.side] and bridge.matrix_if_linear(scan.world_to_local()) is None:
            raise InputError(_BENT)
        request[scan.side] = sources[scan.side] or _as_registered(scan, later)
    if sources["fixed"] and (prior := Series.of_fit(result)) and (current := prior.current):
        # The fit may have read a corrected phase, which no file holds. That lies on the reference's voxels.
        request["reference"] = _phases(current, later)[current.reference]
    if changes.is_as_made(result):  # or else the worker warps the scan again
        request["warped"] = reading.volume(result.warped, "warped scan", placed_as=slicer.vtkMRMLScalarVolumeNode())
    return request


def for_series_dicom(series: Series, sources: Mapping[str, Sequence[str]], later: Resampling) -> dict[str, Any]:
    """Of a corrected series, or of a whole study."""
    if not (report := series.report):
        raise InputError(NO_REPORT)
    if "priors" not in report:
        return {"series": _of_series(series, report, later), "fixed": sources["fixed"]}
    priors = []
    for prior in series.priors:
        if not (prior.fit and prior.report):
            raise InputError(_("A prior's transform or report has been deleted; register again."))
        priors.append(_with_labels(prior.fit, later) | {"series": _of_series(prior, prior.report["series"], later)})
    request: dict[str, Any] = {
        "study": report,
        "series": _of_series(series, report["current"], later),
        "priors": priors,
    }
    for side, visits_of_side in (("fixed", [series]), ("moving", series.priors)):
        request[side] = sources[side] or [phase for visit in visits_of_side for phase in _originals(visit)]
    return request


def _with_labels(result: Result, later: Resampling) -> dict[str, Any]:
    request, labels = _of_pair(result), labels_of(result)
    fixed = changes.RegisteredScan(result, request["registration"], "fixed")
    if labels and fixed.has_moved:
        raise InputError(_MOVED)
    return request | {"labels": [reading.labels(node, "warped labels", fixed.grid, later) for node in labels]}


def _originals(series: Series) -> list[Volume]:
    """In their own coordinates, as their files would give them."""
    nodes, later = series.parts("sources"), Resampling()
    read = visits.Visit(nodes).read("series", later)["phases"] if nodes else []
    if not later.done:
        raise InputError(_BENT)
    places = nodes * len(read) if len(nodes) == 1 else nodes
    shown = [visits.shown_as(place) for place in places]
    return [
        bridge.moved(phase, reading.linear_from_world(node, "series")) if node else phase
        for phase, node in zip(read, shown, strict=True)
    ]


def _of_series(series: Series, report: dict[str, Any], later: Resampling) -> dict[str, Any]:
    nodes, originals = series.transforms, _originals(series)
    if not all(nodes) or len(originals) != len(nodes):
        raise InputError(_("A phase or a transform of this series has been deleted; correct the series again."))
    phases, registrations = _phases(series, later), []
    for node, original in zip(nodes, originals, strict=True):
        forward = _transform(node, phases[series.reference])
        registrations.append(Registration(forward, Transform(np.linalg.inv(forward.affine_ras), None, original.grid)))
    kept = {name: getattr(series, name) for name in ("times_s", "reference", "baseline")}
    return kept | {"report": report, "phases": phases, "registrations": registrations}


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
