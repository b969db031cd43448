"""Correcting the motion within one visit. Importing this module imports torch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from guidedmorph.geometry.resampling import warp_volume
from guidedmorph.geometry.sampling import unmoved
from guidedmorph.geometry.transform import Registration
from guidedmorph.geometry.volume import Volume
from guidedmorph.progress import Parts
from guidedmorph.quality.verdict import VERDICTS
from guidedmorph.running import run
from guidedmorph.series import storage
from guidedmorph.series.jobs import SeriesJob
from guidedmorph.series.reading import Scans
from guidedmorph.series.subtraction import Resampled, subtracted
from guidedmorph.series.types import Series

type Report = dict[str, Any]


def run_series(job: SeriesJob, parts: Parts) -> Series:
    curves = None
    if job.scans.lesions:
        from guidedmorph.series.curves import Curves  # SciPy takes a quarter of a second to load

        curves = Curves(job.scans.lesions, job.scans.phases, job.scans.baseline)
    aligned, registrations, reports = corrected(job, parts)
    series = assembled(job.scans, job.reference, aligned, registrations, reports)
    if curves:
        series.report["curves"] = curves.rows(series, job.lesions_phase)
    return storage.write_series(job.out, series) if job.out else series


def corrected(job: SeriesJob, parts: Parts) -> tuple[list[Resampled], list[Registration], dict[int, Report]]:
    """Each phase on the reference's grid. It takes its original's place in the job, so that memory holds only one."""
    phases = job.scans.phases
    registrations, reports = [still(phases[job.reference])] * len(phases), {}
    aligned = [Resampled.of(phases[job.reference], registrations[job.reference].forward)] * len(phases)
    for phase in job.moving_phases:
        result = run(job.pair_job(phase), parts.next())
        registrations[phase], reports[phase] = result.registration, result.report
        aligned[phase] = Resampled.of(phases[phase], result.registration.forward, result.warped)
        phases[phase] = aligned[phase].volume
    return aligned, registrations, reports


def fitted(job: SeriesJob, parts: Parts) -> tuple[list[Registration], dict[int, Report]]:
    """The corrections alone, for phases that have further to go before they are resampled."""
    registrations, reports = [still(job.scans.phases[job.reference])] * len(job.scans.phases), {}
    for phase in job.moving_phases:
        result = run(replace(job.pair_job(phase), warp=False), parts.next())
        registrations[phase], reports[phase] = result.registration, result.report
    return registrations, reports


def assembled(
    scans: Scans,
    reference: int,
    aligned: Sequence[Resampled],
    registrations: Sequence[Registration],
    reports: dict[int, Report],
) -> Series:
    baseline = scans.baseline
    report = worst((f"Phase {phase}: ", report) for phase, report in reports.items()) | {
        "reference": reference,
        "baseline": baseline,
        "times_s": scans.times_s and list(scans.times_s),
        "value_types": [scan.volume.values.dtype.name for scan in aligned],
        "phases": [reports.get(phase) for phase in range(len(aligned))],
        "curves": [],
    }
    return Series(
        tuple(scan.volume for scan in aligned),
        scans.times_s,
        reference,
        baseline,
        tuple(registrations),
        {phase: subtracted(aligned[phase], aligned[baseline]) for phase in scans.order[1:]},
        tuple(warp_volume(other, registrations[baseline].forward) for other in scans.others),
        report,
    )


def still(scan: Volume) -> Registration:
    return Registration(unmoved(scan.grid), unmoved(scan.grid))


def worst(parts: Iterable[tuple[str, Report]]) -> Report:
    """One verdict for several reports, with their reasons, worst first. Each part has a heading for its reasons."""
    ranked = sorted(parts, key=lambda part: -VERDICTS.index(part[1]["verdict"]))
    return {
        "verdict": ranked[0][1]["verdict"] if ranked else VERDICTS[0],
        "reasons": [heading + reason for heading, report in ranked for reason in report["reasons"]],
    }
