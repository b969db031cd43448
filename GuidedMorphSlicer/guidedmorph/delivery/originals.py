"""Finding a result's scans again among the user's files, by their values. A result itself names no patient."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from pydicom.dataset import Dataset

from guidedmorph import inputs
from guidedmorph.delivery.scans import Instance, Scan, has_voxels_of, reindexed
from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.volume import Volume
from guidedmorph.io.dicom.catalogue import read_catalogue
from guidedmorph.io.dicom.frames import Frame
from guidedmorph.io.dicom.instances import parsing
from guidedmorph.io.dicom.reading import choose, is_dicom, read_phase, refusing_damage
from guidedmorph.io.dicom.stacks import Phase
from guidedmorph.io.files import split_choice
from guidedmorph.io.previous import scan_checksum

if TYPE_CHECKING:
    from guidedmorph.inputs import ImageSource

type ScanSource = ImageSource | Sequence[ImageSource]


@dataclass(eq=False)
class _Candidate:
    grid: Grid
    phase: Phase | None = None  # if it is DICOM
    is_placed: bool = False  # whether its files state the grid
    volume: Volume | None = None  # once it has been read
    is_taken: bool = False

    @property
    def series(self) -> tuple[Any, ...]:
        tags = self.phase.frames[0].tags if self.phase else {}
        return tags.get("PatientID"), tags.get("StudyInstanceUID"), tags.get("SeriesInstanceUID")


class Originals:
    """Every volume that some sources hold. Only those of a size that is looked for are read."""

    def __init__(self, sources: Sequence[ImageSource], what: str, *, is_ultrasound: bool = False) -> None:
        self._what, self._problems = what, list[str]()
        phases: dict[Phase, bool] = {}
        files: set[str] = set()  # a list may name every slice, and each would have its folder listed again
        for source in filter(is_dicom, sources):
            if os.path.abspath(str(source)) not in files:
                found = dict(self._phases(source))
                files |= {str(frame.instance.path) for phase in found for frame in phase.frames}
                phases |= found
        self._candidates = [_Candidate(phase.grid, phase, is_placed) for phase, is_placed in phases.items()]
        for source in (source for source in sources if not is_dicom(source)):
            volume = _ultrasound(source) if is_ultrasound else inputs.as_scan(source, what)
            self._candidates.append(_Candidate(volume.grid, volume=volume))

    def find(self, grid: Grid, checksum: int, name: str) -> Scan:
        """The scan that was registered on this grid. If its files put it elsewhere, it has no stated positions."""
        found: dict[tuple[Any, ...], tuple[_Candidate, Volume]] = {}
        for candidate in sorted(self._candidates, key=lambda each: each.is_taken):
            if candidate.series not in found and (volume := self._as_registered(candidate, grid, checksum)):
                found[candidate.series] = candidate, volume
        if not found:
            raise InputError(
                f"The {self._what} {self._problems[0]}."
                if self._problems
                else f"What was given is not the result's {name}; give the scans that were registered, unedited, "
                "the fixed one first."
            )
        if len(found) > 1:
            raise InputError(
                f"The result's {name} is there in several series, which may be filed differently; "
                "give the one that is meant, by its own folder or as FOLDER::series=N."
            )
        ((candidate, volume),) = found.values()
        candidate.is_taken = True
        if not candidate.phase:
            return Scan(volume, Dataset())
        frames = candidate.phase.frames
        with refusing_damage(self._what), parsing():
            tags = _flat(min(frames, key=lambda frame: frame.acquired_s or 0))
        is_as_stated = candidate.is_placed and volume.grid is candidate.grid
        positions_lps = np.array([frame.position_lps for frame in frames]) if is_as_stated else None
        return Scan(volume, tags, tuple(map(_instance, frames)), positions_lps)

    def _phases(self, source: Any) -> Iterator[tuple[Phase, bool]]:
        path, choice = split_choice(source)
        stacks = [entry.stack for entry in read_catalogue(path, self._what).entries(choice)]
        if not any(stack.phases for stack in stacks):
            choose(source, self._what, "scan", as_ultrasound=True)  # which says why
        self._problems += [stack.problem for stack in stacks if stack.problem and not stack.is_aside]
        return ((phase, not stack.missing) for stack in stacks for phase in stack.phases)

    def _as_registered(self, candidate: _Candidate, grid: Grid, checksum: int) -> Volume | None:
        is_in_place = has_voxels_of(candidate.grid, grid)
        if not is_in_place and candidate.grid.shape != grid.shape:
            return None
        if candidate.phase and not candidate.volume:
            candidate.volume = read_phase(candidate.phase, self._what)
        assert candidate.volume
        if is_in_place and scan_checksum(reindexed(candidate.volume, grid)) == checksum:
            return candidate.volume
        if candidate.grid.shape == grid.shape and scan_checksum(candidate.volume) == checksum:
            return Volume(candidate.volume.values, grid)
        return None


def _ultrasound(source: ImageSource) -> Volume:
    from guidedmorph.prostate.ultrasound import read_ultrasound  # SciPy is slow to load

    return read_ultrasound(source, 1.0, "LPS")[0]  # any geometry serves, since the result's replaces it


def _instance(frame: Frame) -> Instance:
    if not {"SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID"} <= frame.tags.keys():
        raise InputError(
            "A scan's DICOM lacks the UIDs that an export must refer to; export it from its archive again."
        )
    number = frame.index + 1 if frame.instance.frame_count > 1 else None
    return Instance(frame.tags["SOPClassUID"], frame.tags["SOPInstanceUID"], number)


def _flat(frame: Frame) -> Dataset:
    """The file's tags, and over them what its functional groups say of this frame."""
    dataset = frame.instance.dataset()
    own = dataset.get("PerFrameFunctionalGroupsSequence", [])[frame.index : frame.index + 1]
    for groups in [*dataset.get("SharedFunctionalGroupsSequence", []), *own]:
        for group in (group for group in groups if group.VR == "SQ" and not group.is_private and group.value):
            for element in group.value[0]:
                if not element.is_private:
                    dataset.add(element)
    if "FrameLaterality" in dataset:
        dataset.ImageLaterality = dataset.FrameLaterality
        dataset.pop("Laterality", None)
    if moment := re.match(r"(\d{8})(\d{6}(?:\.\d+)?)", str(dataset.get("FrameAcquisitionDateTime", ""))):
        dataset.AcquisitionDate, dataset.AcquisitionTime = moment.groups()
    return dataset
