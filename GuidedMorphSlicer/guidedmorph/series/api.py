"""The Python interface to series and studies. Every refusal comes before torch is imported."""

from __future__ import annotations

from collections.abc import Sequence
from inspect import signature
from pathlib import Path
from typing import Any

from guidedmorph.api import register
from guidedmorph.errors import InputError
from guidedmorph.inputs import LabelSource, listed
from guidedmorph.io.files import FilePath
from guidedmorph.progress import Parts, Progress, Steps
from guidedmorph.series import storage
from guidedmorph.series.jobs import SeriesJob, StudyJob
from guidedmorph.series.reading import paths_in, phase_number, read_visit
from guidedmorph.series.types import PhaseSource, Series, Study, Visit
from guidedmorph.settings import Settings

_OF_ONE_PRIOR = ("initial", "labels", "drive_points", "previous")


def correct_phases(
    phases: PhaseSource,
    *,
    reference: int = 0,
    times_s: Sequence[float] | None = None,
    lesions: LabelSource | None = None,
    lesions_phase: int | None = None,
    mask: LabelSource | None = None,
    exclusion: LabelSource | None = None,
    settings: Settings | FilePath | None = None,
    stop_after: str | None = None,
    device: str | None = None,
    out: FilePath | None = None,
    on_progress: Progress | None = None,
) -> Series:
    """Align every phase of a DCE series with the `reference` phase, and write it all to `out` if that is given.

    `phases` is a 4D path or SimpleITK image, or a list of what `register` takes. Phases are counted from 0.
    `times_s` replaces the file's own times. `lesions` get an enhancement curve each; they were drawn on the phase
    `lesions_phase`, by default the reference. `mask` is the organ, and `exclusion` is left out of the comparison.
    """
    visit = Visit(phases, times_s=times_s, lesions=lesions, mask=mask, exclusion=exclusion)
    options = {"settings": settings, "stop_after": stop_after, "device": device}
    with Steps(on_progress)("read"):
        scans = read_visit(visit, "series")
        if len(scans.phases) > 1:
            reference = phase_number(reference, scans, "reference phase")
        drawn_on = reference if lesions_phase is None else lesions_phase
        job = SeriesJob(scans, reference, drawn_on, options, None if out is None else Path(out))
        job.check(list(paths_in([visit, settings])))
    return run_series_job(job, on_progress)


def register_study(
    current: Visit | PhaseSource,
    priors: Visit | PhaseSource | Sequence[Visit | PhaseSource],
    *,
    reference: int | None = None,
    out: FilePath | None = None,
    on_progress: Progress | None = None,
    **options: Any,
) -> Study:
    """Correct each visit's motion, and bring every prior on to the current visit with one resampling.

    A visit is a Visit, or just its scan, 4D file or list of phases. `priors` is a list of visits, so one prior that is
    a list of phases needs a list round it. `reference` is the current phase that stays as it is: by default the one
    that drives the first prior's fit. Other keywords are those of `register`, for the fit between visits.
    """
    signature(register).bind_partial(**options)  # a misspelt keyword is a TypeError, as anywhere else
    visits = listed(priors)
    with Steps(on_progress)("read"):
        if len(visits) > 1 and (name := of_one_moving_scan(options)):
            raise InputError(
                f"The argument {name} belongs to one prior visit; register each by itself, or use a Visit."
            )
        job = StudyJob(
            read_visit(current, "current visit"),
            [read_visit(visit, prior_name(number, len(visits))) for number, visit in enumerate(visits, 1)],
            reference,
            options,
            None if out is None else Path(out),
        )
        job.check(list(paths_in([current, visits, options])))
    return run_study_job(job, on_progress)


def load_series(folder: FilePath) -> Series:
    """Open what `correct_phases` wrote, or the command line under the preset breast-phases."""
    return storage.read_series(Path(folder))


def load_study(folder: FilePath) -> Study:
    """Open what `register_study` wrote, or the command line for a study."""
    return storage.read_study(Path(folder))


def run_series_job(job: SeriesJob, on_progress: Progress | None) -> Series:
    from guidedmorph.series.correcting import run_series

    return run_series(job, Parts(on_progress, len(job.moving_phases)))


def run_study_job(job: StudyJob, on_progress: Progress | None) -> Study:
    from guidedmorph.series.studies import run_study

    return run_study(job, on_progress)


def prior_name(number: int, count: int) -> str:
    return f"prior visit {number}" if count > 1 else "prior visit"


def of_one_moving_scan(options: dict[str, Any]) -> str | None:
    """The first of these arguments of `register` that makes no sense for several moving scans."""
    given = (name for name, value in options.items() if value is not None and (name != "labels" or value))
    return next((name for name in given if name.startswith("moving_") or name in _OF_ONE_PRIOR), None)
