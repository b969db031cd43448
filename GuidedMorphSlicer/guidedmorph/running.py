"""Solving a job, then warping, checking and writing. Importing this module imports torch."""

import math
import platform
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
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
from guidedmorph.io.fusions import save_fusion
from guidedmorph.io.images import write_volume
from guidedmorph.io.model_file import model_summary
from guidedmorph.io.nrrd import write_nrrd
from guidedmorph.io.previous import scan_checksum
from guidedmorph.io.results import save_registration
from guidedmorph.io.segmentations import write_segmentation
from guidedmorph.io.spreadsheets import write_lesion_table
from guidedmorph.io.transforms import write_transform
from guidedmorph.job import Job
from guidedmorph.progress import Steps
from guidedmorph.quality.checks import measure
from guidedmorph.quality.tre import target_errors
from guidedmorph.registration.device import choose_device
from guidedmorph.registration.labels import warp_labels
from guidedmorph.registration.pair import Solution
from guidedmorph.registration.pipeline import solve
from guidedmorph.result import Result
from guidedmorph.targets.types import Biopsy, Fusion

NOT_MATCHED = Segment(0, 1, "not matched", (1.0, 0.6, 0.0))


def run(job: Job, steps: Steps, on_drafted: Callable[[Path, Result], None] | None = None) -> Result:
    """`on_drafted` sees the whole new result in its hidden folder, just before that is put in place."""
    device = choose_device(job.settings.device)
    solution = solve(job.pair, job.settings, steps)
    registration = solution.registration
    forward = registration.forward
    with steps("warp"):
        warped = warp_volume(job.pair.moving, forward, device) if job.warp else None
        labels = tuple(warp_segmentation(item, forward, job.settings.label_warp, device) for item in job.labels)
        fusion = _fuse(job, job.biopsy, solution, device) if job.biopsy else None
    with steps("check"):
        more = _fusion_figures(job, job.biopsy, fusion, registration, device) if job.biopsy and fusion else {}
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
        unmatched = Segmentation((Volume(found.values.astype(np.uint8), found.grid),), (NOT_MATCHED,))
    if found := solution.doubt:
        doubt = Volume(found.values.astype(np.float32), found.grid)
    if not job.out:
        report = _report(job, solution, figures, steps)
        return Result(registration, warped, labels, report, unmatched, doubt, fusion, raw=solution.raw)
    with folder.replacing_result(job.out) as draft:
        with steps("write"), ThreadPoolExecutor(1) as pool:
            exported = pool.submit(_write_fusion, draft, job.pair.fixed, fusion, figures) if fusion else None
            _write_transforms(draft, registration, job.outputs, device)
            if warped:
                write_volume(draft / folder.WARPED, warped)
            for name, item in zip(job.label_files, labels, strict=False):
                write_segmentation(draft / name, item)
            if unmatched and "maps" in job.outputs:
                write_segmentation(draft / folder.UNMATCHED, unmatched)
            if doubt and "maps" in job.outputs:
                write_nrrd(draft / folder.DOUBT, [doubt.values], doubt.grid, compress=True)
            if "lesions" in figures:
                write_lesion_table(draft / folder.LESIONS, figures["lesions"])
            if exported:
                exported.result()
        report = _report(job, solution, figures, steps)
        place = job.out.absolute()
        result = Result(registration, warped, labels, report, unmatched, doubt, fusion, place, solution.raw)
        if "html" in job.outputs:
            from guidedmorph.reporting.pair_page import render

            current, prior = (visit.lesions if visit else None for visit in (job.current, job.prior))
            page = render(result, job.pair.fixed, job.pair.moving, fixed_lesions=current, moving_lesions=prior)
            (draft / folder.PAGE).write_text(page, "utf-8")
        report["files"] = [name for name in job.files if name == folder.REPORT or (draft / name).exists()]
        editable = {*job.label_files, folder.UNMATCHED, folder.LESIONS, *filter(folder.is_export, job.files)}
        report["label_checksums"] = {
            name: folder.checksum(draft / name) for name in report["files"] if name in editable
        }
        folder.write_report(draft, report)
        if on_drafted:
            on_drafted(draft, result)
    return result


