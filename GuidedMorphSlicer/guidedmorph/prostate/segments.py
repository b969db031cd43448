"""Which of an outline's segments make up the gland."""

import re
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.masks import box_of, cropped
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Segment, Segmentation, Volume

type Choice = Sequence[str | int] | str | int
"""Segments by name or by label value."""

MAX_SEGMENTS = 50
LEAST_CONTACT = 0.25  # of a zone's surface; a bladder or a seminal vesicle touches the gland with less

_SMALL_SHARE = 0.05
_MOST_BULGE_MM = 6.0
_MOST_STALK_MM2 = 80.0
_WHOLE = re.compile(r"(mri?|t2|us|trus)? ?(whole ?)?(prostate|gland|prostate ?gland|wg)( (mri?|t2|us|trus))?")
_NEIGHBOUR = re.compile(r"bladder|vesic|rect(um|al)|neurovasc|\b(sv|nvb)\b")


def gland_among(labels: Segmentation, choice: Choice | None, what: str, option: str) -> tuple[Volume, list[str]]:
    """Booleans cropped to their box, and a note if any segment was joined or left out."""
    boxes = [box for layer in labels.layers if (box := box_of(layer.values))]
    if len(labels.segments) > MAX_SEGMENTS:
        raise InputError(f"The {what} holds over {MAX_SEGMENTS} different values; give a label map, not a scan.")
    parts: dict[Segment, Array] = {}
    if boxes:
        box = tuple(slice(min(s.start for s in axis), max(s.stop for s in axis)) for axis in zip(*boxes, strict=True))
        grid = labels.layers[0].grid.block(box)
        parts = {s: labels.layers[s.layer].values[box] == s.value for s in labels.segments}
    if choice is not None:
        parts = {segment: parts[segment] for segment in _chosen(labels.segments, choice, what) if parts}
    parts = {segment: inside for segment, inside in parts.items() if inside.any()}
    if not parts:
        raise InputError(f"The {what} is empty; outline the gland with guidedmorph outline or in Segment Editor.")
    if choice is not None or len(parts) == 1:
        inside, notes = np.logical_or.reduce(list(parts.values())), []
    else:
        inside, used = _joined(parts, grid, what, option)
        notes = [
            f"Of its {len(parts)} segments, the gland was taken to be label{'s' * (len(used) > 1)} {_values(used)}."
        ]
    return cropped(Volume(inside, grid)) or Volume(inside, grid), notes


def _chosen(segments: Sequence[Segment], choice: Choice, what: str) -> list[Segment]:
    found = []
    for number, wanted in enumerate([choice] if isinstance(choice, str | int) else choice, 1):
        text = str(wanted).strip().casefold()
        matches = [s for s in segments if (s.name or "").strip().casefold() == text]
        matches = matches or [s for s in segments if str(s.value) == text]
        if len(matches) != 1:
            raise InputError(
                f"The {what} has {'several segments' if matches else 'no segment'} for choice {number}; "
                f"give a segment's own name, or one of the label values {_values(segments)}."
            )
        found += matches
    return found


def _joined(parts: dict[Segment, Array], grid: Grid, what: str, option: str) -> tuple[Array, list[Segment]]:
    """Start from the segment that is named as the gland, or else the largest, and add what lies snugly against it."""
    names = {segment: re.sub(r"[\W_]+", " ", segment.name or "").strip().casefold() for segment in parts}
    sizes = {segment: int(np.count_nonzero(inside)) for segment, inside in parts.items()}
    left = sorted((s for s in parts if not _NEIGHBOUR.search(names[s])), key=lambda segment: -sizes[segment])
    named = [segment for segment in left if _WHOLE.fullmatch(names[segment])]
    is_clear = bool(left) and len(named) <= 1
    used = (named or left)[:1]
    if is_clear:
        left.remove(used[0])
        gland, small = parts[used[0]].copy(), _SMALL_SHARE * sizes[used[0]]
        for segment in [s for s in left if np.count_nonzero(parts[s] & gland) > sizes[s] / 2]:
            left.remove(segment)  # drawn over the gland, in another layer
            is_clear &= bool(named) or sizes[segment] < 0.8 * sizes[used[0]]
        while snug := next((s for s in left if _contact(parts[s], gland, grid) >= LEAST_CONTACT), None):
            left.remove(snug)
            used.append(snug)
            gland |= _without_stalk(parts[snug], gland, grid) if sizes[snug] <= 3 * small else parts[snug]
        is_clear &= bool(named) or all(sizes[segment] <= small for segment in left)
    if not is_clear:
        voxel_ml = grid.spacing_mm.prod() / 1000
        listed = ", ".join(f"label {segment.value} with {size * voxel_ml:.1f} ml" for segment, size in sizes.items())
        raise InputError(
            f"The {what} holds segments that do not make one gland ({listed}); "
            f"give the names or values of the gland's own with {option}."
        )
    return gland, used


def _contact(part: Array, gland: Array, grid: Grid) -> float:
    """The share of the part's surface that faces the gland."""
    box = _widened(part, 1)
    part, gland = np.pad(part[box], 1), np.pad(gland[box], 1)
    touching = whole = 0.0
    for axis, voxel_mm in enumerate(grid.spacing_mm[::-1]):
        for way in (-1, 1):
            beside = np.roll(part, way, axis) & ~part
            touching += np.count_nonzero(beside & gland) / voxel_mm
            whole += np.count_nonzero(beside) / voxel_mm
    return touching / whole


def _without_stalk(part: Array, gland: Array, grid: Grid) -> Array:
    """A lesion fills the notch that it left in the gland, but a urethra runs on beyond the apex."""
    box = _widened(part, 1)
    between = gland.copy()
    for axis in range(3):
        from_end = np.flip(np.logical_or.accumulate(np.flip(gland, axis), axis), axis)
        between |= np.logical_or.accumulate(gland, axis) & from_end
    beyond_mm = ndimage.distance_transform_edt(~between[box], sampling=grid.spacing_mm[::-1])[part[box]].max()
    beyond_mm3 = np.count_nonzero(part & ~between) * grid.spacing_mm.prod()
    is_stalk = beyond_mm > _MOST_BULGE_MM and beyond_mm3 / beyond_mm < _MOST_STALK_MM2
    return part & between if is_stalk else part


def _widened(inside: Array, voxels: int) -> tuple[slice, ...]:
    return tuple(slice(max(0, along.start - voxels), along.stop + voxels) for along in box_of(inside) or ())


def _values(segments: Sequence[Segment]) -> str:
    return ", ".join(str(value) for value in sorted({segment.value for segment in segments}))
