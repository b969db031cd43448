"""In the worker process: a scene's result as a page or as DICOM. Loads torch."""

from dataclasses import replace
from typing import Any

import torch

from guidedmorph import inputs
from guidedmorph.errors import InputError, PatientUnsureError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.sampling import unmoved
from guidedmorph.geometry.volume import Segmentation, Volume
from guidedmorph.io.previous import scan_checksum
from guidedmorph.progress import Progress
from guidedmorph.registration.labels import warp_segmentation
from guidedmorph.result import Result
from guidedmorph.series.types import Prior, Series, Study
from GuidedMorphSlicerLib.prostate import storing

_NO_HIGHDICOM = "The package that writes DICOM SEG is missing; export from the panel, which installs it."


def page(request: dict[str, Any], on_progress: Progress) -> dict[str, Any]:
    from guidedmorph.reporting.api import write_page  # an engine that lacks Jinja2 still registers

    on_progress("page", 0.0)
    options = {name: request.get(name) for name in ("fixed_lesions", "moving_lesions")}
    write_page(_result(request), request["fixed"], request["moving"], request["out"], names=request["names"], **options)
    return {}


def dicom(request: dict[str, Any], on_progress: Progress) -> dict[str, Any]:
    from guidedmorph.delivery.api import export_dicom, why_no_seg

    on_progress("dicom", 0.0)
    made = _exportable(request)
    if "reference" in request:
        made.report["scan_checksums"]["fixed"] = scan_checksum(request["reference"])
    try:
        options = {name: request.get(name) for name in ("fixed", "moving", "only", "same_patient")}
        delivery = export_dicom(made, request["out"], **options)  # type: ignore[arg-type]
    except PatientUnsureError as error:
        return {"unsure": str(error).partition(";")[0]}
    except InputError as error:  # its advice is for a shell
        raise InputError(_NO_HIGHDICOM) if str(error) == why_no_seg() else error from None
    return {"files": [str(path.relative_to(request["out"])) for path in delivery.files], "written": delivery.notes}


def _series(parts: dict[str, Any]) -> Series:
    return Series(**parts, subtractions={}, others=())


def _exportable(request: dict[str, Any]) -> Result | Series | Study:
    if "study" not in request:
        return _series(request["series"]) if "series" in request else _result(request)
    priors = (Prior(_series(each["series"]), _result(each), {}, {}, {}) for each in request["priors"])
    return Study(_series(request["series"]), tuple(priors), request["study"])


def _result(request: dict[str, Any]) -> Result:
    registration = request["registration"]
    labels = tuple(_on_voxels(each, registration.forward.grid) for each in request.get("labels", ()))
    result = Result(
        registration, request.get("warped"), labels, request["report"], request.get("unmatched"), request.get("doubt")
    )
    return replace(result, fusion=storing.from_text(request["fusion"])) if request["fusion"] else result


def _on_voxels(source: Segmentation | Volume, grid: Grid) -> Segmentation:
    """Segment Editor can give a segmentation another geometry."""
    labels = inputs.as_labels(source, "warped label map", grid, may_look_like_a_scan=True)
    if all(layer.grid.lies_on(grid) for layer in labels.layers):
        return labels
    return warp_segmentation(labels, unmoved(grid), "nearest", torch.device("cpu"))
