"""From the frames of one series to its volumes, or to the reason why they make none."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import RAS_LPS, Array
from guidedmorph.io.dicom.frames import Frame, axes_lps
from guidedmorph.io.dicom.pixels import encoded

SAME_PLACE_MM = 0.02
_ROUNDING_MM = 0.15  # some scanners write positions to a tenth of a millimetre
_SAME_DIRECTION = 1e-3
_LOCALIZER_SLICES = 16
_COPY_AGAIN = "copy or export the whole series again"

_CONTRASTS: dict[str, Callable[[Frame], Hashable]] = {
    "image type": lambda frame: frame.first_of("FrameType", "ImageType"),
    "echo time": lambda frame: frame.first_of("EffectiveEchoTime", "EchoTime"),
    "b-value": lambda frame: frame.tags.get("DiffusionBValue"),
    "sequence": lambda frame: frame.tags.get("SequenceName"),  # Siemens' only public sign of a b-value
    "component": lambda frame: frame.tags.get("ComplexImageComponent"),
}
_ORDERS: tuple[Callable[[Frame], Any], ...] = (
    lambda frame: frame.acquired_s,
    lambda frame: frame.tags.get("TriggerTime"),
    lambda frame: frame.tags.get("AcquisitionNumber"),
    lambda frame: (frame.tags["InstanceNumber"], frame.index) if "InstanceNumber" in frame.tags else None,
)


class NoVolumeError(Exception):
    """Its text continues "The fixed image ...", with the cause and what to do."""


@dataclass(frozen=True, eq=False)
class StatedGrid(Grid):
    """A grid as DICOM states it, whose coordinates hold within one frame of reference."""

    frame_of_reference: str | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False, repr=False)
class Phase:
    frames: Sequence[Frame]  # along k
    grid: Grid


@dataclass(frozen=True, eq=False, repr=False)
class Stack:
    """The frames of a series that share an orientation and a contrast: one volume, or its phases."""

    frames: Sequence[Frame]
    phases: Sequence[Phase] = ()
    times_s: tuple[float, ...] | None = None
    missing: tuple[str, ...] = ()  # which of "spacing" and "orientation" the grid only assumes
    contrast: str = ""  # what sets it apart from the series' other stacks
    problem: str = ""
    is_aside: bool = False  # a localizer or a lone picture, which nobody would mean by naming the folder


def grouped[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def stacks_of(frames: Sequence[Frame]) -> list[Stack]:
    frames = _without_copies(frames)
    planes = by_orientation(frames)
    if _is_localizer(planes):
        problem = (
            f"holds slices in {len(planes)} orientations, as a localizer does, so it is not one volume; "
            "give a diagnostic series"
        )
        return [Stack(frames, problem=problem, is_aside=True)]
    stacks = []
    for plane in planes:
        for alike in grouped(plane, _kind):
            for part, contrast in _by_contrast(alike):
                stack = replace(_stack(part), contrast=contrast)
                is_lone = len(plane) == 1 or (stack.missing and part[0].tags.get("Modality") != "US")
                stacks.append(replace(stack, is_aside=stack.is_aside or bool(is_lone)))
    return stacks


def _is_localizer(planes: Sequence[Sequence[Frame]]) -> bool:
    """A few slices in each of several orientations. A volume may come with one picture that shows where it lies."""
    *others, longest = sorted(len({frame.position_lps for frame in plane}) for plane in planes)
    names_its_stacks = "StackID" in planes[0][0].tags and planes[0][0].instance.frame_count > 1
    is_one_volume = not others or (others == [1] and longest > 3)
    return longest < _LOCALIZER_SLICES and not (is_one_volume or names_its_stacks)


def by_orientation(frames: Sequence[Frame]) -> list[list[Frame]]:
    planes: list[list[Frame]] = []
    directions = np.empty((0, 6))
    for group in grouped(frames, lambda frame: frame.orientation_lps):
        own = np.array(group[0].orientation_lps or (0,) * 6)
        if len(near := np.flatnonzero(np.abs(directions - own).max(1) < _SAME_DIRECTION)):
            planes[near[0]] += group
        else:
            planes.append(group)
            directions = np.vstack([directions[: _LOCALIZER_SLICES**2], own])
    return planes


def _kind(frame: Frame) -> Hashable:
    """Frames that differ in any of these are never one volume."""
    is_clip = frame.position_lps is None and frame.instance.frame_count > 1
    scale = tuple(round(math.log(step), 3) for step in frame.spacing_mm or ())  # 0.9375 itself could round either way
    stack = frame.tags.get("StackID") if frame.instance.frame_count > 1 else None
    return frame.shape, scale, frame.position_lps is None, stack, frame.instance.path if is_clip else None


def _without_copies(frames: Sequence[Frame]) -> list[Frame]:
    """A copy has its original's place, number and pixels. UIDs prove nothing: anonymisers renew and repeat them."""
    suspects = {frame for alike in grouped(frames, _circumstances) if len(alike) > 1 for frame in alike}
    compared = [frame for frame in frames if frame in suspects]  # file by file
    digests = dict(zip(compared, map(hash, encoded(compared)), strict=True))
    kept = [same[0] for same in grouped(frames, lambda f: (_circumstances(f), digests[f]) if f in suspects else f)]
    return sorted(kept, key=lambda frame: (frame.tags.get("InstanceNumber", 0), frame.index))


