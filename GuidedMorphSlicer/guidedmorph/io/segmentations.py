"""Label maps, and Slicer's .seg.nrrd with its layers, names and colours."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import count, takewhile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.io.images import write_volume
from guidedmorph.io.nrrd import write_nrrd

if TYPE_CHECKING:
    import SimpleITK as sitk

SUFFIX = ".seg.nrrd"
MAX_LABELS = 2000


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
    keys = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys() if key.startswith("Segment")}
    damaged = InputError(f"The {what} has a damaged list of segments; save it again from Slicer.")
    try:
        segments = tuple(
            Segment(
                layer=int(keys.get(f"Segment{n}_Layer", n)),  # before Slicer 4.11, each segment had its own layer
                value=int(keys.get(f"Segment{n}_LabelValue", 1)),
                name=keys.get(f"Segment{n}_Name"),
                colour=tuple(map(float, keys.get(f"Segment{n}_Color", "").split())) or None,
            )
            for n in takewhile(lambda n: f"Segment{n}_ID" in keys, count())
        )
    except ValueError:
        raise damaged from None
    if not all(0 <= segment.layer < image.GetNumberOfComponentsPerPixel() for segment in segments):
        raise damaged
    return segments


def suffix_for(segmentation: Segmentation) -> str:
    """The NRRD suffix that loses nothing."""
    described = any(segment.name or segment.colour for segment in segmentation.segments)
    return SUFFIX if described or len(segmentation.layers) > 1 else ".nrrd"


def write_segmentation(path: Path, segmentation: Segmentation, remarks: Mapping[str, str] = {}) -> None:
    """Any other suffix than .seg.nrrd gives a plain label map, which can hold one layer only."""
    first, *others = segmentation.layers
    if not path.name.endswith(SUFFIX):
        write_volume(path, first)
        return
    keys = {"Segmentation_MasterRepresentation": "Binary labelmap", "Segmentation_ReferenceImageExtentOffset": "0 0 0"}
    for n, segment in enumerate(segmentation.segments):
        keys[f"Segment{n}_ID"] = f"Segment_{n + 1}"
        keys[f"Segment{n}_Name"] = segment.name or f"Label {segment.value}"
        keys[f"Segment{n}_Layer"] = str(segment.layer)
        keys[f"Segment{n}_LabelValue"] = str(segment.value)
        keys[f"Segment{n}_Extent"] = " ".join(f"0 {length - 1}" for length in first.grid.size)
        if segment.colour:
            keys[f"Segment{n}_Color"] = " ".join(map(str, segment.colour))
    values = np.stack([layer.values for layer in segmentation.layers], axis=-1) if others else first.values
    write_nrrd(path, [values], first.grid, kind="list", keys={**keys, **remarks}, compress=True)
