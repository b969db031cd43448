"""Writing a result's files. `io.folder` puts them in place, and `result.py` reads them back."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from guidedmorph.geometry.sampling import displacement_slabs_lps
from guidedmorph.io import folder
from guidedmorph.io.fusions import save_fusion
from guidedmorph.io.images import write_volume
from guidedmorph.io.nrrd import write_nrrd
from guidedmorph.io.results import save_registration
from guidedmorph.io.segmentations import write_segmentation
from guidedmorph.io.spreadsheets import write_lesion_table
from guidedmorph.io.transforms import write_transform
from guidedmorph.job import Job
from guidedmorph.progress import Steps
from guidedmorph.reporting.summary import seconds_of
from guidedmorph.result import Result


def write_result(draft: Path, job: Job, result: Result, steps: Steps, device: torch.device) -> None:
    """Fill an empty folder, and complete the result's report with its files."""
    report, forward = result.report, result.registration.forward
    with steps("write"), ThreadPoolExecutor(2) as pool:
        others = [pool.submit(write, draft, job, result) for write in (_write_fusion, _write_pair)]
        if "displacement" in job.outputs:  # here, because each thread has its own current GPU
            write_nrrd(draft / folder.DISPLACEMENT, displacement_slabs_lps(forward, device), forward.grid)
        for written in others:
            written.result()
    report["seconds"] = seconds_of(steps)
    if "html" in job.outputs:
        from guidedmorph.reporting.pair_page import render

        current, prior = (visit.lesions if visit else None for visit in (job.current, job.prior))
        page = render(result, job.pair.fixed, job.pair.moving, fixed_lesions=current, moving_lesions=prior)
        (draft / folder.PAGE).write_text(page, "utf-8")
    report["files"] = [name for name in job.files if name == folder.REPORT or (draft / name).exists()]
    editable = {*job.label_files, folder.UNMATCHED, folder.LESIONS, *filter(folder.is_export, job.files)}
    report["label_checksums"] = {name: folder.checksum(draft / name) for name in report["files"] if name in editable}
    folder.write_report(draft, report)


def _write_pair(draft: Path, job: Job, result: Result) -> None:
    save_registration(draft / folder.REGISTRATION, result.registration)
    if "transforms" in job.outputs:
        write_transform(draft / folder.TRANSFORM, result.registration.forward)
        write_transform(draft / folder.INVERSE_TRANSFORM, result.registration.inverse)
    if result.warped:
        write_volume(draft / folder.WARPED, result.warped)
    for name, labels in zip(job.label_files, result.labels, strict=False):
        write_segmentation(draft / name, labels)
    if result.unmatched and "maps" in job.outputs:
        write_segmentation(draft / folder.UNMATCHED, result.unmatched)
    if result.doubt and "maps" in job.outputs:
        write_nrrd(draft / folder.DOUBT, [result.doubt.values], result.doubt.grid, compress=True)
    if "lesions" in result.report:
        write_lesion_table(draft / folder.LESIONS, result.report["lesions"])


def _write_fusion(draft: Path, job: Job, result: Result) -> None:
    if not result.fusion:
        return
    from guidedmorph.io.exports import write_exports  # SciPy takes a quarter of a second to load

    save_fusion(draft / folder.FUSION, result.fusion)
    if result.report["fixed_correction"]:
        write_volume(draft / folder.CORRECTED, job.pair.fixed)
    if result.verdict != "failed":
        write_exports(draft, job.pair.fixed.grid, result.fusion, result.report)
