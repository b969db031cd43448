"""The worker's side. It keeps the last pair and the network's pass, so a further click sends only a few numbers."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

from guidedmorph.errors import InputError
from guidedmorph.io.mammogram_tags import displayed
from guidedmorph.io.mammograms import read_tags
from guidedmorph.mammography.view import Corrections, Kind, View
from guidedmorph.matching import Mammograms, read_view
from guidedmorph.progress import Progress

_KINDS: tuple[Kind, Kind] = ("cc", "mlo")
_FACTS = ("spacing_mm", "spacing_plane", "kind", "side", "top", "angle_deg")  # all but the patient


@dataclass
class _Held:
    key: Any = None
    views: tuple[View, ...] = ()
    options: Any = None
    pair: Mammograms | None = None


_held = _Held()


def match(request: dict[str, Any], on_progress: Progress) -> dict[str, Any]:
    if "films" in request:
        if not (find_spec("safetensors") and find_spec("pydicom")):
            raise InputError("The packages that matching needs are missing; hang the views anew, which installs them.")
        _held.key = _held.pair = None
        _held.views = tuple(_view(request["films"][kind], f"{kind.upper()} view") for kind in _KINDS)
        _held.key = request["key"]
    if request["key"] != _held.key:
        return {"lacks_pixels": True}
    after_gpu_ran_out = {"device": request["device"]} if "device" in request else {}
    pair = _pair(request["options"] | after_gpu_ran_out, request["corrections"])
    answer = None
    if request["at"] is not None:
        try:
            answer = pair.match(request["at"], request["from_view"])
        except InputError:
            if request["is_new_click"]:  # a corrected outline may leave an earlier click outside
                raise
    return {
        "tags": {
            k: {name: getattr(view, name) for name in _FACTS} for k, view in zip(_KINDS, _held.views, strict=True)
        },
        "views": {kind: pair.geometry(kind) | {"side": pair.side, "top": pair.views[kind].top} for kind in _KINDS},
        "answer": answer or pair.pairs(),
        "measures": [_measured(pair, each) for each in request["pairs"]],
    }


def _view(film: dict[str, Any], what: str) -> View:
    view = read_view(View(film["pixels"], **film["tags"]), what)
    if not (path := film["file"]) or not os.path.isfile(path):
        return view
    from pydicom import dcmread
    from pydicom.misc import is_dicom

    if not is_dicom(path):
        return view
    facts, tags = read_tags(path, what), dcmread(path, stop_before_pixels=True)
    if (tags.get("Rows"), tags.get("Columns")) != view.pixels.shape:  # cropped or resampled since it was loaded
        return replace(view, **{name: facts[name] for name in ("kind", "side", "patient")})
    return View(displayed(view.pixels, tags), **facts)


def _pair(options: dict[str, Any], given: dict[str, Any]) -> Mammograms:
    corrections = {kind: Corrections(**given[kind]) for kind in _KINDS}
    model = options["model"]
    stamped = options, os.stat(model).st_mtime_ns if model and os.path.isfile(model) else None
    if _held.pair is None or stamped != _held.options:
        _held.pair = _new_pair(corrections, **{name: value for name, value in options.items() if value is not None})
        _held.options = stamped
    for kind in _KINDS:
        if _held.pair.corrections[kind] != corrections[kind]:
            _held.pair.correct(kind, corrections[kind])
    return _held.pair


def _new_pair(
    corrections: dict[Kind, Corrections], spacing_mm: float | None = None, trust_views: bool = False, **options: Any
) -> Mammograms:
    views = list(_held.views)
    if spacing_mm:
        views = [replace(view, spacing_mm=(spacing_mm, spacing_mm), spacing_plane="unstated") for view in views]
    trusted = [replace(view, kind=view.kind or kind) for view, kind in zip(views, _KINDS, strict=True)]
    options |= {f"{kind}_corrections": each for kind, each in corrections.items()}
    try:
        return Mammograms(*(trusted if trust_views else views), **options)
    except InputError as refusal:
        Mammograms(*trusted, **options)  # raises in turn, unless their looks were the only cause
        # The engine's way out is to correct a line, and nothing can be dragged before the views are hung.
        cause = str(refusal).partition(";")[0]
        raise InputError(f"{cause}; choose again, or confirm that you have checked which view is which.") from None


def _measured(pair: Mammograms, kept: dict[str, Any]) -> dict[str, Any] | None:
    """None for a pair that a corrected outline has left outside the breast."""
    if kept["is_new"]:
        return pair.measure(kept["cc_xy"], kept["mlo_xy"])
    with suppress(InputError):
        return pair.measure(kept["cc_xy"], kept["mlo_xy"])
    return None
