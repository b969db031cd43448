"""What the worker process does. Only this file and each `answers.py` load torch."""

import json
import os
import time
import traceback
from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from guidedmorph import api, extras, running
from guidedmorph.choosing_models import as_models
from guidedmorph.deciding import target_segments
from guidedmorph.errors import InputError
from guidedmorph.io.files import readable
from guidedmorph.io.model_file import read_model
from guidedmorph.networks.model import Model
from guidedmorph.outlining.api import outline_gland
from guidedmorph.progress import Progress
from guidedmorph.registration.device import choose_device
from guidedmorph.series.api import correct_phases, register_study
from guidedmorph.series.types import Visit
from GuidedMorphSlicerLib import wire
from GuidedMorphSlicerLib.delivery.answers import dicom, page
from GuidedMorphSlicerLib.mammography.answers import match
from GuidedMorphSlicerLib.prostate import storing
from GuidedMorphSlicerLib.series import answers

_NO_MEMORY = "There is not enough memory for these scans; close other programs or crop the scans, and try again."
_OUR_FAULT = "GuidedMorph met a fault of its own ({}); try again, and report it if it happens again."
_NO_EXTRA = "The packages that models need are missing; choose the model in the panel, which installs them."
_ON_CPU = "The GPU ran out of memory, so the CPU was used."


def warm() -> dict[str, str]:
    """What jobs will run on. Importing this file has loaded all that they need."""
    device = choose_device("auto")
    return {"torch": str(torch.__version__), "device": str(device), "engine": str(Path(running.__file__).parent)}


def register(request: dict[str, Any], on_progress: Progress) -> dict[str, Any]:
    return _answer(api.register(**_with_models(_with_previous(request)), on_progress=on_progress))


def phases(request: dict[str, Any], on_progress: Progress) -> dict[str, Any]:
    began = time.perf_counter()
    series = correct_phases(**request, on_progress=on_progress)
    answer = answers.of_series(series, request["phases"]) | {"report": json.dumps(series.report, indent=2)}
    return answer | {
        "seconds": time.perf_counter() - began,
        "device": next(filter(None, series.report["phases"]))["device"],
    }


def study(request: dict[str, Any], on_progress: Progress) -> dict[str, Any]:
    began, given = time.perf_counter(), request["priors"]
    visits: dict[str, Any] = {"current": Visit(**request["current"]), "priors": [Visit(**visit) for visit in given]}
    found = register_study(**(_with_models(_with_previous(request)) | visits), on_progress=on_progress)
    return {
        "current": answers.of_series(found.current),
        "priors": [
            answers.of_prior(prior, visit["phases"]) | {"fit": _answer(prior.result)}
            for prior, visit in zip(found.priors, given, strict=True)
        ],
        "report": json.dumps(found.report, indent=2),
        "seconds": time.perf_counter() - began,
        "device": found.priors[0].result.report["device"],
    }


def _with_previous(request: dict[str, Any]) -> dict[str, Any]:
    if earlier := request.get("previous"):
        return request | {"previous": api.Result(earlier["registration"], None, (), earlier["report"])}
    return request


def _with_models(request: dict[str, Any]) -> dict[str, Any]:
    if not (paths := request.get("model")):
        return request
    return request | {"model": [_kept_model(path) for path in paths]}


def _kept_model(path: str) -> Model:
    try:
        extras.require("models")
    except InputError:  # its advice is for a shell
        raise InputError(_NO_EXTRA) from None
    found = os.stat(readable(path, "model"))
    return _read_once(path, (found.st_size, found.st_mtime_ns, found.st_ino))


@lru_cache(maxsize=2)  # a network and its segmenter
def _read_once(path: str, _stamp: tuple[int, ...]) -> Model:
    return read_model(path)


def _answer(result: api.Result) -> dict[str, Any]:
    unmatched = result.unmatched
    return {
        "unmatched": unmatched if unmatched and unmatched.layers[0].values.any() else None,
        "doubt": result.doubt,
        "fusion": storing.as_text(result.fusion) if result.fusion else None,
        "regions": target_segments(result) if result.fusion else None,
        "registration": result.registration,
        "warped": result.warped,
        "labels": result.labels,
        "report": json.dumps(result.report, indent=2),
    }


def carry(request: dict[str, Any], on_progress: Progress) -> dict[str, Any]:
    on_progress("warp", 0.0)
    result = api.Result(request["registration"], None, (), {"settings": request["settings"]})
    return {
        "item": api.apply(result, request["item"], **{name: request[name] for name in ("inverse", "kind", "device")})
    }


def outline(request: dict[str, Any], on_progress: Progress) -> dict[str, Any]:
    on_progress("outline", 0.0)
    return {"outline": outline_gland(request["scan"], request["clicks"], modality=request["modality"])}


def model(request: dict[str, Any], on_progress: Progress) -> dict[str, Any]:
    found = _kept_model(request["path"])
    if request["preset"]:
        as_models(found, request["preset"])
    import_module("guidedmorph.networks.monai_parts")  # seconds that the first registration would otherwise wait
    return {"purpose": found.purpose, "validation": found.validation}


TASKS = {task.__name__: task for task in (model, register, outline, carry, phases, study, match, page, dicom)}


def serve(task: str, folder: Path, tell: Callable[..., None]) -> None:
    """Do one job. Its last event is `done`, `refused` or `failed`."""

    def on_progress(step: str, share_done: float) -> None:
        tell(step=step, share_done=share_done)

    try:
        answer = _run(TASKS[task], wire.read(folder / "request.json"), on_progress)
        wire.write(folder / "answer.json", answer)
    except InputError as error:
        tell(refused=str(error))
    except Exception as error:
        sentence = _NO_MEMORY if _lacks_memory(error) else _OUR_FAULT.format(type(error).__name__)
        tell(failed=sentence, details=traceback.format_exc())
    else:
        tell(done=True)
    torch.cuda.empty_cache()  # an idle worker leaves the GPU to Slicer's views


def _run(
    task: Callable[[dict[str, Any], Progress], dict[str, Any]], request: dict[str, Any], on_progress: Progress
) -> dict[str, Any]:
    try:
        return task(request, on_progress) | {"notes": []}
    except torch.cuda.OutOfMemoryError:
        pass  # leaving the handler frees the tensors that the traceback holds
    return task(request | {"device": "cpu"}, on_progress) | {"notes": [_ON_CPU]}


def _lacks_memory(error: Exception) -> bool:
    # torch's CPU allocator raises a plain RuntimeError.
    return isinstance(error, MemoryError | torch.cuda.OutOfMemoryError) or "DefaultCPUAllocator" in str(error)
