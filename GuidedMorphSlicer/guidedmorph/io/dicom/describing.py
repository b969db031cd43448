"""A catalogue as plain data that names no patient."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.volume import Segment
from guidedmorph.io.dicom.catalogue import Catalogue, Entry, plane_of
from guidedmorph.io.dicom.decoding import DECODED
from guidedmorph.io.dicom.identifiers import masked
from guidedmorph.io.dicom.instances import DamagedError, parsing
from guidedmorph.io.dicom.pixels import is_colour, value_type
from guidedmorph.io.dicom.segments import described_segments, segmentation_grid
from guidedmorph.io.files import Choice


def described(catalogue: Catalogue, choice: Choice, names: bool) -> dict[str, Any]:
    return {
        "patients": len({series.patient for series in catalogue.series}),
        "studies": len({series.study for series in catalogue.series}),
        "other_files": catalogue.other_files,
        "damaged_files": catalogue.damaged_files,
        "volumes": [_volume(entry, names) for entry in catalogue.entries(choice)],
    }


def grid_facts(grid: Grid) -> dict[str, Any]:
    """`axes` is the way in which each of i, j and k mostly runs."""
    directions = grid.axes_ras[:, ::-1].T
    letters = (("LR", "PA", "IS")[(n := abs(each).argmax())][int(each[n] > 0)] for each in directions)
    return {
        "size": grid.size.tolist(),
        "spacing_mm": grid.spacing_mm.round(4).tolist(),
        "axes": "".join(letters),
        "ijk_to_ras": (grid.ijk_to_ras.round(6) + 0).tolist(),
    }


def segment_facts(segment: Segment, names: bool) -> dict[str, Any]:
    """A segment is often named after the file or node that it came from, and so after the patient."""
    return {"value": segment.value, "name": segment.name if names else None, "colour": segment.colour}


def _volume(entry: Entry, names: bool) -> dict[str, Any]:
    series, stack = entry.series, entry.stack
    facts: dict[str, Any] = {
        "choice": entry.choice,
        "patient": series.patient,
        "study": series.study,
        "modality": series.modality,
        "description": None,
        "files": len({frame.instance for frame in stack.frames}) or len(series.instances),
        "problem": f"It {stack.problem}." if stack.problem else None,
    }
    with suppress(DamagedError):
        dataset = series.instances[0].dataset(until_groups=True)
        with parsing():
            text = "".join(filter(str.isprintable, str(dataset.get("SeriesDescription") or "")))
            facts["description"] = masked(text, dataset)[:64] or None
            side = dataset.get("Laterality") or dataset.get("ImageLaterality")
            facts["side"] = {"L": "left", "R": "right", "B": "both"}.get(side)
    if stack.frames:
        syntax = stack.frames[0].instance.syntax
        facts |= {"size": [*stack.frames[0].shape[::-1], len(stack.frames)], "compression": DECODED.get(syntax)}
    if stack.phases:
        facts |= grid_facts(stack.phases[0].grid) | {
            "plane": plane_of(stack.frames[0]) or None,
            "value_type": value_type(stack.frames).name,
            "is_colour": is_colour(stack.frames[0].instance),
            "contrast": stack.contrast or None,
            "phases": len(stack.phases),
            "times_s": stack.times_s and list(stack.times_s),
            "missing": list(stack.missing),
        }
    elif series.is_segmentation and not stack.problem:
        try:
            facts |= grid_facts(segmentation_grid(stack.frames, "SEG", None)[0])
            facts["segments"] = [segment_facts(each, names) for each in described_segments(stack.frames, "SEG")]
        except (InputError, DamagedError) as error:
            facts["problem"] = str(error) or "Its list of segments is damaged; export it again."
    return facts
