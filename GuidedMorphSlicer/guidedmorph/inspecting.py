"""Saying what a path holds. Nothing here imports torch, or gives a path, a date or a person."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from guidedmorph import inputs
from guidedmorph.errors import InputError
from guidedmorph.geometry.volume import Segmentation
from guidedmorph.io import folder, headers, images, points, series, surfaces
from guidedmorph.io.dicom import is_dicom
from guidedmorph.io.dicom.catalogue import read_catalogue
from guidedmorph.io.dicom.describing import described, grid_facts, segment_facts
from guidedmorph.io.files import FilePath, read_json, read_text, readable, split_choice, suffix_among
from guidedmorph.io.itk import grid_of
from guidedmorph.io.limits import check_size, checked_grid
from guidedmorph.io.mammograms import read_mammogram
from guidedmorph.io.manifest import read_batch_manifest
from guidedmorph.io.model_file import model_summary, read_model
from guidedmorph.io.results import load_registration
from guidedmorph.io.settings_file import read_settings
from guidedmorph.io.transforms import DeformableError, matrix_ras_of, read_transform

type Facts = dict[str, Any]

_WHAT = "file"
_TRANSFORMS = (".h5", ".hdf5", ".tfm", ".mat")
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".xz", ".7z", ".mrb")
_PICTURES = (".png", ".jpg", ".jpeg")


def inspect(path: FilePath, *, names: bool = False) -> Facts:
    """What a file or folder holds, as plain data. Its "kind" says which other keys there are.

    The kinds are dicom, image, series, segmentation, vectors, picture, points, surface, transform, result, model,
    settings and manifest. A path that is none of these, or is damaged, raises InputError.
    `names` gives the segments' names too, which may identify a patient.
    """
    place, choice = split_choice(path)
    if place.name in (folder.REPORT, folder.REGISTRATION):
        place = readable(place, _WHAT).parent
    for candidate in (place, place / "series", place / "study"):
        if (candidate / folder.REPORT).is_file():
            return _result(candidate)
    if is_dicom(path):
        catalogue = read_catalogue(place, "path")
        if not catalogue.entries(choice):
            catalogue.chosen(choice, "path", "any")  # which says why there is none
        return {"kind": "dicom", **described(catalogue, choice, names)}
    readable(place, _WHAT)
    for suffixes, describe in (
        (images.READERS | images.TIFF_READERS, partial(_image, names=names)),
        (_PICTURES, _picture),
        (_TRANSFORMS, _transform),
        (points.SUFFIXES, _text),
        (surfaces.SUFFIXES, _surface),
        ([".safetensors"], _model),
    ):
        if suffix_among(place, suffixes):
            return describe(place)
    if suffix_among(place, _ARCHIVES):
        raise InputError("The file is an archive; unpack it, and give the folder or a file in it.")
    raise InputError(
        "The file is of no kind that GuidedMorph reads; give DICOM, an image, points, a transform, a result or a model."
    )


def _image(path: Path, names: bool) -> Facts:
    """Only a segmentation's voxels are read."""
    reader, suffix = images.open_image(path, _WHAT, may_be_tiff=True)
    size, components = reader.GetSize(), reader.GetNumberOfComponents()
    if reader.GetDimension() == 2:
        return _picture(path)
    phases = series.count_frames(reader, _WHAT)
    if phases == 1:
        check_size(size, _WHAT, components)
    headers.check_length(reader, suffix, _WHAT)
    facts = {
        **grid_facts(checked_grid(grid_of(reader), _WHAT)),
        "value_type": headers.dtype_of(reader).name,
        "missing": headers.missing_geometry(path),
    }
    if phases > 1:
        times_s = series.times_of(reader, phases)
        return {"kind": "series", **facts, "phases": phases, "times_s": times_s and list(times_s)}
    if reader.HasMetaDataKey("Segment0_ID") and isinstance(labels := inputs.as_image(path, _WHAT), Segmentation):
        voxel_ml = abs(np.linalg.det(labels.layers[0].grid.ijk_to_ras)) / 1000
        counts = [
            dict(zip(*np.unique(each.values[each.values != 0], return_counts=True), strict=True))
            for each in labels.layers
        ]
        segments = [
            segment_facts(segment, names)
            | {"layer": segment.layer}
            | {"volume_ml": round(float(counts[segment.layer].get(segment.value, 0) * voxel_ml), 3)}
            for segment in labels.segments
        ]
        return {"kind": "segmentation", **facts, "layers": len(labels.layers), "segments": segments}
    return {"kind": "vectors", **facts, "components": components} if components > 1 else {"kind": "image", **facts}


def _picture(path: Path) -> Facts:
    pixels, _ = read_mammogram(path, _WHAT)
    return {"kind": "picture", "size": list(pixels.shape[::-1]), "value_type": pixels.dtype.name}


def _transform(path: Path) -> Facts:
    try:
        matrix_ras = matrix_ras_of(read_transform(path, _WHAT), _WHAT)
    except DeformableError:
        return {"kind": "transform", "type": "deformable", "fixed_to_moving_ras": None}
    linear = matrix_ras[:3, :3]
    is_rigid = np.allclose(linear @ linear.T, np.eye(3), atol=1e-4) and np.linalg.det(linear) > 0
    matrix = (matrix_ras.round(6) + 0).tolist()
    return {"kind": "transform", "type": "rigid" if is_rigid else "affine", "fixed_to_moving_ras": matrix}


def _text(path: Path) -> Facts:
    """Points, or else what shares their suffixes."""
    if suffix_among(path, [".json"]):
        if "markups" not in read_json(path, _WHAT):
            return {"kind": "settings", "settings": asdict(read_settings(path))}
    elif read_text(path, _WHAT).startswith("#Insight Transform"):
        return _transform(path)
    else:
        with suppress(InputError):
            return {"kind": "manifest", "rows": len(read_batch_manifest(path))}
    found = points.read_points(path, _WHAT, "ras")
    try:
        is_stated = bool(points.read_points(path, _WHAT))
    except InputError:
        is_stated = False
    return {
        "kind": "points",
        "points": len(found.ras),
        "placed": int(np.isfinite(found.ras).all(1).sum()),
        "has_names": bool(found.names),
        "states_its_space": is_stated,
    }


def _surface(path: Path) -> Facts:
    triangles, space = surfaces.read_surface(path, _WHAT)
    extent_mm = np.ptp(triangles.reshape(-1, 3), axis=0).round(2).tolist()
    return {"kind": "surface", "triangles": len(triangles), "extent_mm": extent_mm, "states_its_space": bool(space)}


def _model(path: Path) -> Facts:
    model = read_model(path)
    return {"kind": "model", **model_summary(model), "weights": sum(each.size for each in model.weights.values())}


def _result(place: Path) -> Facts:
    report = folder.read_report(place)
    names = folder.listed_files(report)
    facts = {
        "kind": "result",
        "holds": report.get("holds", "pair"),
        "preset": report.get("settings", {}).get("preset"),
        **{name: report.get(name) for name in ("verdict", "reasons", "decision")},
        "files": [name for name in names if (place / name).exists()],
        "missing_files": [name for name in names if not (place / name).exists()],
    }
    if folder.REGISTRATION in facts["files"]:
        registration = load_registration(place / folder.REGISTRATION)
        facts |= {"fixed": grid_facts(registration.forward.grid), "moving": grid_facts(registration.inverse.grid)}
    return facts
