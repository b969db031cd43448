"""The Python interface, which the command line and Slicer call too. Every refusal comes before torch is imported."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from guidedmorph import inputs
from guidedmorph.carrying import carry, check_output_file, read_item, write_item
from guidedmorph.choosing_models import ModelSource
from guidedmorph.errors import InputError
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.volume import Segmentation, Volume
from guidedmorph.inputs import ImageSource, LabelSource, MatrixSource, PointSource
from guidedmorph.io import folder
from guidedmorph.io.files import FilePath
from guidedmorph.io.previous import PreviousSource
from guidedmorph.io.results import load_registration
from guidedmorph.job import read_job
from guidedmorph.progress import Progress, Steps
from guidedmorph.quality.conclusion import check_usable
from guidedmorph.result import Result, read_result
from guidedmorph.settings import Settings

__all__ = ["Result", "apply", "carry", "load", "register"]


def register(
    fixed: ImageSource,
    moving: ImageSource,
    *,
    preset: str | None = None,
    settings: Settings | FilePath | None = None,
    stop_after: str | None = None,
    device: str | None = None,
    model: ModelSource | Sequence[ModelSource] | None = None,
    refine: bool | None = None,
    fixed_mask: LabelSource | None = None,
    moving_mask: LabelSource | None = None,
    fixed_guidance: LabelSource | None = None,
    moving_guidance: LabelSource | None = None,
    initial: MatrixSource | None = None,
    fixed_exclusion: LabelSource | None = None,
    moving_exclusion: LabelSource | None = None,
    fixed_lesions: LabelSource | None = None,
    moving_lesions: LabelSource | None = None,
    fixed_baseline: ImageSource | None = None,
    moving_baseline: ImageSource | None = None,
    drive_points: Sequence[PointSource] | None = None,
    previous: PreviousSource | None = None,
    targets: Sequence[LabelSource | Points] | LabelSource | Points | None = None,
    cores: PointSource | None = None,
    fixed_segments: Sequence[str | int] | str | int | None = None,
    moving_segments: Sequence[str | int] | str | int | None = None,
    fixed_spacing: Sequence[float] | float | None = None,
    fixed_orientation: str | None = None,
    labels: Sequence[LabelSource] = (),
    fixed_labels: Sequence[LabelSource] = (),
    fixed_points: PointSource | None = None,
    moving_points: PointSource | None = None,
    point_space: str | None = None,
    warp: bool = True,
    outputs: Collection[str] | str | None = None,
    out: FilePath | None = None,
    on_progress: Progress | None = None,
) -> Result:
    """Align the moving scan with the fixed one, and write the result to the folder `out` if one is given.

    Images are paths, SimpleITK images or Volumes. `preset`, `stop_after`, `device` and `refine` override `settings`.
    `model` is a trained network, a segmentation model, or a list of both. With `refine` the optimiser improves on it.
    The masks, the guidance and `initial` (fixed point -> moving point; as a matrix, 4x4 in RAS) drive the fit.
    Exclusions and lesions are carried with their surroundings. Lesions are also measured, with the fixed scan as the
    current visit and the moving one as the prior; the baselines, from before contrast, serve only for that.
    `drive_points`, a fixed and a moving list, pull the fit; with `previous` they correct that result of these scans.
    `labels` are carried over from the moving scan. `fixed_labels` and the points only check the result.
    Under the preset "prostate" the fixed scan is the ultrasound, and both masks outline the gland. `targets` are points
    and lesions of the MRI, `cores` points of the ultrasound. The segments say which of a mask's make up the gland.
    `fixed_spacing` (i, j, k in mm) and `fixed_orientation` (such as "LPS") correct the ultrasound's geometry.
    `outputs` are the optional files: "warped", "displacement", "transforms", "labels" and "maps" by default, or "html".
    Raises InputError for bad input. A registration that went wrong is returned, with the verdict "failed".
    """
    options = locals().copy()  # the arguments, and nothing else yet
    steps = Steps(options.pop("on_progress"))
    with steps("read"):
        job = read_job(**options)

    from guidedmorph.running import run

    return run(job, steps)


def load(result_folder: FilePath) -> Result:
    """Open a result that `register` wrote. An image or label map that has since been removed is left out."""
    return read_result(Path(result_folder))


def apply(
    result: Result | FilePath,
    source: LabelSource | Points,
    *,
    out: FilePath | None = None,
    inverse: bool = False,
    kind: str = "auto",
    point_space: str | None = None,
    device: str | None = None,
) -> Volume | Segmentation | Points:
    """Carry a scan, labels or points from the moving scan to the fixed one, or back with `inverse`.

    `result` is a Result or its folder. `kind` is "scan" or "labels" for an image that "auto" would misjudge.
    """
    kept: list[FilePath] = [source] if isinstance(source, str | os.PathLike) else []
    if isinstance(result, Result):
        report, registration = result.report, result.registration
    else:
        report = folder.read_pair_report(Path(result))
        registration = load_registration(Path(result, folder.REGISTRATION))
        kept += [Path(result, name) for name in folder.listed_files(report)]
    if "decision" in report:
        check_usable(report)
    if inverse and report.get("fixed_correction"):
        raise InputError(
            "The ultrasound's geometry was corrected, so the input's coordinates are ambiguous; "
            f"give points as --cores, or register the result's {folder.CORRECTED} and use its coordinates."
        )
    settings = inputs.as_settings(None, label_warp=report.get("settings", {}).get("label_warp"), device=device)
    item = read_item(source, (registration.forward if inverse else registration.inverse).grid, kind, point_space)
    if out is not None:
        check_output_file(Path(out), item, kept)
    carried = carry(registration, item, inverse=inverse, label_warp=settings.label_warp, device=settings.device)
    if out is not None:
        write_item(Path(out), carried)
    return carried
