"""A field between the two views: the network's answer, and its refinement on the pair at hand."""

from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from guidedmorph.errors import InputError
from guidedmorph.geometry.space import Array
from guidedmorph.mammography.canonical import Canonical, canonical, plain, resized
from guidedmorph.mammography.view import Corrections, Kind, View
from guidedmorph.networks.dense import DenseNet, area_ratio, total_variation, warped
from guidedmorph.networks.loading import load_network
from guidedmorph.networks.model import Model

PURPOSE = "mammography-dense"
IMAGES = ("films", "letters")
MOST_PIXELS = 1024

# For each stage: pixels between the field's nodes, Adam's steps, and its rate in pixels.
_STAGES = {
    "films": ((16, 30, 0.3), (8, 30, 0.2)),
    "letters": ((4, 20, 0.3), (2, 20, 0.3), (1, 80, 0.3)),
}
_VARIATION = {"films": 0.1, "letters": 0.02}
_LEAST_AREA_RATIO = 0.15


def check_preprocessing(preprocessing: dict[str, Any], levels: int) -> None:
    pixels, multiple = preprocessing.get("pixels"), max(2**levels, 32)
    if preprocessing.get("images") not in IMAGES:
        raise InputError(f"The setting preprocessing.images is not known; choose {' or '.join(IMAGES)}.")
    if not isinstance(pixels, int) or not 0 < pixels <= MOST_PIXELS or pixels % multiple:
        raise InputError(
            f"The setting preprocessing.pixels cannot be {pixels!r}; give a multiple of {multiple}, "
            f"up to {MOST_PIXELS}."
        )


def picture(view: View, kind: Kind, preprocessing: dict[str, Any]) -> Canonical:
    """As the network sees it. A film is cropped to its breast and turned the standard way; letters are taken whole."""
    is_film = preprocessing["images"] == "films"
    return resized(canonical(view, kind, Corrections()) if is_film else plain(view), preprocessing["pixels"])


class Warper:
    """A loaded model. Its fields are (2, rows, columns), x before y, from the CC's picture to the MLO's."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self._network, self._device = load_network(DenseNet, model, device), device
        check_preprocessing(model.preprocessing, len(self._network.down))
        self._images = model.preprocessing["images"]

    @torch.no_grad()
    def predicted(self, cc: Array, mlo: Array) -> Array:
        field = self._network(*self._batches(cc[None], mlo[None]))[0].cpu().numpy()
        if not (np.abs(field) < 4 * len(cc)).all():
            raise InputError("The model gives a field far beyond the image; train it again, at a lower rate.")
        return self._finished(field)

    @torch.inference_mode(False)
    @torch.enable_grad()
    def refined(self, cc: Array, mlo: Array, field: Array) -> Array:
        """Goes on minimising the network's objective, from coarse changes to fine ones."""
        fixed, moving, start = self._batches(cc[None], mlo[None], field)
        for node_px, steps, rate in _STAGES[self._images]:
            change = torch.zeros_like(start[..., ::node_px, ::node_px], requires_grad=True)
            optimiser = torch.optim.Adam([change], eps=1e-12)
            for step in range(steps):
                moved = start + interpolate(change, scale_factor=node_px, mode="bilinear")
                error = (warped(moving, moved) - fixed).abs().mean()
                optimiser.zero_grad()
                (error + _VARIATION[self._images] * total_variation(moved)).backward()
                optimiser.param_groups[0]["lr"] = rate * (1 - step / steps)
                optimiser.step()
            start = start + interpolate(change.detach(), scale_factor=node_px, mode="bilinear")
        return self._finished(start[0].cpu().numpy())

    def _finished(self, field: Array) -> Array:
        """A letter shows holes in one view that the other hides, so only folds can make the two alike."""
        return unfolded(field) if self._images == "films" else field

    def _batches(self, *arrays: Array) -> list[Tensor]:
        return [torch.tensor(array[None], device=self._device) for array in arrays]


def unfolded(field: Array) -> Array:
    """Smoothed, ever more widely, until nothing is crushed, so that the field has an inverse."""
    smooth, sigma = field, 0.7
    while _area_ratio(smooth).min() < _LEAST_AREA_RATIO:  # it ends, since a constant field crushes nothing
        smooth, sigma = ndimage.gaussian_filter(field, (0, sigma, sigma)), sigma * 1.4
    return smooth


def _area_ratio(field: Array) -> Array:
    return area_ratio(torch.tensor(field)[None])[0].numpy()


def pyramid_error(fixed: Tensor, moving: Tensor, field: Tensor, levels: int) -> Tensor:
    """The mean absolute error, averaged over halved copies, on which even distant shapes overlap and so attract."""
    errors = [(warped(moving, field) - fixed).abs().mean()]
    for _ in range(levels - 1):
        fixed, moving, field = avg_pool2d(fixed, 2), avg_pool2d(moving, 2), avg_pool2d(field, 2) / 2
        errors.append((warped(moving, field) - fixed).abs().mean())
    return torch.stack(errors).mean()


def carried(field: Array, points_xy: Array) -> Array:
    """Where points (..., 2) of the CC's picture lie in the MLO's."""
    places = points_xy.reshape(-1, 2).T[::-1]
    moves = [ndimage.map_coordinates(part, places, order=1, mode="nearest") for part in field]
    return points_xy + np.transpose(moves).reshape(points_xy.shape)


def agreement(cc: Array, mlo: Array, field: Array, images: str) -> dict[str, float]:
    """How like the CC the warped MLO looks, and how much of the CC's breast or letters the field folds."""
    moved = warped(torch.tensor(mlo)[None, None], torch.tensor(field)[None])[0, 0].numpy()
    ours, theirs = (image > (0.5 if images == "letters" else 0.05) for image in (moved, cc))
    folded = np.pad(_area_ratio(field) <= 0, (0, 1), "edge")
    squared = float(np.mean((moved - cc) ** 2))
    return {
        "iou": float((ours & theirs).sum() / max((ours | theirs).sum(), 1)),
        "mse": squared,
        "psnr": float(-10 * np.log10(max(squared, 1e-10))),
        "folded_percent": float(100 * (folded & theirs).sum() / max(theirs.sum(), 1)),
    }
