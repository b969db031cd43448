"""Bringing each prior visit on to the current one. Importing this module imports torch.

A prior's phases are corrected towards the phase that drives the fit, so that the fit reads an original scan and every
other phase is one correction away from it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from guidedmorph.geometry.compose import chained
from guidedmorph.geometry.resampling import warp_volume
from guidedmorph.geometry.volume import Volume
from guidedmorph.job import read_job
from guidedmorph.progress import Parts, Progress, Steps
from guidedmorph.running import run
from guidedmorph.series import choosing, storage
from guidedmorph.series.correcting import assembled, corrected, fitted, worst
from guidedmorph.series.jobs import StudyJob
from guidedmorph.series.reading import Scans
from guidedmorph.series.shading import fit_shading
from guidedmorph.series.subtraction import Resampled, subtracted
from guidedmorph.series.types import Prior, Study


@dataclass(frozen=True)
class _Choice:
    current: int
    prior: int
    why: str
    partners: dict[int, int]


def run_study(job: StudyJob, on_progress: Progress | None) -> Study:
    visits = (job.current, *job.priors)
    trials = sum((len(prior.phases) > 1) != (len(job.current.phases) > 1) for prior in job.priors)
    parts = Parts(on_progress, sum(len(scans.phases) for scans in visits) - 1 + trials)
    enhanced = choosing.enhanced_phases(job.current)
    choices = [_choose(job, index, enhanced, parts) for index in range(len(job.priors))]
    reference = choices[0].current if job.reference is None else int(job.reference)
    job.check_previous(reference, choices[0].current, choices[0].prior)
    aligned, registrations, reports = corrected(job.series_job(job.current, reference), parts)
    current = assembled(job.current, reference, aligned, registrations, reports)
    priors = tuple(_follow(job, index, choice, aligned, parts) for index, choice in enumerate(choices))
    named = [(f"Prior {number}: ", prior.report) for number, prior in enumerate(priors, 1)]
    report = worst([("Current visit: ", current.report), *named])
    study = Study(current, priors, report | {"current": current.report, "priors": [prior.report for prior in priors]})
    return storage.write_study(job.out, study) if job.out else study


def _choose(job: StudyJob, index: int, enhanced: list[int], parts: Parts) -> _Choice:
    current, prior = job.current, job.priors[index]
    enhanced_before = choosing.enhanced_phases(prior)
    if len(current.phases) == len(prior.phases) == 1:
        return _Choice(0, 0, "Each visit has only that scan.", {0: 0})
    if len(current.phases) == 1 or len(prior.phases) == 1:
        single, series, trial = (
            (current, prior, enhanced_before) if len(current.phases) == 1 else (prior, current, enhanced)
        )
        phase = _most_alike(job, single, series, (trial or series.order[1:])[0], parts.next())
        now, before = (0, phase) if single is current else (phase, 0)
        return _Choice(now, before, "That phase is the one most like the other visit's only scan.", {now: before})
    partners = choosing.partners(current, prior)
    both = [phase for phase in enhanced if partners.get(phase) in enhanced_before]
    if both:
        why = "They are the first corresponding phases with strong enhancement, so vessels and gland show in both."
        return _Choice(both[0], partners[both[0]], why, partners)
    why = "No corresponding phases enhance strongly in both visits, so the phases before contrast are most alike."
    return _Choice(current.baseline, prior.baseline, why, partners)


def _most_alike(job: StudyJob, single: Scans, series: Scans, trial: int, steps: Steps) -> int:
    """A rough fit first, since phases cannot be told apart while the visits lie apart."""
    options: dict[str, Any] = {name: job.options.get(name) for name in ("preset", "settings", "device")}
    options |= {"fixed_mask": single.mask, "moving_mask": series.mask}
    rough = run(read_job(single.phases[0], series.phases[trial], stop_after="stage1", warp=False, **options), steps)
    return choosing.most_alike(single.phases[0], series.phases, rough.registration.forward)


def _follow(job: StudyJob, index: int, choice: _Choice, current: list[Resampled], parts: Parts) -> Prior:
    scans = job.priors[index]
    corrections, reports = fitted(job.series_job(scans, choice.prior), parts)
    pair = job.pair_job(index, current[choice.current].volume, scans.phases[choice.prior])
    # Enhancement is tabulated only if every visit with outlines has a phase from before the driving one.
    sides = ((pair.current, job.current, choice.current), (pair.prior, scans, choice.prior))
    if all(phase != visit.baseline for outlined, visit, phase in sides if outlined):
        if pair.current and not pair.current.baseline:
            pair = replace(pair, current=replace(pair.current, baseline=current[job.current.baseline].volume))
        if pair.prior and not pair.prior.baseline:
            before = warp_volume(scans.phases[scans.baseline], corrections[scans.baseline].forward)
            pair = replace(pair, prior=replace(pair.prior, baseline=before))
    result = run(pair, parts.next())
    del pair

    registrations, aligned = [], []
    for phase, correction in enumerate(corrections):
        drives = phase == choice.prior
        registrations.append(result.registration if drives else chained(result.registration, correction))
        aligned.append(Resampled.of(scans.phases[phase], registrations[-1].forward, result.warped if drives else None))
        scans.phases[phase] = aligned[-1].volume
    series = assembled(scans, choice.prior, aligned, registrations, reports)

    # One gain for all phases, from before contrast where there is a choice: a change in uptake is a finding.
    matched_on = next(iter(choice.partners.items()))
    shading = fit_shading(current[matched_on[0]], aligned[matched_on[1]])
    differences: dict[int, Volume] = {
        now: subtracted(current[now], shading.applied(aligned[before])) for now, before in choice.partners.items()
    }
    report = worst([("", result.report), ("", series.report)]) | {
        "drive": {"current": choice.current, "prior": choice.prior, "why": choice.why},
        "partners": _partner_rows(job.current, scans, choice.partners),
        "matching": {
            "current": matched_on[0],
            "prior": matched_on[1],
            "gain": [round(g, 4) for g in shading.gain_range],
        },
        "fit": result.report,
        "series": series.report,
    }
    return Prior(series, result, choice.partners, differences, report)


def _partner_rows(current: Scans, prior: Scans, partners: dict[int, int]) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [{"current": now, "prior": before} for now, before in partners.items()]
    if current.times_s and prior.times_s:
        for row in rows:
            for side, scans in (("current", current), ("prior", prior)):
                row[f"{side}_s"] = round(float(choosing.since_baseline_s(scans)[row[side]]), 3)
    return rows
