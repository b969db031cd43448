"""Solving a job, then warping, checking and storing. Importing this module imports torch."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from guidedmorph.geometry.resampling import warp_volume
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.io import folder
from guidedmorph.job import Job
from guidedmorph.progress import Steps
from guidedmorph.quality.checks import measure
from guidedmorph.registration.device import choose_device
from guidedmorph.registration.labels import warp_segmentation
from guidedmorph.registration.pipeline import solve
from guidedmorph.reporting.summary import report_of
from guidedmorph.result import Result
from guidedmorph.storing import write_result

_NOT_MATCHED = Segment(0, 1, "not matched", (1.0, 0.6, 0.0))


def run(job: Job, steps: Steps, on_drafted: Callable[[Path, Result], None] | None = None) -> Result:
    """`on_drafted` sees the whole new result in its hidden folder, just before that is put in place."""
    device = choose_device(job.settings.device)
    solution = solve(job.pair, job.settings, steps)
    registration = solution.registration
    forward = registration.forward
    with steps("warp"):
        warped = warp_volume(job.pair.moving, forward) if job.warp else None
        labels = tuple(warp_segmentation(item, forward, job.settings.label_warp, device) for item in job.labels)
        fusion, more = None, {}
        if job.biopsy:
            from guidedmorph.prostate.fusing import fuse, fusion_figures  # SciPy takes a quarter of a second to load

            fusion = fuse(job.pair, job.biopsy, solution)
    with steps("check"):
        if job.biopsy and fusion:
            more = fusion_figures(job.biopsy, fusion, registration, job.fixed_points, job.moving_points, device)
        figures = measure(
            registration,
            solution.region,
            solution.match,
            fixed_points=job.fixed_points,
            moving_points=job.moving_points,
            label_pairs=list(zip(job.fixed_labels, job.labels, labels, strict=False)),
            drive_points=job.pair.drive_points,
            doubt=solution.doubt,
            current=job.current,
            prior=job.prior,
            is_unrefined=solution.is_unrefined,
            device=device,
            **more,
        )
    unmatched = doubt = None
    if found := solution.unmatched:
        unmatched = Segmentation((Volume(found.values.astype(np.uint8), found.grid),), (_NOT_MATCHED,))
    if found := solution.doubt:
        doubt = Volume(found.values.astype(np.float32), found.grid)
    report, place = report_of(job, solution, figures, steps), job.out.absolute() if job.out else None
    result = Result(registration, warped, labels, report, unmatched, doubt, fusion, place, solution.raw)
    if place:
        with folder.replacing_result(place) as draft:
            write_result(draft, job, result, steps, device)
            if on_drafted:
                on_drafted(draft, result)
    return result
