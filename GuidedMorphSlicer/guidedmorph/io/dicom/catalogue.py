"""The series that a path holds, and the one that a choice picks."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.io.dicom.frames import Frame, axes_lps, frames_of
from guidedmorph.io.dicom.instances import DamagedError, Instance, Tags, parsing, read_instance
from guidedmorph.io.dicom.pixels import check_pixels, why_undecodable
from guidedmorph.io.dicom.stacks import Stack, grouped, stacks_of
from guidedmorph.io.files import Choice
from guidedmorph.io.limits import MAX_AXIS_VOXELS, MAX_SERIES_VOXELS

MAX_FILES = 100_000
MAX_FRAMES = 100_000
DAMAGED = "has a truncated or damaged DICOM file; copy or export it again"

_DOUBTFUL = (
    "has a truncated or damaged file in its folder, which may be one of its slices; "
    "copy the series again, or remove the file if it is none"
)
_MOST_LISTED = 12
_MODALITIES = ("MR", "US", "CT", "PT", "NM", "MG", "DX", "CR", "OT", "SEG", "RTSTRUCT", "RTDOSE", "SR", "PR", "KO")

type Listing = tuple[tuple[str, int, int, int], ...]  # each file's path, size and times of change


@dataclass(frozen=True, eq=False, repr=False)
class Series:
    instances: Sequence[Instance]
    patient: int  # counted from 1, as is the study, which goes by date
    study: int
    has_unreadable_neighbour: bool  # which may be one of its slices

    @property
    def tags(self) -> Tags:
        return self.instances[0].tags

    @property
    def number(self) -> str:
        number = self.tags.get("SeriesNumber", 0.0)
        return f"{number:.0f}" if isinstance(number, float) else "0"

    @property
    def modality(self) -> str:
        return self.tags["Modality"] if self.tags.get("Modality") in _MODALITIES else "other"

    @property
    def is_segmentation(self) -> bool:
        return "SegmentationType" in self.tags

    @cached_property
    def stacks(self) -> list[Stack]:
        images = [i for i in self.instances if i.pixels_at is not None or i.groups_at is not None]
        try:
            if self.has_unreadable_neighbour:
                return [Stack((), problem=_DOUBTFUL)]
            if any(instance.is_damaged for instance in self.instances):
                raise DamagedError
            if not images:
                advice = (
                    "convert it to a SEG or a label map in Slicer" if self.modality == "RTSTRUCT" else "give a scan"
                )
                return [
                    Stack((), problem=f"holds no pixels (its modality is {self.modality}); {advice}", is_aside=True)
                ]
            with parsing():
                if problem := self._excess(images):
                    return [Stack((), problem=problem)]
                files = [frames_of(instance) for instance in images]
                for frames in files:
                    check_pixels(frames[0].instance)
                if self.is_segmentation:
                    copies = grouped(files, lambda frames: frames[0].tags.get("SOPInstanceUID"))
                    return [_if_readable(Stack(same[0])) for same in copies]
                return list(map(_if_readable, stacks_of([frame for frames in files for frame in frames])))
        except DamagedError:
            return [Stack((), problem=DAMAGED)]

    def _excess(self, images: Sequence[Instance]) -> str:
        claims = [(image.tags["Columns"], image.tags["Rows"], image.frame_count) for image in images]
        columns, rows, _ = max(claims, key=lambda claim: max(claim[:2]))
        if min(count for *_, count in claims) < 1:
            raise DamagedError
        frames, voxels = sum(count for *_, count in claims), sum(i * j * k for i, j, k in claims)
        is_too_wide = max(columns, rows) > MAX_AXIS_VOXELS and frames > 1
        if is_too_wide or frames > MAX_FRAMES or voxels > MAX_SERIES_VOXELS * (8 if self.is_segmentation else 1):
            return (
                f"claims {frames} frames of {columns} x {rows} pixels, over the limit of {MAX_AXIS_VOXELS} on an axis, "
                f"{MAX_FRAMES:,} frames or {MAX_SERIES_VOXELS // 10**9} billion voxels; crop it or split it"
            )
        return ""


def _if_readable(stack: Stack) -> Stack:
    for instance in () if stack.problem else {frame.instance for frame in stack.frames}:
        problem = why_undecodable(instance)
        if "ModalityLUTType" in instance.tags:
            problem = "maps its values through a table, which is not applied; save it from Slicer as NRRD"
        if problem:
            return Stack(stack.frames, problem=problem, is_aside=stack.is_aside)
    return stack


@dataclass(frozen=True, eq=False, repr=False)
class Entry:
    series: Series
    stack: Stack
    choice: str  # what follows the path to pick it

    @property
    def summary(self) -> str:
        """Free text can name a patient, so this holds none."""
        stack, words = self.stack, [self.series.modality]
        if stack.phases:
            words += [plane_of(stack.frames[0]), " x ".join(map(str, stack.phases[0].grid.size))]
            words += [f"{len(stack.phases)} phases"] * (len(stack.phases) > 1)
        return ", ".join(filter(None, [*words, stack.contrast, "unusable" if stack.problem else ""]))


@dataclass(frozen=True, eq=False, repr=False)
class Catalogue:
    series: Sequence[Series]
    other_files: int
    damaged_files: int
    named: Path | None = None  # the file that was given, if it was no folder

    def entries(self, choice: Choice) -> list[Entry]:
        """Those that fit the choice. Only their series' frames are parsed."""
        found = []
        for same in grouped(self.series, lambda series: (series.study, series.number)):
            study, number = str(same[0].study), same[0].number
            fitting = [
                s
                for s in same
                if choice.get("series", number).lstrip("0") in (number.lstrip("0"), s.tags.get("SeriesInstanceUID"))
            ]
            if choice.get("study", study) != study or not fitting:
                continue
            is_shared = any(other.number == number and other not in same for other in self.series)
            parts = [(series, stack) for series in same for stack in series.stacks]
            for part, (series, stack) in enumerate(parts, 1):
                words = [f"study={study}"] * is_shared + [f"series={number}"] + [f"part={part}"] * (len(parts) > 1)
                if series in fitting and choice.get("part", str(part)) == str(part):
                    found.append(Entry(series, stack, "::" + "::".join(words)))
        if self.named is not None and "part" not in choice:
            return [e for e in found if any(f.instance.path == self.named for f in e.stack.frames)] or found
        return found

    def chosen(self, choice: Choice, what: str, holds: str) -> Entry:
        """`holds` is "scan", "labels" or "any". It settles between a series and the SEG that lies beside it."""
        if not self.series:
            if self.damaged_files:
                raise InputError(f"The {what} {DAMAGED}.")
            raise InputError(f"The {what} is a folder with no DICOM images; give a DICOM series, or an image file.")
        if "." not in choice.get("series", "") and (patients := self._patients_with_volumes()) > 1:
            raise InputError(
                f"The {what} is a folder that holds {patients} patients; give one patient's folder, one file of the "
                "series, or FOLDER::series=ITS_UID."
            )
        fitting = self.entries(choice)
        if not fitting:
            raise InputError(f"The {what} has no such study, series or part; {self._how_to_choose(self.entries({}))}.")
        meant = [entry for entry in fitting if not entry.stack.is_aside] or fitting
        if holds != "any":
            meant = [entry for entry in meant if entry.series.is_segmentation == (holds == "labels")] or meant
        if len(meant) > 1 and not all(entry.stack.problem for entry in meant):
            raise InputError(f"The {what} holds {len(meant)} volumes; {self._how_to_choose(meant)}.")
        if len({entry.series for entry in meant}) > 3 and all(len(entry.stack.frames) == 1 for entry in meant):
            raise InputError(
                f"The {what} holds {len(meant)} pictures that are each a series of their own, as some anonymisers "
                "leave slices; export it again with one Series Instance UID."
            )
        if meant[0].stack.problem:
            raise InputError(f"The {what} {meant[0].stack.problem}.")
        return meant[0]

    def _patients_with_volumes(self) -> int:
        """A stray picture or report of someone else can be mistaken for nothing."""
        if len({series.patient for series in self.series}) == 1:
            return 1
        return len({series.patient for series in self.series if not all(stack.is_aside for stack in series.stacks)})

    @staticmethod
    def _how_to_choose(entries: Sequence[Entry]) -> str:
        listed = [f"{entry.choice} ({entry.summary})" for entry in entries[:_MOST_LISTED]]
        more = " or another" if len(entries) > _MOST_LISTED else ""
        return f"follow its path with {' or '.join(listed)}{more}, which guidedmorph inspect describes"


