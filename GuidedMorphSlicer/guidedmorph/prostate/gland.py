"""From a user's outline, however it was made, to one solid gland or one clear refusal."""

import os

import numpy as np
from scipy import ndimage

from guidedmorph import inputs
from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.masks import centre_ras, cropped, volume_mm3
from guidedmorph.geometry.space import Array, apply_matrix, swap_ras_lps
from guidedmorph.geometry.surface import enclosed, is_closed
from guidedmorph.geometry.volume import Segmentation, Volume
from guidedmorph.io import surfaces
from guidedmorph.io.files import FilePath, suffix_among
from guidedmorph.io.points import check_space
from guidedmorph.prostate.segments import Choice, gland_among
from guidedmorph.prostate.ultrasound import Frame

MIN_SLICES = 3
VOLUME_ML = (1.0, 1000.0)
MOST_SPECK_SHARE, MOST_SPECKS_SHARE = 0.02, 0.05

_MODEL_VOXEL_MM = 0.5
_MOST_MODEL_MM = 250.0


def read_gland(
    source: inputs.LabelSource, side: str, frame: Frame, segments: Choice | None, point_space: str | None
) -> tuple[Volume, list[str]]:
    """The gland, cropped to its box, and a sentence for each thing that was done to the outline."""
    what = "ultrasound's outline" if side == "fixed" else "MRI's outline"
    labels = read_outlines(source, what, frame, point_space)
    chosen, notes = gland_among(labels, segments, what, f"--{side}-segments")
    gland, tidied = _solid(chosen, what)
    low_ml, high_ml = VOLUME_ML
    if not low_ml <= (found_ml := volume_mm3(gland) / 1000) <= high_ml:
        raise InputError(
            f"The {what} holds {found_ml:.1f} ml, which is no prostate; check that it is the gland, and its spacing."
        )
    if not frame.true.contains(centre_ras(gland)):
        raise InputError(f"The {what} lies outside its scan; check that it belongs to that scan and not to the other.")
    # A rim of background tells the solver that the gland ends here, and is not cut off by its grid.
    rimmed = Volume(np.pad(gland.values, 2).view(np.uint8), gland.grid.parallel([-2] * 3, gland.grid.size + 4))
    return rimmed, notes + tidied


def read_outlines(
    source: inputs.LabelSource, what: str, frame: Frame, point_space: str | None, *, may_be_soft: bool = False
) -> Segmentation:
    """A label map, a segmentation or a closed surface model, where its scan truly lies."""
    if isinstance(source, str | os.PathLike) and suffix_among(source, surfaces.SUFFIXES):
        return inputs.as_labels(_read_model(source, what, frame, point_space), what, frame.true)
    return inputs.as_labels(frame.labels(source, what), what, frame.true, may_look_like_a_scan=may_be_soft)


def _read_model(path: FilePath, what: str, frame: Frame, space: str | None) -> Volume:
    check_space(space)
    triangles, stated = surfaces.read_surface(path, what)
    if not is_closed(triangles):
        raise InputError(f"The {what} is an open surface, which has no inside; close its holes and save it again.")
    readings = {"ras": triangles, "lps": swap_ras_lps(triangles)}
    if not (space := stated or space):
        fitting = [name for name, corners in readings.items() if frame.stored.contains(corners.mean((0, 1)))]
        if len(fitting) > 1:
            raise InputError(
                f"The {what} does not say whether it is in RAS or LPS; save it from Slicer, or give --point-space."
            )
        space = (fitting or ["lps"])[0]
    matrix = frame.correction_ras
    triangles_ras = readings[space] if matrix is None else apply_matrix(matrix, readings[space])
    corners_ras = triangles_ras.reshape(-1, 3)
    if np.ptp(corners_ras, axis=0).max() > _MOST_MODEL_MM:
        raise InputError(f"The {what} is over {_MOST_MODEL_MM:.0f} mm across; give a model of the gland alone, in mm.")
    return enclosed(triangles_ras, frame.true.covering(corners_ras, _MODEL_VOXEL_MM, beyond=2))


def _solid(mask: Volume, what: str) -> tuple[Volume, list[str]]:
    """Without specks, holes or the urethra's tunnel."""
    inside, notes = mask.values, []
    if min(inside.shape) < MIN_SLICES:
        raise InputError(
            f"The {what} covers only {('one slice', 'two slices')[min(inside.shape) - 1]}; "
            "outline the gland from apex to base, with guidedmorph outline or Fill between slices."
        )
    filled = _without_holes(inside, mask.grid)
    if added := np.count_nonzero(filled) - np.count_nonzero(inside):
        notes.append(f"Holes of {added * volume_mm3(mask) / np.count_nonzero(inside):.0f} mm3 in all were filled.")
    pieces, count = ndimage.label(filled, np.ones((3, 3, 3)))
    if count == 1:
        return Volume(filled, mask.grid), notes
    sizes = np.bincount(pieces[filled])
    largest, second, *_ = ranked = np.sort(sizes)[::-1]
    if second > MOST_SPECK_SHARE * largest or ranked[1:].sum() > MOST_SPECKS_SHARE * largest:
        large = cropped(Volume((sizes >= min(second, MOST_SPECK_SHARE * largest))[pieces], mask.grid)) or mask
        has_gaps = not all(np.all(large.values.any(axes)) for axes in ((1, 2), (0, 2), (0, 1)))
        raise InputError(
            f"The {what} is in {count} separate pieces, the largest with {largest / sizes.sum():.0%} of it; "
            + ("fill any slices that it skips (Fill between slices), or " if has_gaps else "join them, or ")
            + "keep only the gland (Islands, in Segment Editor)."
        )
    gland, _ = _solid(cropped(Volume(pieces == sizes.argmax(), mask.grid)) or mask, what)
    return gland, [
        *notes,
        f"{count - 1} speck{'s' * (count > 2)} apart from the gland {'were' if count > 2 else 'was'} left out.",
    ]


def _without_holes(inside: Array, grid: Grid) -> Array:
    """Filled in each of the slices that are nearest to axial, which the urethra runs through."""
    in_plane = np.zeros((3, 3, 3), bool)
    in_plane[1] = ndimage.generate_binary_structure(2, 1)
    axis = int(np.abs(grid.axes_ras[2]).argmax())
    background, count = ndimage.label(~np.pad(inside, 1), np.moveaxis(in_plane, 0, axis))
    is_outside = np.zeros(count + 1, bool)
    is_outside[np.moveaxis(background, axis, 0)[:, 0, 0]] = True
    if is_outside[1:].all():
        return inside
    return ~is_outside[background[1:-1, 1:-1, 1:-1]]
