"""A DICOM Segmentation as label maps: binary, fractional or a label map."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array, swap_ras_lps
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.io.dicom.frames import Frame, axes_lps
from guidedmorph.io.dicom.instances import DamagedError, parsing
from guidedmorph.io.dicom.pixels import stored_planes
from guidedmorph.io.dicom.stacks import SAME_PLACE_MM, by_orientation, grouped, plane_grid
from guidedmorph.io.limits import MAX_LABELS, check_size

if TYPE_CHECKING:
    from pydicom import Dataset

_OFF_GRID_VOXELS = 0.1
_D50 = np.array([0.9643, 1.0, 0.8251])  # DICOM's CIELab is that of ICC profiles (PS3.3 C.10.7.1.1), with this white
_XYZ_D50_TO_SRGB = np.array([[3.1341, -1.6174, -0.4907], [-0.9788, 1.9163, 0.0334], [0.0720, -0.2290, 1.4054]])


def segmentation_grid(frames: Sequence[Frame], what: str, scan: Grid | None) -> tuple[Grid, Array]:
    """The grid, and each frame's k on it. Empty frames are often left out, so the frames alone do not give the step."""
    first = frames[0]
    axes = axes_lps(first)
    if axes is None or not all(frame.position_lps and frame.spacing_mm for frame in frames):
        raise InputError(f"The {what} is a SEG that does not say where its frames lie; export it again from its scan.")
    positions_lps = np.array([frame.position_lps for frame in frames])
    heights_mm = positions_lps @ axes[:, 2]
    lowest, extent_mm = positions_lps[heights_mm.argmin()], np.ptp(heights_mm)
    gaps_mm = np.diff(np.unique(heights_mm))
    smallest_mm = gaps_mm[gaps_mm > SAME_PLACE_MM].min(initial=np.inf)
    stated = (first.tags.get(keyword) for keyword in ("SpacingBetweenSlices", "SliceThickness"))
    between_mm, thickness_mm = (abs(value) if isinstance(value, float) else 0 for value in stated)

    grids = [scan] if scan is not None and _shares_planes(scan, plane_grid(first, axes, lowest, axes[:, 2], 1)) else []
    for step_mm in (between_mm, thickness_mm, smallest_mm):
        if SAME_PLACE_MM < step_mm < np.inf:
            steps = round(extent_mm / step_mm)
            step_lps = (positions_lps[heights_mm.argmax()] - lowest) / steps if steps else step_mm * axes[:, 2]
            if abs(step_lps @ axes[:, 2] - step_mm) < 0.05 * step_mm:
                grids.append(plane_grid(first, axes, lowest, step_lps, steps + 1))
    spacings_mm = np.array([frame.spacing_mm for frame in frames])
    if len(by_orientation(frames)) == 1 and np.allclose(spacings_mm, spacings_mm[0], 1e-3):
        for grid in grids:
            ijk = grid.to_ijk(swap_ras_lps(positions_lps))
            slices = ijk[:, 2].round().clip(0, grid.shape[0] - 1)
            if np.abs(ijk - np.outer(slices, (0, 0, 1))).max() * min(1, grid.spacing_mm.min()) < _OFF_GRID_VOXELS:
                check_size(grid.size.tolist(), what)
                return grid, slices.astype(int)
    raise InputError(
        f"The {what} is a SEG whose frames lie on no even grid; export it again from an evenly spaced scan."
    )


def _shares_planes(scan: Grid, plane: Grid) -> bool:
    reach = plane.size[:2]
    is_same = np.allclose(scan.ijk_to_ras[:3, :2] * reach, plane.ijk_to_ras[:3, :2] * reach, atol=0.05)
    return is_same and scan.shape[1:] == plane.shape[1:]


def described_segments(frames: Sequence[Frame], what: str) -> list[Segment]:
    """All in the first layer. A label map's background is no segment."""
    dataset = frames[0].instance.dataset(until_groups=True)
    with parsing():
        if len(dataset.SegmentSequence) > MAX_LABELS:
            raise InputError(f"The {what} holds over {MAX_LABELS} segments; save only those that you need.")
        segments = [_segment(item) for item in dataset.SegmentSequence]
        background = dataset.get("PixelPaddingValue", 0) if dataset.SegmentationType == "LABELMAP" else None
    if len({segment.value for segment in segments}) < len(segments):
        raise DamagedError
    return [segment for segment in segments if segment.value != background]


