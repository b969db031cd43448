"""`outline_gland`, and its checks. Nothing here imports torch."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from guidedmorph import inputs
from guidedmorph.carrying import check_output_file, write_item
from guidedmorph.errors import InputError
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.io.files import FilePath
from guidedmorph.outlining.shape import fit_shape

MODALITIES = ("mri", "ultrasound")
_GLAND = Segment(0, 1, "Prostate", (0.95, 0.8, 0.25))


def outline_gland(
    scan: inputs.ImageSource,
    clicks: inputs.PointSource,
    *,
    modality: str = "mri",
    out: FilePath | None = None,
    point_space: str | None = None,
) -> Segmentation:
    """Propose the prostate's outline, on the scan's grid, from six or more clicks on its edge in any order."""
    if modality not in MODALITIES:
        raise InputError(f"The modality cannot be {modality!r}; choose one of {', '.join(MODALITIES)}.")
    volume = inputs.as_scan(scan, "scan")
    clicks_ras = inputs.as_points(clicks, "list of clicks", volume.grid, point_space).ras
    if len(clicks_ras) < 6:
        raise InputError("There are too few clicks; click the gland's apex, base, left, right, front and back.")
    inside = fit_shape(clicks_ras).level(volume.grid.voxel_centres_ras().reshape(-1, 3)) < 0
    outline = Segmentation((Volume(inside.reshape(volume.grid.shape).astype(np.uint8), volume.grid),), (_GLAND,))
    if out is not None:
        check_output_file(Path(out), outline, [path for path in (scan, clicks) if isinstance(path, str | os.PathLike)])
        write_item(Path(out), outline)
    return outline
