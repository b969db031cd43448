"""`guidedmorph register` for the phases of one series, and for a study."""

from pathlib import Path
from typing import Any

from guidedmorph.cli import console
from guidedmorph.cli.outcome import result_folders, status_of
from guidedmorph.cli.tables import curve_lines
from guidedmorph.errors import InputError
from guidedmorph.io.series import is_series
from guidedmorph.series.api import of_one_moving_scan, prior_name, run_series_job, run_study_job
from guidedmorph.series.jobs import PHASES_PRESET, SeriesJob, StudyJob
from guidedmorph.series.reading import paths_in, phase_number, read_visit
from guidedmorph.series.storage import SERIES, STUDY
from guidedmorph.series.types import Visit

_OF_EACH_PRIOR = ("moving_phases", "moving_others", "moving_times")
_OF_A_STUDY = ("fixed_phases", "fixed_others", *_OF_EACH_PRIOR)
OPTIONS = ("reference", "times", *_OF_A_STUDY)
"""The options that `register` does not have in Python."""

type Options = dict[str, Any]


def run_phases(fixed: str, moving: list[str], out: Path, lists: Options, options: Options) -> int:
    for name in _OF_A_STUDY:
        if lists[name] is not None:
            raise InputError(f"{_flag(name)} is for a study of several visits; give a prior visit under breast-visits.")
    if moving and any(map(is_series, (fixed, *moving))):
        raise InputError(f"A 4D file is a whole series, so {PHASES_PRESET} takes it alone; leave out the other scans.")
    if moving and lists["reference"]:
        raise InputError("--reference picks a phase of a 4D file; among 3D files, put the reference first as FIXED.")
    lesions = options["fixed_lesions"] or options["moving_lesions"]
    scans = read_visit(Visit([fixed, *moving], times_s=lists["times"], lesions=lesions), "series")
    count = len(scans.phases)
    if count > 2 and (single := of_one_moving_scan(options)):
        raise InputError(f"{_flag(single)} belongs to one moving image; register each by itself.")
    reference = phase_number(lists["reference"] or 0, scans, "reference phase") if count > 1 else 0
    phases = [phase for phase in range(count) if phase != reference]
    folders = result_folders(out, moving or [f"phase-{phase}" for phase in phases], SERIES)
    drawn_on = phases[0] if phases and not options["fixed_lesions"] else reference
    job = SeriesJob(scans, reference, drawn_on, options, out / SERIES, dict(zip(phases, folders, strict=True)))
    job.check(list(paths_in([fixed, moving, options])))

    report = run_series_job(job, console.show_progress).report
    lines = console.verdict(report)
    for phase, folder in job.pair_folders.items():
        found = report["phases"][phase]
        lines += [f"Phase {phase}: {found['verdict']}, written to {folder}"]
        lines += [f"  {line}" for line in console.checks(found | {"lesions": []})]
    console.say("\n".join([*lines, *curve_lines(report), f"Series and subtractions written to {job.out}"]))
    return status_of(report["verdict"])


def run_study(fixed: str, moving: list[str], out: Path, lists: Options, options: Options) -> int:
    for name in _OF_EACH_PRIOR:
        if lists[name] and len(lists[name]) != len(moving):
            raise InputError(
                f"{_flag(name)} must be given once for each MOVING, in order; leave it empty for a visit without any."
            )
    current = Visit([fixed, *(lists["fixed_phases"] or ())], lists["fixed_others"] or (), lists["times"])
    each = zip(moving, *(lists[name] or [()] * len(moving) for name in _OF_EACH_PRIOR), strict=True)
    priors = [Visit([first, *later], others, times_s or None) for first, later, others, times_s in each]
    job = StudyJob(
        read_visit(current, "current visit"),
        [read_visit(visit, prior_name(number, len(priors))) for number, visit in enumerate(priors, 1)],
        lists["reference"],
        options,
        out / STUDY,
        result_folders(out, moving, STUDY),
    )
    job.check(list(paths_in([current, priors, options])))

    study = run_study_job(job, console.show_progress)
    lines = console.verdict(study.report)
    for number, (prior, folder) in enumerate(zip(study.priors, job.pair_folders, strict=True), 1):
        drive = prior.report["drive"]
        lines += [
            f"Prior {number}: {prior.verdict}, written to {folder}",
            f"  Its phase {drive['prior']} and the current phase {drive['current']} drove the fit. {drive['why']}",
            *(f"  {line}" for line in console.checks(prior.result.report)),
        ]
    console.say("\n".join([*lines, f"Phases, subtractions and differences written to {job.out}"]))
    return status_of(study.verdict)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
