"""Solving a job, then warping, checking and writing. Importing this module imports torch."""

import math
import platform
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from guidedmorph import __version__
from guidedmorph.geometry.sampling import displacement_slabs_lps, warp_volume
from guidedmorph.geometry.transform import Registration, Transform
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.io import folder
from guidedmorph.io.images import write_volume
from guidedmorph.io.nrrd import write_nrrd
from guidedmorph.io.previous import scan_checksum
from guidedmorph.io.results import save_registration
from guidedmorph.io.segmentations import write_segmentation
from guidedmorph.io.spreadsheets import write_lesion_table
from guidedmorph.io.transforms import write_transform
from guidedmorph.job import Job
from guidedmorph.progress import Steps
from guidedmorph.quality.checks import measure
from guidedmorph.registration.device import choose_device
from guidedmorph.registration.labels import warp_labels
from guidedmorph.registration.pair import Solution
from guidedmorph.registration.pipeline import solve
from guidedmorph.result import Result

NOT_MATCHED = Segment(0, 1, "not matched", (1.0, 0.6, 0.0))


def run(job: Job, steps: Steps) -> Result:
    device = choose_device(job.settings.device)
    solution = solve(job.pair, job.settings, steps)
    registration = solution.registration
    forward = registration.forward
    with steps("warp"):
        warped = warp_volume(job.pair.moving, forward, device) if job.warp else None
        labels = tuple(warp_segmentation(item, forward, job.settings.label_warp, device) for item in job.labels)
    with steps("check"):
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
            device=device,
        )
    unmatched = doubt = None
    if found := solution.unmatched:
        unmatched = Segmentation((Volume(found.values.astype(np.uint8), found.grid),), (NOT_MATCHED,))
    if found := solution.doubt:
        doubt = Volume(found.values.astype(np.float32), found.grid)
    if not job.out:
        return Result(registration, warped, labels, _report(job, solution, figures, steps), unmatched, doubt)
    with folder.replacing_result(job.out) as draft:
        with steps("write"):
            _write_transforms(draft, registration, device)
            if warped:
                write_volume(draft / folder.WARPED, warped)
            for name, item in zip(job.label_files, labels, strict=True):
                write_segmentation(draft / name, item)
            if unmatched:
                write_segmentation(draft / folder.UNMATCHED, unmatched)
            if doubt:
                write_nrrd(draft / folder.DOUBT, [doubt.values], doubt.grid, compress=True)
            if "lesions" in figures:
                write_lesion_table(draft / folder.LESIONS, figures["lesions"])
        report = _report(job, solution, figures, steps)
        report["files"] = [name for name in job.files if name == folder.REPORT or (draft / name).exists()]
        editable = [name for name in (*job.label_files, folder.UNMATCHED, folder.LESIONS) if name in report["files"]]
        report["label_checksums"] = {name: folder.checksum(draft / name) for name in editable}
        folder.write_report(draft, report)
    return Result(registration, warped, labels, report, unmatched, doubt)


def warp_segmentation(labels: Segmentation, transform: Transform, method: str, device: torch.device) -> Segmentation:
    return replace(labels, layers=tuple(warp_labels(layer, transform, method, device) for layer in labels.layers))


def _write_transforms(draft: Path, registration: Registration, device: torch.device) -> None:
    save_registration(draft / folder.REGISTRATION, registration)
    write_transform(draft / folder.TRANSFORM, registration.forward)
    write_transform(draft / folder.INVERSE_TRANSFORM, registration.inverse)
    write_nrrd(
        draft / folder.DISPLACEMENT, displacement_slabs_lps(registration.forward, device), registration.forward.grid
    )


def _report(job: Job, solution: Solution, figures: dict[str, Any], steps: Steps) -> dict[str, Any]:
    libraries = {name: sys.modules[name].__version__ for name in ("torch", "numpy", "SimpleITK") if name in sys.modules}
    return {
        "format": folder.REPORT_FORMAT,
        "format_version": folder.REPORT_VERSION,
        **_strict(figures),
        "seconds": {step: round(seconds, 4) for step, seconds in steps.seconds.items()},
        "settings": asdict(job.settings),
        "driven_by": [name for name, given in vars(job.pair).items() if given is not None],
        "scan_checksums": {"fixed": scan_checksum(job.pair.fixed), "moving": scan_checksum(job.pair.moving)},
        "device": solution.device,
        "versions": {"guidedmorph": __version__, "python": platform.python_version(), **_strict(libraries)},
        "files": [],
    }


def _strict(value: Any) -> Any:
    """As strict JSON holds it: a figure that is not finite becomes null."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, str) else value