def read_segmentation(frames: Sequence[Frame], what: str, scan: Grid | None) -> Segmentation:
    """A segment's value is its number. It goes into the first layer where it overlaps no other."""
    grid, slices = segmentation_grid(frames, what, scan)
    described, tags = described_segments(frames, what), frames[0].tags
    spare = max((segment.value for segment in described), default=0) + 1  # for a segment numbered 0
    values = {segment.value: segment.value or spare for segment in described}
    layers = [np.zeros(grid.shape, np.min_scalar_type(max(values.values(), default=0)))]
    layer_of = dict.fromkeys(values, 0)
    if tags["SegmentationType"] == "LABELMAP":
        table = np.zeros(2**16, layers[0].dtype)
        table[list(values)] = list(values.values())
        for k, plane in zip(slices, stored_planes(frames), strict=True):
            layers[0][k] = table[plane]
    else:
        half = tags.get("MaximumFractionalValue", 255) / 2 if tags["SegmentationType"] == "FRACTIONAL" else 0.5
        groups = grouped(range(len(frames)), lambda n: frames[n].tags.get("ReferencedSegmentNumber"))
        planes = stored_planes([frames[n] for group in groups for n in group])
        for group in groups:
            if (number := frames[group[0]].tags.get("ReferencedSegmentNumber")) not in values:
                raise DamagedError
            inside = [(slices[n], next(planes) >= half) for n in group]
            is_free = (not any(layer[k][mask].any() for k, mask in inside) for layer in layers)
            layer_of[number] = next((n for n, free in enumerate(is_free) if free), len(layers))
            if layer_of[number] == len(layers):
                check_size(grid.size.tolist(), what, len(layers) + 1)
                layers.append(np.zeros_like(layers[0]))
            for k, mask in inside:
                layers[layer_of[number]][k][mask] = values[number]
    segments = (replace(each, layer=layer_of[each.value], value=values[each.value]) for each in described)
    return Segmentation(tuple(Volume(layer, grid) for layer in layers), tuple(segments))


def _segment(item: Dataset) -> Segment:
    name = str(item.get("SegmentLabel") or "") or None
    return Segment(0, int(item.SegmentNumber), name, _colour(item), terminology=_terminology(item))


def _terminology(item: Dataset) -> str | None:
    """As Slicer keeps it: a context, the category, type and modifier, a context, and the region and its modifier."""

    def code(holder: Dataset | None, keyword: str) -> tuple[Dataset | None, str]:
        found = next(iter(holder.get(keyword) or ()), None) if holder else None
        parts = ("CodingSchemeDesignator", "CodeValue", "CodeMeaning")
        return found, "^".join(re.sub(r"[~^|]", " ", str(found.get(part) or "")) if found else "" for part in parts)

    kind, kind_text = code(item, "SegmentedPropertyTypeCodeSequence")
    region, region_text = code(item, "AnatomicRegionSequence")
    entry = (
        "Segmentation category and type - DICOM master list",
        code(item, "SegmentedPropertyCategoryCodeSequence")[1],
        kind_text,
        code(kind, "SegmentedPropertyTypeModifierCodeSequence")[1],
        "Anatomic codes - DICOM master list",
        region_text,
        code(region, "AnatomicRegionModifierSequence")[1],
    )
    return "~".join(entry) if kind else None


def _colour(item: Dataset) -> tuple[float, ...] | None:
    """From CIELab, which DICOM scales to 16 bits, to sRGB."""
    if not (stored := item.get("RecommendedDisplayCIELabValue")):
        return None
    lightness, a, b = np.array(stored) / 65535 * (100, 255, 255) - (0, 128, 128)
    f = (lightness + 16) / 116 + np.array([a / 500, 0, -b / 200])
    linear = (_XYZ_D50_TO_SRGB @ (_D50 * np.where(f > 6 / 29, f**3, 3 * (6 / 29) ** 2 * (f - 4 / 29)))).clip(0, 1)
    return tuple(np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear).round(3).tolist())