def _circumstances(frame: Frame) -> Hashable:
    told = (read(frame) for read in (_time_index, *_ORDERS, *_CONTRASTS.values()))
    return frame.position_lps, frame.orientation_lps, frame.index, *told


def _by_contrast(frames: list[Frame]) -> list[tuple[list[Frame], str]]:
    """Echoes, b-values, and magnitude and phase images share their places, but are no phases of one another."""
    differing = {name: read for name, read in _CONTRASTS.items() if len(set(map(read, frames))) > 1}
    if not differing or len({frame.position_lps for frame in frames}) == len(frames):
        return [(frames, "")]
    parts = grouped(frames, lambda frame: tuple(read(frame) for read in differing.values()))
    return [(part, ", ".join(f"{name} {_shown(read(part[0]))}" for name, read in differing.items())) for part in parts]


def _shown(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value or "unstated").replace("\\", " ")[:60]


def _stack(frames: list[Frame]) -> Stack:
    first = frames[0]
    kinds = first.tags.get("ImageType", "").split("\\")
    try:
        if "LOCALIZER" in kinds:
            return Stack(frames, problem="is a localizer, not a volume; give a diagnostic series", is_aside=True)
        if "MOSAIC" in kinds:
            raise NoVolumeError("is a mosaic, with many slices in each picture; convert it with dcm2niix")
        if len(frames) == 1:
            raise NoVolumeError(
                "is a single 2D picture, not a volume; give a series of slices, or use match for a mammogram"
            )
        if first.position_lps is None or first.orientation_lps is None:
            return _unplaced(frames)
        if (axes := axes_lps(first)) is None:
            raise NoVolumeError("states an orientation that is not two perpendicular directions; export it again")
        phases = [Phase(each, _grid(each, axes)) for each in _phases(frames, axes[:, 2])]
        if not all(phases[0].grid.contains(phase.grid.centre_ras) for phase in phases):
            raise NoVolumeError(f"has phases that cover different places; {_COPY_AGAIN}")
    except NoVolumeError as error:
        return Stack(frames, problem=str(error))
    stated = {"spacing": first.spacing_mm, "orientation": first.is_in_patient}
    return Stack(frames, phases, _times_s(phases), tuple(name for name, known in stated.items() if not known))


def _unplaced(frames: list[Frame]) -> Stack:
    """Frames with no positions, in their stored order. Nothing says which way they run."""
    first = frames[0]
    numbers = [frame.tags.get("InstanceNumber", 0) for frame in frames]
    if first.instance.frame_count == 1 and (np.diff(numbers) != 1).any():
        raise NoVolumeError(f"has pictures that state no position and are not numbered one by one; {_COPY_AGAIN}")
    step_mm = abs(first.tags.get("SpacingBetweenSlices", 0))
    is_spaced = first.spacing_mm and 0 < step_mm < 1e3
    spacing_mm = (*(first.spacing_mm or (1, 1)), step_mm if is_spaced else 1)
    grid = Grid.from_lps((*first.shape[::-1], len(frames)), (0, 0, 0), spacing_mm, np.eye(3))
    return Stack(frames, [Phase(frames, grid)], missing=("orientation",) if is_spaced else ("spacing", "orientation"))


def _time_index(frame: Frame) -> Any:
    return frame.first_of("TemporalPositionIndex", "TemporalPositionIdentifier")


def _phases(frames: list[Frame], normal_lps: Array) -> list[list[Frame]]:
    """Each in order along the normal."""
    indexed = grouped(frames, _time_index)
    if len(indexed) > 1 and all(_time_index(group[0]) is not None for group in indexed) and max(map(len, indexed)) > 1:
        indexed.sort(key=lambda group: _time_index(group[0]))
        phases = [phase for group in indexed for phase in _repeats(group, normal_lps)]
    else:
        phases = _repeats(frames, normal_lps)
    if len(counts := sorted({len(phase) for phase in phases})) > 1:
        raise NoVolumeError(f"lacks slices: its phases have from {counts[0]} to {counts[-1]}; {_COPY_AGAIN}")
    return phases