def plane_of(frame: Frame) -> str:
    axes = axes_lps(frame) if frame.is_in_patient else None
    return "" if axes is None else ("sagittal", "coronal", "axial")[np.abs(axes[:, 2]).argmax()]


def read_catalogue(path: Path, what: str) -> Catalogue:
    """A folder with all that lies below it; a slice with the rest of its series; or a multi-frame file alone."""
    path = path.absolute()
    if path.is_dir():
        return _catalogue(_listing(path, what, is_deep=True))
    instance = read_instance(path)
    if instance and instance.is_directory:
        return _catalogue(_listing(path.parent, what, is_deep=True))
    if not instance or instance.is_damaged:
        raise InputError(f"The {what} {DAMAGED}.")
    if not is_slice(instance):
        status = path.stat()
        return _catalogue(((os.fspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns),))
    around = _catalogue(_listing(path.parent, what, is_deep=False))
    own = [series for series in around.series if _identity(series.instances[0]) == _identity(instance)]
    return Catalogue(own, 0, around.damaged_files, path)


def is_slice(instance: Instance) -> bool:
    """Whether naming this file means its series."""
    tags = instance.tags
    return "Rows" in tags and tags.get("NumberOfFrames", 1) == 1 and "SegmentationType" not in tags


def forget() -> None:
    _catalogue.cache_clear()


