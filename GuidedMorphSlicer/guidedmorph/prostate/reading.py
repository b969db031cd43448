"""The arguments of `register` under the preset prostate, as those that every preset takes and the targets."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from guidedmorph import inputs
from guidedmorph.errors import InputError
from guidedmorph.geometry.masks import centre_ras, lesion_masks
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.volume import Volume
from guidedmorph.io import folder, points
from guidedmorph.io.files import suffix_among
from guidedmorph.io.headers import missing_geometry
from guidedmorph.io.previous import Previous, read_previous
from guidedmorph.prostate.gland import read_gland, read_outlines
from guidedmorph.prostate.ultrasound import Frame, read_ultrasound
from guidedmorph.quality.figures import Figures
from guidedmorph.settings import Settings
from guidedmorph.targets.types import Biopsy, Target, point_targets

MAX_TARGETS = 200
MOST_LESION_MM = 120.0

type Options = dict[str, Any]

_SAME_LESION_MM = 2.0
_UNUSED = {
    "fixed_lesions": "give the MRI's lesions as --targets",
    "moving_lesions": "give the MRI's lesions as --targets",
    "fixed_baseline": "leave it out",
    "moving_baseline": "leave it out",
}
_NEED_OUTLINES = ("drive_points", "fixed_guidance", "moving_guidance", "fixed_exclusion", "moving_exclusion")
_UNUSED_SETTINGS = ("similarity", "guidance", "guidance_weight", "frangi_percentile")


def read_biopsy(
    fixed: inputs.ImageSource,
    moving: inputs.ImageSource,
    given: Options,
    settings: Settings,
    earlier: Previous | None,
    inherits: bool,
) -> tuple[Volume, Volume, Options, Biopsy]:
    """The scans, those of the `given` arguments that have been read anew, and what only this preset has."""
    check_options(given, settings, given.get("model") is not None)
    ultrasound, frame = read_ultrasound(fixed, given["fixed_spacing"], given["fixed_orientation"])
    mri = inputs.as_scan(moving, "MRI")
    if isinstance(moving, str | os.PathLike) and (missing := missing_geometry(moving)):
        raise InputError(f"The MRI's file does not state its {' or '.join(missing)}; convert it from DICOM again.")
    frames, space = {"fixed": frame, "moving": Frame(mri.grid, mri.grid)}, given.get("point_space")

    def in_ultrasound(source: inputs.PointSource, what: str) -> Points:
        return frame.points(inputs.as_points(source, what, frame.stored, space))

    read: Options = {}
    notes = {}
    for side, own in frames.items():
        if (outline := given.get(f"{side}_mask")) is not None:
            read[f"{side}_mask"], notes[side] = read_gland(outline, side, own, given[f"{side}_segments"], space)
        for kind in ("guidance", "exclusion"):
            if (source := given.get(f"{side}_{kind}")) is not None:
                read[f"{side}_{kind}"] = read_outlines(source, f"{side} {kind} mask", own, space, may_be_soft=True)
    if notes:
        _check_two_outlines(read["fixed_mask"], read["moving_mask"], ultrasound, mri)
    read["fixed_labels"] = [
        frame.labels(source, "fixed label map") for source in inputs.listed(given.get("fixed_labels"))
    ]
    if given.get("fixed_points") is not None:
        read["fixed_points"] = in_ultrasound(given["fixed_points"], "fixed point list")
    if isinstance(pairs := given.get("drive_points"), list | tuple) and len(pairs) == 2:
        read["drive_points"] = in_ultrasound(pairs[0], "fixed driving point list"), pairs[1]
    elif pairs is None and earlier and len(earlier.pairs_ras):
        read["drive_points"] = Points(earlier.pairs_ras[:, 0]), Points(earlier.pairs_ras[:, 1])

    sources = [source for source in inputs.listed(given["targets"]) if source is not None]
    targets = tuple(target for source in sources for target in _read_targets(source, frames["moving"], space))
    check_target_count(len(targets))
    cores = None if given["cores"] is None else in_ultrasound(given["cores"], "list of cores")
    check_target_count(len(cores.ras) if cores else 0, "cores")
    biopsy = Biopsy(targets, cores, notes, _correction(frame))
    if earlier := earlier or (_result_in(given.get("out")) if inherits else None):
        biopsy = _with_kept(biopsy, given, earlier, ultrasound, mri)
    return ultrasound, mri, read, biopsy


def check_target_count(count: int, what: str = "targets") -> None:
    if count > MAX_TARGETS:
        raise InputError(f"There are over {MAX_TARGETS} {what}; carry so many points or labels with guidedmorph apply.")


def check_options(given: Options, settings: Settings, has_model: bool) -> None:
    for name, advice in _UNUSED.items():
        if given.get(name) is not None:
            raise InputError(f"--{name.replace('_', '-')} means nothing for the preset prostate; {advice}.")
    for name in _UNUSED_SETTINGS:
        if getattr(settings, name) != getattr(Settings, name):
            raise InputError(f"The setting {name} means nothing for the preset prostate; remove it.")
    scans = {"fixed": "ultrasound", "moving": "MRI"}
    lacking = [side for side in scans if given.get(f"{side}_mask") is None]
    if len(lacking) == 2 and has_model:
        if unused := next((name for name in _NEED_OUTLINES if given.get(name) is not None), None):
            raise InputError(f"--{unused.replace('_', '-')} needs both outlines; give them too, or leave it out.")
    elif lacking:
        where, options = " or the ".join(scans[s] for s in lacking), " and ".join(f"--{s}-mask" for s in lacking)
        raise InputError(
            f"The gland is not outlined on the {where}; make an outline with "
            f"guidedmorph outline or in Segment Editor, and give it as {options}."
        )
    if (given.get("fixed_guidance") is None) != (given.get("moving_guidance") is None):
        raise InputError("Structures such as the urethra were given for one scan only; give both scans', or neither.")


def _check_two_outlines(fixed: Volume, moving: Volume, ultrasound: Volume, mri: Volume) -> None:
    """Scans that happen to overlap would let one outline pass for both, or each pass for the other's."""
    voxels = [[outline.grid.lies_on(scan.grid) for scan in (ultrasound, mri)] for outline in (fixed, moving)]
    if voxels == [[False, True], [True, False]]:
        raise InputError(
            "Each outline was drawn on the other scan; give the ultrasound first, with its outline as --fixed-mask, "
            "and then the MRI, with its outline as --moving-mask."
        )
    is_same = fixed.grid.matches(moving.grid) and np.array_equal(fixed.values, moving.values)
    if is_same and not ultrasound.grid.matches(mri.grid):
        raise InputError("The same outline was given for both scans; give each the outline that was drawn on it.")


