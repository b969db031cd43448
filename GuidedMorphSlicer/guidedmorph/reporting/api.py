"""Writing a result's page after the fact. No torch is imported, so the panel can call it."""

from __future__ import annotations

import os
from pathlib import Path

from guidedmorph import inputs
from guidedmorph.errors import InputError
from guidedmorph.geometry.volume import Volume
from guidedmorph.inputs import ImageSource, LabelSource
from guidedmorph.io.dicom import check_outside
from guidedmorph.io.files import FilePath, check_writable, replacing, suffix_among
from guidedmorph.io.previous import read_previous
from guidedmorph.prostate.ultrasound import read_ultrasound
from guidedmorph.reporting.pair_page import render
from guidedmorph.result import Result, read_result


def write_page(
    result: Result | FilePath,
    fixed: ImageSource,
    moving: ImageSource,
    out: FilePath,
    *,
    fixed_lesions: LabelSource | None = None,
    moving_lesions: LabelSource | None = None,
    names: bool = False,
) -> Path:
    """Write one self-contained HTML page about a Result or its folder, from the two scans that it was made from.

    Lesions are pictured if the outlines that the result measured are given again.
    `names` adds the names of labels and lesions, which may identify a patient.
    """
    if not suffix_among(out, (".html", ".htm")):
        raise InputError("The page's name does not end in .html; give one that does.")
    check_outside(Path(out), [scan for scan in (fixed, moving) if isinstance(scan, str | os.PathLike)])
    check_writable(Path(out).parent, "page")
    result = result if isinstance(result, Result) else read_result(Path(result), with_warped=False)
    scans = {
        "fixed": _ultrasound(fixed, result) if result.fusion else inputs.as_scan(fixed, "fixed scan"),
        "moving": inputs.as_scan(moving, "moving scan"),
    }
    made = read_previous(result)
    for side, scan in scans.items():
        if not made.is_of(side, scan):
            raise InputError(
                f"The result belongs to another {side} scan; give the two that it was made from, in the same order."
            )
    current, prior = (
        None if source is None else inputs.as_labels(source, f"{side} lesion map", scans[side].grid)
        for side, source in (("fixed", fixed_lesions), ("moving", moving_lesions))
    )
    page = render(result, scans["fixed"], scans["moving"], fixed_lesions=current, moving_lesions=prior, names=names)
    with replacing(Path(out)) as scratch:
        scratch.write_text(page, "utf-8")
    return Path(out)


def _ultrasound(source: ImageSource, result: Result) -> Volume:
    """Its file's geometry may be wrong or missing, so it takes the result's. Its checksum still identifies it."""
    scan, _ = read_ultrasound(source, 1.0, "LPS")
    grid = result.registration.forward.grid
    return Volume(scan.values, grid) if scan.grid.shape == grid.shape else scan
