"""`outline_gland`. Nothing here imports torch."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from guidedmorph import inputs
from guidedmorph.carrying import check_output_file, write_item
from guidedmorph.errors import InputError, UltrasoundOnlyError
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.io.files import FilePath
from guidedmorph.outlining.clicks import checked_clicks
from guidedmorph.outlining.proposal import propose
from guidedmorph.prostate.ultrasound import Frame, read_ultrasound
from guidedmorph.registration.view import field_of_view

MODALITIES = ("mri", "ultrasound")

_GLAND = Segment(0, 1, "Prostate", (0.95, 0.8, 0.25))


def outline_gland(
    scan: inputs.ImageSource,
    clicks: inputs.PointSource,
    *,
    modality: str = "mri",
    out: FilePath | None = None,
    point_space: str | None = None,
    fixed_spacing: Sequence[float] | float | None = None,
    fixed_orientation: str | None = None,
) -> Segmentation:
    """Propose the prostate's outline, on the scan's grid, from six or more clicks on its edge in any order.

    Click its apex, base, left, right, front and back, then twice more where the proposal is furthest off. With
    `modality="ultrasound"` the outline stops at the field of view, and `fixed_spacing` and `fixed_orientation` correct
    the file as they do in `register`. The clicks and the outline stay in the file's own coordinates.
    """
    if modality not in MODALITIES:
        raise InputError(f"The modality cannot be {modality!r}; choose one of {', '.join(MODALITIES)}.")
    if modality == "ultrasound":
        volume, frame = read_ultrasound(scan, fixed_spacing, fixed_orientation)
        view = field_of_view(volume)
    elif fixed_spacing is not None or fixed_orientation is not None:
        raise InputError("Only an ultrasound's spacing or orientation can be corrected; add --modality ultrasound.")
    else:
        volume = _read_mri(scan)
        frame, view = Frame(volume.grid, volume.grid), Volume(np.broadcast_to(True, volume.grid.shape), volume.grid)
    points = frame.points(inputs.as_points(clicks, "list of clicks", frame.stored, point_space))
    gland = propose(volume, view, checked_clicks(points.ras, volume.grid))
    outline = Segmentation((Volume(gland.values, frame.stored),), (_GLAND,))
    if out is not None:
        check_output_file(Path(out), outline, [path for path in (scan, clicks) if isinstance(path, str | os.PathLike)])
        write_item(Path(out), outline)
    return outline


def _read_mri(scan: inputs.ImageSource) -> Volume:
    try:
        return inputs.as_scan(scan, "MRI")
    except UltrasoundOnlyError as error:  # its advice names a preset, which only `register` has
        raise InputError(
            f"{str(error).partition(';')[0]}; give a greyscale MRI with its geometry, "
            "or add --modality ultrasound for an ultrasound."
        ) from None
