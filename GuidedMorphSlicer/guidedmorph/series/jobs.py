"""A series or a study that has been read and checked, and the pairwise jobs that it takes. No torch is imported."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from guidedmorph.errors import InputError
from guidedmorph.geometry.volume import Volume
from guidedmorph.io import folder
from guidedmorph.io.files import FilePath
from guidedmorph.io.previous import read_previous
from guidedmorph.job import Job, read_job
from guidedmorph.series import storage
from guidedmorph.series.reading import Scans, phase_number

PHASES_PRESET = "breast-phases"
_OF_EVERY_FIT = ("settings", "stop_after", "device")


@dataclass(frozen=True, eq=False)
class SeriesJob:
    scans: Scans
    reference: int
    lesions_phase: int  # where `scans.lesions` were drawn
    options: dict[str, Any]  # more arguments of `register`, for each phase's fit
    out: Path | None = None
    pair_folders: dict[int, Path] = field(default_factory=dict)  # where a phase's own result is written too

    @property
    def moving_phases(self) -> list[int]:
        return [phase for phase in range(len(self.scans.phases)) if phase != self.reference]

    def pair_job(self, phase: int) -> Job:
        scans = self.scans
        drawn: dict[str, Any] = {f"{side}_mask": scans.mask for side in ("fixed", "moving")}
        drawn["fixed_exclusion"] = scans.exclusion
        if self.lesions_phase in (self.reference, phase):
            drawn["moving_lesions" if self.lesions_phase == phase else "fixed_lesions"] = scans.lesions
        options: dict[str, Any] = {**drawn, **_given(self.options), "preset": PHASES_PRESET}
        return read_job(scans.phases[self.reference], scans.phases[phase], out=self.pair_folders.get(phase), **options)

    def check(self, input_paths: Sequence[FilePath]) -> None:
        """Refuse whatever would stop the job halfway."""
        if len(self.scans.phases) < 2:
            raise InputError(
                "The series has only one phase, so there is no motion to correct; give a 4D file or two or more phases."
            )
        phase_number(self.reference, self.scans, "reference phase")
        phase_number(self.lesions_phase, self.scans, "phase of the lesion outlines")
        for phase in self.moving_phases:
            self.pair_job(phase).check_out(input_paths)
        if self.out:
            needed_bytes = _stored_bytes(self.scans, self.scans.phases[self.reference])
            folder.check_output_folder(self.out, storage.series_files(self.scans), input_paths, needed_bytes)


@dataclass(frozen=True, eq=False)
class StudyJob:
    current: Scans
    priors: Sequence[Scans]
    reference: int | None
    options: dict[str, Any]  # more arguments of `register`, for each fit of two visits
    out: Path | None = None
    pair_folders: Sequence[Path] = ()  # where each prior's own result is written too

    def series_job(self, scans: Scans, reference: int) -> SeriesJob:
        """Within a visit only the settings apply: an outline belongs to the fit between visits."""
        options = {name: self.options.get(name) for name in _OF_EVERY_FIT}
        return SeriesJob(replace(scans, lesions=None, exclusion=None), reference, reference, options)

    def pair_job(self, index: int, fixed: Volume, moving: Volume, **more: Any) -> Job:
        drawn = {
            f"{side}_{name}": getattr(scans, name)
            for side, scans in (("fixed", self.current), ("moving", self.priors[index]))
            for name in ("mask", "exclusion", "lesions")
        }
        out = self.pair_folders[index] if self.pair_folders else None
        return read_job(fixed, moving, out=out, **(drawn | _given(self.options) | more))

    def check(self, input_paths: Sequence[FilePath]) -> None:
        """Refuse whatever would stop the job halfway."""
        if not self.priors:
            raise InputError("The study has no prior visit; give at least one.")
        if self.reference is not None:
            phase_number(self.reference, self.current, "reference phase")
        later = {}
        if (previous := self.options.get("previous")) is not None:
            read_previous(previous)  # `check_previous` does the rest, once the driving phases are chosen
            later = dict.fromkeys(("previous", "drive_points"))
        for index, prior in enumerate(self.priors):
            job = self.pair_job(index, self.current.phases[0], prior.phases[0], **later)
            if job.biopsy:
                raise InputError("The preset prostate takes two scans, and not a study; use register.")
            job.check_out(input_paths)
        if self.out:
            common = self.current.phases[self.reference or 0]
            needed_bytes = sum(2 * _stored_bytes(scans, common) for scans in (self.current, *self.priors))
            names = storage.study_files(self.current, self.priors)
            folder.check_output_folder(self.out, names, input_paths, needed_bytes)

    def check_previous(self, reference: int, current: int, prior: int) -> None:
        """Refuse an earlier result that is not of these driving phases, before any phase is corrected."""
        if (previous := self.options.get("previous")) is None:
            return
        fixed, moving = self.current.phases[reference], self.priors[0].phases[prior]
        if current != reference:  # the fixed scan's grid is known, but its values are yet to be made
            earlier = read_previous(previous)
            known = {side: checksum for side, checksum in earlier.scan_checksums.items() if side != "fixed"}
            replace(earlier, scan_checksums=known).check_scans(fixed, moving)
        else:
            self.pair_job(0, fixed, moving)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _stored_bytes(scans: Scans, common: Volume) -> int:
    return common.values.size * sum(2 * scan.values.itemsize for scan in (*scans.phases, *scans.others))