def _read_targets(source: Any, frame: Frame, space: str | None) -> Sequence[Target]:
    if isinstance(source, Points) or (isinstance(source, str | os.PathLike) and suffix_among(source, points.SUFFIXES)):
        return point_targets(inputs.as_points(source, "target list", frame.true, space))
    lesions = read_outlines(source, "map of targets", frame, space)
    check_target_count(len(lesions.segments))
    masks = lesion_masks(lesions)
    if not masks:
        raise InputError("The map of targets is empty; outline a lesion in it, or leave it out.")
    if any(mask.grid.extent_mm.max() > MOST_LESION_MM for mask in masks.values()):
        raise InputError(
            f"A target is over {MOST_LESION_MM:.0f} mm across; give a label map with one value for each lesion."
        )
    targets = []
    for segment, mask in masks.items():
        name, pieces = segment.name or f"Label {segment.value}", _separate(mask)
        for number, piece in enumerate(pieces, 1):
            targets.append(Target(f"{name} ({number})" if len(pieces) > 1 else name, centre_ras(piece), piece))
    return targets


def _separate(mask: Volume) -> list[Volume]:
    """Lesions that share a label are each a target, the largest first: their common centre may lie in neither."""
    reach = np.ceil(_SAME_LESION_MM / mask.grid.spacing_mm[::-1]).astype(int)
    pieces, count = ndimage.label(ndimage.maximum_filter(mask.values, reach), np.ones((3, 3, 3)))
    check_target_count(count)
    pieces *= mask.values
    found = [Volume(pieces[box] == n, mask.grid.block(box)) for n, box in enumerate(ndimage.find_objects(pieces), 1)]
    return sorted(found, key=lambda piece: -np.count_nonzero(piece.values))


def _correction(frame: Frame) -> Figures | None:
    matrix = frame.correction_ras
    return None if matrix is None else {"file_to_corrected_ras": matrix, "spacing_mm": frame.true.spacing_mm}


def _result_in(out: Any) -> Previous | None:
    if out is None or not os.path.isfile(Path(out, folder.FUSION)):
        return None
    with suppress(InputError):  # a damaged result holds nothing to keep, and is set aside all the same
        return read_previous(out)
    return None


def _with_kept(biopsy: Biopsy, given: Options, earlier: Previous, ultrasound: Volume, mri: Volume) -> Biopsy:
    """A rerun keeps the targets of the same MRI and the cores of the same ultrasound, unless it is given others."""
    if not (fusion := earlier.fusion):
        return biopsy
    if given["targets"] is None and fusion.targets and earlier.is_of("moving", mri):
        biopsy = replace(biopsy, targets=fusion.targets, kept=("targets",))
    then = earlier.registration.forward.grid  # differs if the spacing or orientation has been corrected since
    is_same = then.shape == ultrasound.grid.shape and earlier.is_of("fixed", Volume(ultrasound.values, then))
    if given["cores"] is None and fusion.cores and is_same:
        biopsy = replace(biopsy, cores=Frame(then, ultrasound.grid).points(fusion.cores), kept=(*biopsy.kept, "cores"))
    return biopsy
