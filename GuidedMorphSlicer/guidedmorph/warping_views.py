"""The API that warps an MLO view onto its CC view. Points are zero-based (column, row) of the files as stored."""

from __future__ import annotations

import json
import os
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Volume
from guidedmorph.io.files import FilePath, check_writable, is_among, replacing
from guidedmorph.io.images import write_volume
from guidedmorph.io.itk import image_on, itk_writing
from guidedmorph.io.model_file import model_summary
from guidedmorph.mammography.canonical import Canonical, resized
from guidedmorph.mammography.view import Corrections, Kind, View
from guidedmorph.matching import Mammograms, ViewSource, model_for, read_view
from guidedmorph.networks.model import Model
from guidedmorph.settings import Settings

if TYPE_CHECKING:
    import SimpleITK as sitk

FILES = REPORT, TRANSFORM, CC, MLO, WARPED = "warp.json", "mlo-to-cc.h5", "cc.nrrd", "mlo.nrrd", "warped-mlo.nrrd"
_FORMAT = "guidedmorph-view-warp"
_ROWS_AT_ONCE = 256


@dataclass(frozen=True, eq=False, repr=False)
class ViewWarp:
    """warped(p) = mlo(to_mlo(p)). Printing it says how far it can be trusted."""

    views: dict[Kind, View]
    pictures: dict[Kind, Canonical]
    field_px: Array  # (2, rows, columns), x before y, from the CC's picture to the MLO's
    report: dict[str, Any]

    def to_mlo(self, cc_xy: ArrayLike) -> Array:
        """Where points (..., 2) of the CC are sent."""
        from guidedmorph.mammography.dense import carried

        points = np.asarray(cc_xy, float)
        if points.shape[-1:] != (2,) or not np.isfinite(points).all():
            raise InputError("A point must be two finite numbers; give its column and its row.")
        return self.pictures["mlo"].to_file(carried(self.field_px, self.pictures["cc"].from_file(points)))

    def warped(self) -> Array:
        """The MLO's values on the CC's pixels; 0 beyond the MLO."""
        import torch

        from guidedmorph.networks.dense import sampled

        cc, mlo = self.pictures["cc"], self.pictures["mlo"]
        field, source = (torch.tensor(np.array(each, np.float32)) for each in (self.field_px, self.views["mlo"].pixels))
        x, y = (
            torch.tensor((np.arange(count) - origin) / step, dtype=torch.float32)
            for count, origin, step in zip(self.views["cc"].pixels.shape[::-1], cc.origin_xy, cc.step_xy, strict=True)
        )
        origin, step = (field.new_tensor(each)[:, None, None] for each in (mlo.origin_xy, mlo.step_xy))
        values = torch.empty(len(y), len(x))
        for rows, into in zip(y.split(_ROWS_AT_ONCE), values.split(_ROWS_AT_ONCE), strict=True):
            places = torch.stack(torch.meshgrid(x, rows, indexing="xy"))[None]
            places = torch.addcmul(origin, places + sampled(field[None], places, "border"), step)
            into.copy_(sampled(source[None, None], places)[0, 0])
        return values.numpy()

    def to_itk(self) -> sitk.Transform:
        """From CC to MLO points, as ITK resamples. A view's pixel lies at (column, row, 0) times its spacing, in LPS.

        The mirror and the scale are in an affine, since Slicer can invert a field only if it is a mild one.
        """
        import SimpleITK as sitk

        (cc_origin, cc_step), (mlo_origin, mlo_step) = (
            (picture.origin_xy * _spacing(self.views[kind]), picture.step_xy * _spacing(self.views[kind]))
            for kind, picture in self.pictures.items()
        )
        scale = mlo_step / cc_step
        affine = sitk.AffineTransform(np.diag([*scale, 1]).ravel().tolist(), [*(mlo_origin - scale * cc_origin), 0])
        moves = np.moveaxis(self.field_px, 0, -1) * cc_step
        moves = np.flip(moves, tuple(1 - np.flatnonzero(cc_step < 0)))
        first = np.minimum(cc_origin, cc_origin + (len(moves) - 1) * cc_step)
        moves = np.stack([np.pad(moves, ((0, 0), (0, 0), (0, 1)))] * 3)  # a slab, with the films in its middle
        grid = Grid.from_lps(moves.shape[2::-1], [*first, -1], [*np.abs(cc_step), 1], np.eye(3))
        return sitk.CompositeTransform([affine, sitk.DisplacementFieldTransform(image_on(grid, moves))])

    def write(self, folder: FilePath) -> None:
        """No file takes the place of an earlier one until all have been written."""
        import SimpleITK as sitk

        _check_folder(Path(folder), [])
        cc, mlo, warped = self.views["cc"], self.views["mlo"], self.warped()
        if mlo.pixels.dtype.kind != "f":
            warped = warped.round().astype(mlo.pixels.dtype)
        with ExitStack() as drafts:
            draft = {name: drafts.enter_context(replacing(Path(folder, name))) for name in reversed(FILES)}
            draft[REPORT].write_text(json.dumps(self.report, indent=2) + "\n", "utf-8")
            for name, values, view in ((CC, cc.pixels, cc), (MLO, mlo.pixels, mlo), (WARPED, warped, cc)):
                grid = Grid.from_lps([*values.shape[::-1], 1], [0, 0, 0], [*_spacing(view), 1], np.eye(3))
                write_volume(draft[name], Volume(values[None], grid))
            with itk_writing():
                sitk.WriteTransform(self.to_itk(), os.fspath(draft[TRANSFORM]))

    def __str__(self) -> str:
        likeness = "IoU {iou:.3f}, MSE {mse:.4f}, PSNR {psnr:.1f} dB; {folded_percent:.1f}% folded"
        return (
            f"Likeness, which is not accuracy: {likeness.format(**self.report['likeness'])}\n{self.report['caution']}"
        )