def warp_segmentation(labels: Segmentation, transform: Transform, method: str, device: torch.device) -> Segmentation:
    return replace(labels, layers=tuple(warp_labels(layer, transform, method, device) for layer in labels.layers))


def _fuse(job: Job, biopsy: Biopsy, solution: Solution, device: torch.device) -> Fusion:
    from guidedmorph.targets.carrying import carried_mask  # SciPy takes a quarter of a second to load

    def carried(mask: Volume | None) -> Volume | None:
        return carried_mask(mask, solution.registration, device) if mask else None

    fixed, moving = job.pair.fixed_mask, job.pair.moving_mask
    assert solution.view and solution.rigid_ras is not None
    targets = tuple(replace(target, fixed_lesion=carried(target.moving_lesion)) for target in biopsy.targets)
    return Fusion(
        solution.rigid_ras, solution.view, solution.margin_mm, fixed, moving, carried(moving), targets, biopsy.cores
    )


def _fusion_figures(
    job: Job, biopsy: Biopsy, fusion: Fusion, registration: Registration, device: torch.device
) -> dict[str, Any]:
    from guidedmorph.quality.gland_overlap import gland_agreement
    from guidedmorph.targets.table import core_rows, target_rows

    figures: dict[str, Any] = {
        "decision": "undecided",
        "gland_agreement": None,
        "targets": target_rows(registration, fusion),
        "cores": core_rows(registration, fusion),
        "outline_notes": biopsy.outline_notes,
        "fixed_correction": biopsy.correction,
        "kept_from_earlier": biopsy.kept,
    }
    if fusion.fixed_gland and fusion.moving_gland:
        figures["gland_agreement"] = gland_agreement(
            fusion.fixed_gland, fusion.moving_gland, fusion.view, fusion.rigid_ras, registration.forward, device
        )
    if job.fixed_points and job.moving_points:
        rigid = replace(registration, forward=Transform(fusion.rigid_ras, None, registration.forward.grid))
        figures["rigid_tre_mm"] = target_errors(rigid, job.fixed_points, job.moving_points)["after"]
    return figures


def _write_fusion(draft: Path, ultrasound: Volume, fusion: Fusion, figures: dict[str, Any]) -> None:
    from guidedmorph.io.exports import write_exports

    save_fusion(draft / folder.FUSION, fusion)
    if figures["fixed_correction"]:
        write_volume(draft / folder.CORRECTED, ultrasound)
    if figures["verdict"] != "failed":
        write_exports(draft, ultrasound.grid, fusion, figures)


def _write_transforms(draft: Path, registration: Registration, outputs: frozenset[str], device: torch.device) -> None:
    save_registration(draft / folder.REGISTRATION, registration)
    if "transforms" in outputs:
        write_transform(draft / folder.TRANSFORM, registration.forward)
        write_transform(draft / folder.INVERSE_TRANSFORM, registration.inverse)
    if "displacement" in outputs:
        slabs = displacement_slabs_lps(registration.forward, device)
        write_nrrd(draft / folder.DISPLACEMENT, slabs, registration.forward.grid)


def _report(job: Job, solution: Solution, figures: dict[str, Any], steps: Steps) -> dict[str, Any]:
    libraries = {name: sys.modules[name].__version__ for name in ("torch", "numpy", "SimpleITK") if name in sys.modules}
    ran = ((job.pair.model, solution.raw), (job.pair.segmenter, job.settings.runs("stage1")))
    models = [model for model, has_run in ran if model and has_run]
    return {
        "format": folder.REPORT_FORMAT,
        "format_version": folder.REPORT_VERSION,
        **_strict(figures),
        "seconds": {step: round(seconds, 4) for step, seconds in steps.seconds.items()},
        "settings": asdict(job.settings),
        "driven_by": [name for name, given in vars(job.pair).items() if given is not None],
        **({"models": _strict([model_summary(model) for model in models])} if models else {}),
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