def _repeats(frames: list[Frame], normal_lps: Array) -> list[list[Frame]]:
    """The first frame taken at each place, the second, and so on."""
    heights_mm = np.array([frame.position_lps for frame in frames]) @ normal_lps
    order = np.argsort(heights_mm, kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(heights_mm[order]) > SAME_PLACE_MM) + 1)
    places = [[frames[n] for n in run] for run in runs]
    fewest, most = min(map(len, places)), max(map(len, places))
    if fewest < most:
        raise NoVolumeError(
            f"lacks slices or has extra ones: some places have {most} pictures and others {fewest}; {_COPY_AGAIN}"
        )
    if most == 1:
        return [[frame for (frame,) in places]]
    # Past midnight the clock starts again, and many files have no date, or the first day's.
    is_past_midnight = np.ptp([frame.acquired_s or 0 for frame in frames]) > 12 * 3600
    for read in _ORDERS[1:] if is_past_midnight else _ORDERS:
        if all(len(set(map(read, place)) - {None}) == most for place in places):
            return [list(phase) for phase in zip(*(sorted(place, key=read) for place in places), strict=True)]
    raise NoVolumeError(
        f"has {most} different pictures of each place, and nothing to order them by; give one set alone"
    )


def _grid(frames: Sequence[Frame], axes: Array) -> Grid:
    """Under a tilted gantry, k is not normal to the slices. The grid keeps that shear, so nothing is resampled."""
    if len(frames) == 1:
        raise NoVolumeError("shows one slice over time, not a volume; give a 3D series")
    positions = np.array([frame.position_lps for frame in frames])
    gaps_mm = np.diff(positions @ axes[:, 2])
    tolerance_mm = min(max(_ROUNDING_MM, 0.02 * gaps_mm.min()), 0.25 * gaps_mm.min())
    for step in (gaps_mm.mean() * axes[:, 2], (positions[-1] - positions[0]) / len(gaps_mm)):
        off_mm = positions - positions[0] - np.outer(range(len(frames)), step)
        if np.linalg.norm(off_mm, axis=1).max() <= tolerance_mm:
            _check_none_skipped(frames, gaps_mm.mean())
            return plane_grid(frames[0], axes, positions[0], step, len(frames))
    if np.abs(off_mm @ axes[:, 2]).max() <= tolerance_mm:
        raise NoVolumeError("has slices that are shifted sideways against each other; give the scanner's own series")
    steps = gaps_mm / gaps_mm.min()
    if np.abs(steps - steps.round()).max() < 0.1 and 0 < (steps > 1.5).sum() <= (len(steps) + 1) // 3:
        lacking = int(steps.round().sum()) - len(steps)
        raise NoVolumeError(
            f"lacks {lacking} {'slice' if lacking == 1 else 'slices'}: it has a gap of {gaps_mm.max():.3g} mm after "
            f"slice {gaps_mm.argmax() + 1}, where others are {gaps_mm.min():.3g} mm apart; {_COPY_AGAIN}"
        )
    raise NoVolumeError(
        f"has unevenly spaced slices, from {gaps_mm.min():.3g} to {gaps_mm.max():.3g} mm apart; "
        "copy any missing ones, or give an evenly spaced reconstruction"
    )


def _check_none_skipped(frames: Sequence[Frame], gap_mm: float) -> None:
    """Losing every other file leaves an even spacing, but not the stated one."""
    stated_mm = abs(frames[0].tags.get("SpacingBetweenSlices", 0))
    strides = {abs(b.tags.get("InstanceNumber", 0) - a.tags.get("InstanceNumber", 0)) for a, b in pairwise(frames)}
    if len(strides) == 1 and (stride := strides.pop()) > 1 and abs(stride * stated_mm - gap_mm) < 0.02 * gap_mm:
        raise NoVolumeError(f"lacks slices: it has one in {stride:.0f} of those that its tags describe; {_COPY_AGAIN}")


def plane_grid(frame: Frame, axes: Array, origin_lps: Array, step_lps: Array, count: int) -> Grid:
    ijk_to_lps = np.eye(4)
    ijk_to_lps[:3] = np.column_stack([axes[:, :2] * (frame.spacing_mm or (1, 1)), step_lps, origin_lps])
    return StatedGrid((count, *frame.shape), RAS_LPS @ ijk_to_lps, frame.frame_of_reference)


def _times_s(phases: Sequence[Phase]) -> tuple[float, ...] | None:
    """When each phase began, after the first."""
    for read, seconds in ((_ORDERS[0], 1.0), (_ORDERS[1], 0.001)) if len(phases) > 1 else ():
        times = [[read(frame) for frame in phase.frames] for phase in phases]
        if all(None not in each for each in times) and (np.diff(starts := [min(each) for each in times]) > 0).all():
            return tuple(round((start - starts[0]) * seconds, 3) for start in starts)
    return None
