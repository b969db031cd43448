"""From whatever a user gives to the engine's own types, or to one clear refusal. Nothing here imports torch."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Segmentation, Volume
from guidedmorph.io.dicom import is_dicom, read_dicom
from guidedmorph.io.files import FilePath, split_choice
from guidedmorph.io.images import check_layout, read_image
from guidedmorph.io.itk import layers_of
from guidedmorph.io.limits import checked_grid
from guidedmorph.io.points import check_count, read_points
from guidedmorph.io.segmentations import from_label_map, segments_of
from guidedmorph.io.series import read_chosen_frame
from guidedmorph.io.settings_file import read_settings
from guidedmorph.io.transforms import matrix_ras_of, read_transform
from guidedmorph.kinds import is_plainly_a_scan, is_plainly_no_mask
from guidedmorph.quality.pairing import pair_up
from guidedmorph.settings import Settings

if TYPE_CHECKING:
    import SimpleITK as sitk

type ImageSource = FilePath | sitk.Image | Volume
type LabelSource = ImageSource | Segmentation
type PointSource = FilePath | Points
type MatrixSource = FilePath | sitk.Transform | Array

MAX_LESIONS = 200


def as_settings(source: Settings | FilePath | None, **overrides: str | bool | None) -> Settings:
    settings = source if isinstance(source, Settings) else Settings() if source is None else read_settings(source)
    return replace(settings, **{name: value for name, value in overrides.items() if value is not None})  # type: ignore[arg-type]


def listed(sources: Any) -> Sequence[Any]:
    """One source may be given without a list round it."""
    return sources if isinstance(sources, list | tuple) else () if sources is None else (sources,)


def as_image(
    source: LabelSource, what: str, *, holds: str = "any", scan: Grid | None = None, as_ultrasound: bool = False
) -> Volume | Segmentation:
    """A segmentation if the source lists segments, and otherwise a volume.

    `holds` picks the "scan" or the "labels" from a DICOM folder that has both, and `scan` is a SEG's scan.
    """
    if isinstance(source, Volume):
        return _checked(source, what)
    if isinstance(source, Segmentation):
        if not source.layers:
            raise InputError(f"The {what} is empty; outline something in it and run again.")
        return replace(source, layers=tuple(_checked(layer, what) for layer in source.layers))
    if not isinstance(source, str | os.PathLike):
        image = _itk_image(source, what)
    elif is_dicom(source):
        return as_image(read_dicom(source, what, holds=holds, as_ultrasound=as_ultrasound, scan=scan), what)
    elif split_choice(source)[1] and (frame := read_chosen_frame(source, what)):
        return _checked(frame, what)
    else:
        image = read_image(source, what, may_be_tiff=as_ultrasound)
    layers, segments = layers_of(image), segments_of(image, what)
    return as_image(Segmentation(layers, segments) if segments else layers[0], what)


def as_scan(source: ImageSource, what: str) -> Volume:
    scan = as_image(source, what, holds="scan")
    if isinstance(scan, Segmentation):
        raise InputError(f"The {what} is a segmentation; give the scan itself.")
    checked_grid(scan.grid, what, is_scan=True)
    low, high = scan.values.min(), scan.values.max()
    if not np.isfinite([low, high]).all():
        finite = np.isfinite(scan.values)
        if not finite.any():
            raise InputError(f"The {what} holds no numbers, only NaN or infinity; export the scan again.")
        low, high = scan.values.min(where=finite, initial=np.inf), scan.values.max(where=finite, initial=-np.inf)
    if low == high:
        raise InputError(f"The {what} has the same value in every voxel; check that it is the right scan.")
    return scan


def as_mask(source: LabelSource | None, what: str, scan: Grid) -> Volume | None:
    """The voxels that are neither zero nor NaN, in any layer."""
    if source is None:
        return None
    image = as_image(source, what, holds="labels", scan=scan)
    layers = image.layers if isinstance(image, Segmentation) else (image,)
    inside = np.zeros(layers[0].grid.shape, bool)
    for layer in layers:
        if is_plainly_no_mask(layer.values):
            raise InputError(f"The {what} has the values of a scan; give a mask, which is zero outside its region.")
        inside |= (layer.values > 0) | (layer.values < 0)
    if not inside.any():
        raise InputError(f"The {what} is empty; outline the region in it, or leave it out.")
    check_overlap(layers[0].grid, scan, what)
    return Volume(inside.view(np.uint8), layers[0].grid)


def as_labels(source: LabelSource, what: str, scan: Grid, *, may_look_like_a_scan: bool = False) -> Segmentation:
    image = as_image(source, what, holds="labels", scan=scan)
    labels = image if isinstance(image, Segmentation) else from_label_map(image, what)
    if isinstance(image, Volume) and not may_look_like_a_scan and is_plainly_a_scan(image.values):
        raise InputError(f"The {what} changes from voxel to voxel as a scan does; give a label map, not a scan.")
    if any(layer.values.any() for layer in labels.layers):  # Slicer stores empty segments as one voxel, anywhere
        check_overlap(labels.layers[0].grid, scan, what)
    return labels


def as_lesions(source: LabelSource, what: str, scan: Grid) -> tuple[Segmentation, Volume | None]:
    """The outlines, and all of them as one mask. They may be empty, for a visit at which every lesion has gone."""
    lesions = as_labels(source, what, scan)
    if len(lesions.segments) > MAX_LESIONS:
        raise InputError(f"The {what} holds over {MAX_LESIONS} lesions; give a label map with one value for each.")
    return lesions, as_mask(lesions, what, scan) if any(layer.values.any() for layer in lesions.layers) else None


def as_point_pairs(sources: object, what: str, fixed: Grid, moving: Grid, space: str | None) -> Array:
    """Shape (N, 2, 3), from a fixed and a moving list."""
    if not isinstance(sources, list | tuple) or len(sources) != 2:
        raise InputError(f"The {what} points are not two lists; give the fixed list and then the moving list.")
    lists = (
        as_points(sources[0], f"fixed {what} point list", fixed, space),
        as_points(sources[1], f"moving {what} point list", moving, space),
    )
    try:
        return np.stack([points.ras for points in paired(*lists)], axis=1)
    except InputError as error:
        raise InputError(str(error).replace("point list", f"{what} point list")) from None


def as_points(source: PointSource, what: str, scan: Grid, space: str | None) -> Points:
    if not isinstance(source, Points | str | os.PathLike):
        raise InputError(
            f"The {what} cannot be a {type(source).__name__}; give a path, or Points.from_ras or from_lps."
        )
    points = source if isinstance(source, Points) else read_points(source, what, space)
    if points.ras.shape[1:] != (3,) or len(points.names) not in (0, len(points.ras)):
        raise InputError(f"The {what} is malformed; give three coordinates for each point, and a name for all or none.")
    check_count(len(points.ras), what)
    if not np.isfinite(points.ras).all(1).any():
        raise InputError(f"The {what} holds no placed points; place some and run again.")
    if not scan.contains(points.ras).any():
        raise InputError(f"No point of the {what} lies in its scan; check that it belongs to it, and RAS against LPS.")
    return points


def paired(fixed: Points, moving: Points) -> tuple[Points, Points]:
    """Both lists in the fixed list's order: by name where the names correspond, and otherwise as they stand.

    The names are then dropped, since they may identify a patient.
    """
    order = np.array([row for _, row in pair_up(fixed, moving).rows], dtype=int)
    if not np.isfinite(fixed.ras + moving.ras[order]).all(1).any():
        raise InputError("No point is placed in both point lists; place at least one pair.")
    return Points(fixed.ras), Points(moving.ras[order])


def as_matrix_ras(source: MatrixSource | None, what: str) -> Array | None:
    if source is None:
        return None
    if isinstance(source, str | os.PathLike):
        source = read_transform(source, what)
    matrix = matrix_ras_of(source, what) if hasattr(source, "IsLinear") else np.array(source)
    is_numbers = matrix.shape == (4, 4) and matrix.dtype.kind in "iuf" and np.isfinite(matrix).all()
    if not is_numbers or not np.allclose(matrix[3], (0, 0, 0, 1)):
        raise InputError(f"The {what} is not an affine 4x4 matrix of numbers; give one whose last row is 0 0 0 1.")
    if np.linalg.det(matrix) < 1e-6:
        raise InputError(f"The {what} mirrors or flattens the scan; give a rigid or affine one that does neither.")
    return matrix.astype(float)


def check_overlap(grid: Grid, scan: Grid, what: str) -> None:
    corners_ijk = scan.to_ijk(grid.corners_ras)
    if (corners_ijk.max(0) <= -0.5).any() or (corners_ijk.min(0) >= scan.size - 0.5).any():
        raise InputError(f"The {what} lies outside its scan; check that it belongs to that scan and not to the other.")


def _itk_image(source: object, what: str) -> sitk.Image:
    import SimpleITK as sitk

    if not isinstance(source, sitk.Image):
        raise InputError(f"The {what} cannot be a {type(source).__name__}; give a path or a SimpleITK image.")
    check_layout(source, what)
    return source


def _checked(volume: Volume, what: str) -> Volume:
    """The volume, in a value type that every file format and torch can hold."""
    values, grid = volume.values, volume.grid
    if values.ndim != 3 or values.shape != tuple(grid.shape) or not values.size or values.dtype.kind not in "biuf":
        raise InputError(
            f"The {what} is not one real number for each voxel of a 3D grid; give one greyscale 3D volume."
        )
    checked_grid(grid, what)
    dtype = {"bool": "uint8", "float16": "float32"}.get(values.dtype.name, values.dtype.name)
    return Volume(values.astype(dtype, copy=False), grid)
