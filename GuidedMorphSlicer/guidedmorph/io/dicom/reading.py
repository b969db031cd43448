"""A source's chosen volume, or one sentence on why it has none."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from guidedmorph.errors import InputError, UltrasoundOnlyError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.volume import Segmentation, Volume
from guidedmorph.io.dicom.catalogue import DAMAGED, Entry, is_slice, read_catalogue
from guidedmorph.io.dicom.frames import Frame
from guidedmorph.io.dicom.instances import DamagedError, has_dicom_start, read_instance
from guidedmorph.io.dicom.pixels import is_colour, read_values
from guidedmorph.io.dicom.segments import read_segmentation
from guidedmorph.io.dicom.stacks import Phase, Stack, StatedGrid
from guidedmorph.io.files import FilePath, is_among, split_choice
from guidedmorph.io.limits import check_series_size, check_size

ALL = "all"

_MOST_LABELS_IN_A_SLICE = 64


def is_dicom(source: object) -> bool:
    """Whether this is the path of a folder or of a DICOM file, with or without a choice."""
    if not isinstance(source, str | os.PathLike):
        return False
    path = split_choice(source)[0]
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            start = file.read(132)
            return bool(start) and (has_dicom_start(start) or path.suffix.lower() in (".dcm", ".dicom", ".ima"))
    return os.fspath(source) != "" and os.path.isdir(path)


def is_volume(source: FilePath) -> bool:
    """Whether this is DICOM, and no projection such as a mammogram."""
    if not is_dicom(source):
        return False
    path = split_choice(source)[0]
    instance = None if path.is_dir() else read_instance(path)
    return not instance or not is_slice(instance) or "ImagePositionPatient" in instance.tags


def choose(source: FilePath, what: str, holds: str = "any", as_ultrasound: bool = False) -> Entry:
    """Makes every check that the headers allow. Only an ultrasound may be in colour, or lack its geometry."""
    path, choice = split_choice(source)
    entry = read_catalogue(path, what).chosen(choice, what, holds)
    stack = entry.stack
    if entry.series.is_segmentation:
        return entry
    if not as_ultrasound and any(is_colour(frame.instance) for frame in stack.frames):
        raise UltrasoundOnlyError(
            f"The {what} is in colour; give a greyscale series, or an ultrasound under the preset prostate."
        )
    if not as_ultrasound and stack.missing:
        raise UltrasoundOnlyError(
            f"The {what} does not state its {' or '.join(stack.missing)}, so its frames cannot be placed; "
            "export it again with its geometry, or give an ultrasound under the preset prostate."
        )
    check_size(stack.phases[0].grid.size.tolist(), what)
    return entry


def chosen_phase(source: FilePath, count: int, what: str, times_s: Sequence[float] | None = None) -> int:
    """Which of so many phases the source's choice names. It need name none if there is only one."""
    given = split_choice(source)[1].get("phase")
    if count == 1 and given in (None, ALL):
        return 0
    if given and given.isdecimal() and int(given) < count:
        return int(given)
    when = f" (at {', '.join(f'{time:g}' for time in times_s)} s)" if times_s and count <= 12 else ""
    if given == ALL:
        raise InputError(
            f"The {what} must be one volume, not all {count} phases; follow its path with ::phase=0 or another."
        )
    if count == 1:
        raise InputError(f"The {what} has only one phase; leave out ::phase.")
    raise InputError(
        f"The {what} holds {count} phases{when}; follow its path with one of ::phase=0 to ::phase={count - 1}, "
        "or with ::phase=all for a series or a study."
    )


def one_phase(source: FilePath, entry: Entry, what: str) -> Phase:
    stack = _scan(entry, what)
    return stack.phases[chosen_phase(source, len(stack.phases), what, stack.times_s)]


def _scan(entry: Entry, what: str) -> Stack:
    if entry.series.is_segmentation:
        raise InputError(f"The {what} is a segmentation; give the scan itself.")
    return entry.stack


def read_dicom(
    source: FilePath, what: str, *, holds: str = "any", as_ultrasound: bool = False, scan: Grid | None = None
) -> Volume | Segmentation:
    """A SEG is put on the grid of its `scan`, if that is given and its frames lie on it."""
    entry = choose(source, what, holds, as_ultrasound)
    if entry.series.is_segmentation and holds != "scan":
        with refusing_damage(what):
            labels = read_segmentation(entry.stack.frames, what, scan)
        if isinstance(scan, StatedGrid) and not labels.layers[0].grid.lies_on(scan):  # else only its UIDs are new
            _check_same_frame(entry.stack.frames[0], scan, what)
        return labels
    volume = read_phase(one_phase(source, entry, what), what)
    if holds == "labels" and len(np.unique(volume.values[len(volume.values) // 2])) > _MOST_LABELS_IN_A_SLICE:
        raise InputError(
            f"The {what} is a DICOM scan with no SEG beside it; give a SEG or a label map, "
            "which Slicer can make from an RTSTRUCT."
        )
    return volume


def _check_same_frame(frame: Frame, scan: StatedGrid, what: str) -> None:
    """Two examinations usually overlap in space, so the place of an outline does not show whose it is."""
    if scan.frame_of_reference and frame.frame_of_reference not in (None, scan.frame_of_reference):
        raise InputError(
            f"The {what} is a SEG of another examination than its scan, by its frame of reference; "
            "give the SEG that was drawn on this scan."
        )


def read_phase(phase: Phase, what: str) -> Volume:
    with refusing_damage(what):
        return Volume(read_values(phase.frames), phase.grid)


def read_phases(source: FilePath, what: str) -> tuple[tuple[Volume, ...], tuple[float, ...] | None]:
    """Every phase, and their times in seconds where the tags give them."""
    stack = _scan(choose(source, what, "scan"), what)
    check_series_size(len(stack.phases), sum(math.prod(phase.grid.shape) for phase in stack.phases), what)
    return tuple(read_phase(phase, what) for phase in stack.phases), stack.times_s


def start_times_s(sources: Sequence[object], what: str) -> tuple[float, ...] | None:
    """When each began, after the earliest, if all are DICOM volumes of one study that began at different times."""
    paths = [source for source in sources if isinstance(source, str | os.PathLike) and is_dicom(source)]
    if not len(paths) == len(sources) > 1:
        return None
    phases: list[Sequence[Frame]] = [one_phase(path, choose(path, what, "scan"), what).frames for path in paths]
    starts = [min(frame.acquired_s or 0 for frame in frames) for frames in phases]
    studies = {frames[0].tags.get("StudyInstanceUID") for frames in phases}
    if len(studies) > 1 or not all(starts) or len(set(starts)) < len(starts) or max(starts) - min(starts) > 6 * 3600:
        return None
    return tuple(round(start - min(starts), 3) for start in starts)


def check_outside(path: Path, sources: Iterable[FilePath]) -> None:
    """Refuse an output that would lie in a DICOM folder among the sources, or beside the slices of a series."""
    for source in filter(is_dicom, sources):
        given = split_choice(source)[0].absolute()
        instance = None if given.is_dir() else read_instance(given)
        if instance and (instance.is_directory or (is_slice(instance) and is_volume(source))):
            given = given.parent
        if given.is_dir() and is_among(path, [given]):
            raise InputError("The output would lie inside the folder of a DICOM input; choose a place outside it.")


@contextmanager
def refusing_damage(what: str) -> Iterator[None]:
    try:
        yield
    except DamagedError:
        raise InputError(f"The {what} {DAMAGED}.") from None
