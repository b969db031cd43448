"""What the worker process does. This is the only file on the Slicer side that loads torch."""

import json
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from guidedmorph import api, running
from guidedmorph.errors import InputError
from guidedmorph.progress import Progress
from guidedmorph.registration.device import choose_device
from GuidedMorphSlicerLib import wire

_NO_MEMORY = "There is not enough memory for these scans; close other programs or crop the scans, and try again."
_OUR_FAULT = "GuidedMorph met a fault of its own ({}); try again, and report it if it happens again."
_ON_CPU = "The GPU ran out of memory, so the CPU was used."


def warm() -> dict[str, str]:
    """What jobs will run on. Importing this file has loaded all that they need."""
    device = choose_device("auto")
    return {"torch": str(torch.__version__), "device": str(device), "engine": str(Path(running.__file__).parent)}


def register(request: dict[str, Any], on_progress: Progress) -> dict[str, Any]:
    if earlier := request.get("previous"):
        request = request | {"previous": api.Result(earlier["registration"], None, (), earlier["report"])}
    return _answer(api.register(**request, on_progress=on_progress))


def _answer(result: api.Result) -> dict[str, Any]:
    unmatched = result.unmatched
    return {
        "unmatched": unmatched if unmatched and unmatched.layers[0].values.any() else None,
        "doubt": result.doubt,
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


TASKS = {"register": register, "carry": carry}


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
