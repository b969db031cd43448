"""Carrying a scan, labels or points through a registration that has already been found."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from guidedmorph import inputs
from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.resampling import warp_volume
from guidedmorph.geometry.transform import Registration
from guidedmorph.geometry.volume import Segmentation, Volume
from guidedmorph.io import dicom, images, points, segmentations
from guidedmorph.io.files import FilePath, check_writable, is_among, replacing, suffix_among
from guidedmorph.kinds import is_label_map
from guidedmorph.settings import Settings

type Item = Volume | Segmentation | Points
KINDS = ("auto", "scan", "labels")


def carry(
    registration: Registration,
    item: Item,
    *,
    inverse: bool = False,
    label_warp: str = "distance",
    device: str = "auto",
) -> Item:
    """From the moving scan to the fixed one, or back with `inverse`. The result has the item's type.

    A Volume is interpolated linearly, so give labels as a Segmentation. A point that cannot be mapped becomes NaN.
    """
    if isinstance(item, Points):
        placed = np.isfinite(item.ras).all(1)
        carried = np.full(item.ras.shape, np.nan)
        if placed.any():
            carried[placed] = (registration.fixed_to_moving if inverse else registration.moving_to_fixed)(
                item.ras[placed]
            )
        return Points(carried, item.names)

    settings = Settings(label_warp=label_warp, device=device)
    transform = registration.inverse if inverse else registration.forward
    if isinstance(item, Volume):
        return warp_volume(item, transform)

    from guidedmorph.registration.device import choose_device  # these import torch
    from guidedmorph.registration.labels import warp_segmentation

    return warp_segmentation(item, transform, settings.label_warp, choose_device(settings.device))


def read_item(source: inputs.LabelSource | Points, scan: Grid, kind: str, point_space: str | None) -> Item:
    """`scan` is the grid of the scan that the item belongs to."""
    if kind not in KINDS:
        raise InputError(f"The kind cannot be {kind!r}; choose one of {', '.join(KINDS)}.")
    if isinstance(source, Points) or (isinstance(source, str | os.PathLike) and suffix_among(source, points.SUFFIXES)):
        return inputs.as_points(source, "input", scan, point_space)
    image = inputs.as_image(source, "input", holds="any" if kind == "auto" else kind, scan=scan)
    if isinstance(image, Segmentation) and kind == "scan":
        raise InputError("The input is a segmentation, whose values must not be blended; leave out the kind.")
    if isinstance(image, Segmentation) or kind == "labels" or (kind == "auto" and is_label_map(image.values)):
        return inputs.as_labels(image, "input", scan, may_look_like_a_scan=True)
    inputs.check_overlap(image.grid, scan, "input")
    return image


def check_output_file(path: Path, item: Item, kept: Sequence[FilePath]) -> None:
    """Refuse a file that cannot hold the item, or that is one of those to be kept."""
    suffixes: Sequence[str] = images.WRITTEN_SUFFIXES
    if isinstance(item, Points):
        suffixes = points.WRITTEN_SUFFIXES
    elif isinstance(item, Segmentation) and len(item.layers) > 1:
        suffixes = [segmentations.SUFFIX]
    if not suffix_among(path, suffixes) or (isinstance(item, Volume) and suffix_among(path, [segmentations.SUFFIX])):
        raise InputError(f"The output file's format cannot hold this input; end its name in {' or '.join(suffixes)}.")
    if os.path.isdir(path):
        raise InputError("The output file is a folder; give a file name.")
    dicom.check_outside(path, kept)
    if is_among(path, kept):
        raise InputError("The output file is the input or a part of the result; choose another name.")
    check_writable(path.parent, "output file")


def write_item(path: Path, item: Item) -> None:
    with replacing(path) as scratch:
        if isinstance(item, Points):
            points.write_points(scratch, item)
        elif isinstance(item, Segmentation):
            segmentations.write_segmentation(scratch, item)
        else:
            images.write_volume(scratch, item)
