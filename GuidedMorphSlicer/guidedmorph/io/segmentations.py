"""Label maps, and Slicer's .seg.nrrd with its layers, names, colours, IDs and terminology."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.io.images import write_volume
from guidedmorph.io.limits import MAX_LABELS
from guidedmorph.io.nrrd import write_nrrd

if TYPE_CHECKING:
    import SimpleITK as sitk

SUFFIX = ".seg.nrrd"
TERMINOLOGY_TAG = "TerminologyEntry"


def distinct_values(values: Array) -> Array:
    """Sorted. Only the first voxel of each run is sorted, which for a label map is very few."""
    flat = values.reshape(-1)
    return np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0]))


def from_label_map(volume: Volume, what: str) -> Segmentation:
    """One segment for each value but zero."""
    values = distinct_values(volume.values)
    if not np.isfinite(values).all() or (values != np.round(values)).any():
        raise InputError(f"The {what} holds values that are not whole numbers; give a label map, not a scan.")
    values = values[values != 0]
    if len(values) > MAX_LABELS:
        raise InputError(f"The {what} holds over {MAX_LABELS} different values; give a label map, not a scan.")
    return Segmentation((volume,), tuple(Segment(0, int(value)) for value in values))


def segments_of(image: sitk.Image, what: str) -> tuple[Segment, ...]:
    """The segments that a .seg.nrrd's header lists; none for any other image."""
    if image.HasMetaDataKey(f"Segment{MAX_LABELS}_ID"):
        raise InputError(f"The {what} holds over {MAX_LABELS} segments; save only those that you need.")
    # Old releases of Slicer wrote names in the system's encoding, which SimpleITK hands over as lone surrogates.
    keys = {
        key: image.GetMetaData(key).encode(errors="surrogateescape").decode(errors="replace")
        for key in image.GetMetaDataKeys()
        if key.startswith("Segment") and key.isascii()
    }
    damaged = InputError(f"The {what} has a damaged list of segments; save it again from Slicer.")
    try:
        segments = tuple(_segment(keys, n) for n in takewhile(lambda n: f"Segment{n}_ID" in keys, count()))
    except ValueError:
        raise damaged from None
    layers = image.GetNumberOfComponentsPerPixel()
    places = {(segment.layer, segment.value) for segment in segments if 0 <= segment.layer < layers and segment.value}
    if not len(places) == len(segments) == sum(bool(re.fullmatch(r"Segment\d+_ID", key)) for key in keys):
        raise damaged
    return segments


def _segment(keys: Mapping[str, str], n: int) -> Segment:
    colour = tuple(map(float, (keys.get(f"Segment{n}_Color") or keys.get(f"Segment{n}_DefaultColor", "")).split()))
    if len(colour) not in (0, 3) or not np.isfinite(colour).all():
        raise ValueError
    tags = dict(tag.partition(":")[::2] for tag in keys.get(f"Segment{n}_Tags", "").split("|"))
    return Segment(
        layer=int(keys.get(f"Segment{n}_Layer", n)),  # before Slicer 4.11, each segment had its own layer
        value=int(keys.get(f"Segment{n}_LabelValue", 1)),
        name=keys.get(f"Segment{n}_Name"),
        colour=tuple(np.clip(colour, 0, 1).tolist()) or None,
        id=keys[f"Segment{n}_ID"] or None,
        terminology=tags.get(TERMINOLOGY_TAG) or None,
    )


def segment_ids(segments: Sequence[Segment]) -> list[str]:
    """Their own, unless one lacks it or two share one: Slicer tells segments apart by these."""
    own = [segment.id for segment in segments if segment.id]
    return own if len(set(own)) == len(segments) else [f"Segment_{n + 1}" for n in range(len(segments))]


def suffix_for(segmentation: Segmentation) -> str:
    """The NRRD suffix that loses nothing."""
    described = any(segment.name or segment.colour or segment.terminology for segment in segmentation.segments)
    return SUFFIX if described or len(segmentation.layers) > 1 else ".nrrd"


def write_segmentation(path: Path, segmentation: Segmentation, remarks: Mapping[str, str] = {}) -> None:
    """Any other suffix than .seg.nrrd gives a plain label map, which can hold one layer only."""
    first, *others = segmentation.layers
    if not path.name.endswith(SUFFIX):
        write_volume(path, first)
        return
    keys = {"Segmentation_MasterRepresentation": "Binary labelmap", "Segmentation_ReferenceImageExtentOffset": "0 0 0"}
    ids = segment_ids(segmentation.segments)
    for n, segment in enumerate(segmentation.segments):
        keys[f"Segment{n}_ID"] = ids[n]
        keys[f"Segment{n}_Name"] = segment.name or f"Label {segment.value}"
        keys[f"Segment{n}_Layer"] = str(segment.layer)
        keys[f"Segment{n}_LabelValue"] = str(segment.value)
        keys[f"Segment{n}_Extent"] = " ".join(f"0 {length - 1}" for length in first.grid.size)
        if segment.colour:
            keys[f"Segment{n}_Color"] = " ".join(map(str, segment.colour))
        if segment.terminology:
            keys[f"Segment{n}_Tags"] = f"{TERMINOLOGY_TAG}:{segment.terminology}|"
    values = np.stack([layer.values for layer in segmentation.layers], axis=-1) if others else first.values
    write_nrrd(path, [values], first.grid, kind="list", keys={**keys, **remarks}, compress=True)