def _listing(folder: Path, what: str, is_deep: bool) -> Listing:
    try:
        files = list(islice(_files(os.fspath(folder), is_deep, set()), MAX_FILES + 1))
    except OSError as error:
        raise InputError(f"The {what} cannot be opened ({error.strerror}); check its path and permissions.") from None
    if len(files) > MAX_FILES:
        raise InputError(f"The {what} is a folder of over {MAX_FILES:,} files; give the folder of one study or series.")
    return tuple(sorted(files))


def _files(folder: str, is_deep: bool, seen: set[str]) -> Iterator[tuple[str, int, int, int]]:
    seen.add(os.path.realpath(folder))
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_file():
                status = entry.stat()
                yield entry.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            elif entry.is_dir():
                if is_deep and not entry.name.startswith(".") and os.path.realpath(entry) not in seen:
                    yield from _files(entry.path, is_deep, seen)
            elif entry.is_symlink() and not os.path.exists(entry):  # it may have been a slice
                yield entry.path, 0, 0, 0


@lru_cache(maxsize=4)
def _catalogue(listing: Listing) -> Catalogue:
    """Remembered while no file changes, since a job asks several things of each input."""
    read = [read_instance(Path(path)) for path, *_ in listing]
    found = [instance for instance in read if instance]
    # A header that ends before Rows may have ended within the tags that say whose it is.
    unreadable = {instance for instance in found if instance.is_damaged and "Rows" not in instance.tags}
    instances = [
        instance for instance in found if instance.tags and not (instance.is_directory or instance in unreadable)
    ]
    doubtful = {instance.path.parent for instance in unreadable}
    groups = sorted(grouped(instances, _identity), key=lambda group: _place(group[0].tags))
    patients: dict[str, int] = {}
    studies: dict[tuple[str, ...], int] = {}
    series = []
    for group in groups:
        patient, study, _ = _identity(group[0])
        series.append(
            Series(
                sorted(group, key=lambda instance: str(instance.tags.get("SOPInstanceUID"))),
                patients.setdefault(patient, len(patients) + 1),
                studies.setdefault((patient, study), len(studies) + 1),
                any(instance.path.parent in doubtful for instance in group) if doubtful else False,
            )
        )
    return Catalogue(series, len(read) - len(instances) - len(unreadable), len(unreadable))


def _identity(instance: Instance) -> tuple[str, str, str]:
    tags = instance.tags
    patient = tags.get("PatientID") or tags.get("PatientName", "")
    return patient, tags.get("StudyInstanceUID", ""), tags.get("SeriesInstanceUID") or str(tags.get("SeriesNumber"))


def _place(tags: Tags) -> tuple[object, ...]:
    number = tags.get("SeriesNumber")
    when = (tags.get(keyword, "") for keyword in ("StudyDate", "StudyTime", "StudyInstanceUID"))
    return *when, number if isinstance(number, float) else 0, tags.get("SeriesInstanceUID", "")