def warp_views(
    cc: ViewSource,
    mlo: ViewSource,
    *,
    out: FilePath | None = None,
    model: FilePath | Model | None = None,
    refine: bool = False,
    cc_corrections: Corrections | None = None,
    mlo_corrections: Corrections | None = None,
    device: str | None = None,
) -> ViewWarp:
    """A field between two views of one breast, for research. It aligns outlines; to find a lesion, use `match`."""
    model = model_for("mammography-dense", model)
    device = Settings(device=device or "auto").device
    if out is not None:
        _check_folder(Path(out), [each for each in (cc, mlo) if isinstance(each, str | os.PathLike)])
    views: dict[Kind, View] = {"cc": read_view(cc, "CC view"), "mlo": read_view(mlo, "MLO view")}

    from guidedmorph.mammography.dense import Warper, agreement, picture
    from guidedmorph.registration.device import choose_device

    warper, images = Warper(model, choose_device(device)), model.preprocessing["images"]
    if images == "films":
        found = Mammograms(*views.values(), cc_corrections=cc_corrections, mlo_corrections=mlo_corrections)
        pictures = {kind: resized(breast, model.preprocessing["pixels"]) for kind, breast in found.breasts.items()}
    else:
        pictures = {kind: picture(view, kind, model.preprocessing) for kind, view in views.items()}
    fixed, moving = pictures["cc"].image, pictures["mlo"].image
    field = warper.predicted(fixed, moving)
    if refine:
        field = warper.refined(fixed, moving, field)
    report = {
        "format": _FORMAT,
        "format_version": 1,
        "caution": _caution(model, views["mlo"], pictures["mlo"]),
        "refined": bool(refine),
        "likeness": agreement(fixed, moving, field, images),
        "spacing_mm": {kind: view.spacing_mm and list(map(float, view.spacing_mm)) for kind, view in views.items()},
        "model": model_summary(model),
    }
    result = ViewWarp(views, pictures, field, report)
    if out is not None:
        result.write(out)
    return result


def _caution(model: Model, mlo: View, picture: Canonical) -> str:
    advice = "Two projections have no true dense map; to find a lesion in the other view, use match."
    miss, unregistered = (model.validation.get(key) for key in ("miss_percent", "unregistered_miss_percent"))
    if not isinstance(miss, float) or not isinstance(unregistered, float):
        return f"This model's error was never measured, since its pairs had no outlined lesions. {advice}"
    miss_px = miss / 100 * len(picture.image) * abs(picture.step_xy[1])
    if model.preprocessing["images"] == "letters":
        return f"This model knows letters and not mammograms. It missed their centres by {miss:.1f}% of the image."
    return (
        f"On its validation patients this model missed a lesion's centre by {miss:.0f}% of the breast's height on "
        f"average, against {unregistered:.0f}% with no registration: about {miss_px:.0f} px of this MLO. {advice}"
    )


def _spacing(view: View) -> Array:
    """Slicer, too, takes a pixel of unknown size for 1 mm."""
    return np.array(view.spacing_mm or (1, 1), float)


def _check_folder(folder: Path, inputs: list[FilePath]) -> None:
    """Only an earlier warp may be replaced."""
    if folder.is_file():
        raise InputError("The output folder is a file; give a folder.")
    check_writable(folder, "output folder")
    is_ours = (folder / REPORT).is_file() and _FORMAT.encode() in (folder / REPORT).read_bytes()
    for name in FILES:
        if is_among(folder / name, inputs):
            raise InputError(f"The output folder's {name} is an input and would be replaced; choose another folder.")
        if (folder / name).exists() and not is_ours:
            raise InputError(f"The output folder holds a {name} that no warp wrote; choose another folder.")
