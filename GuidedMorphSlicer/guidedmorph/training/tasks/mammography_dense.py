"""Training the network that gives a field from a CC view to its MLO view."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from guidedmorph.errors import InputError
from guidedmorph.geometry.space import Array
from guidedmorph.io.manifest import SCANS, Row
from guidedmorph.mammography.dense import agreement, carried, check_preprocessing, picture, pyramid_error
from guidedmorph.networks.dense import DenseNet, area_ratio, sampled, total_variation
from guidedmorph.training.recipe import Recipe
from guidedmorph.training.task import Sample, Task
from guidedmorph.training.tasks.films import outlined_views

_SQUEEZED = 0.6  # an area ratio. Unchecked, the lesions' term sends all tissue to where lesions are commonest


class DenseTask(Task):
    best_figure = "loss"

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        if not 1 <= len(channels := recipe.within("architecture.channels", 1, 1024)) <= 8:
            raise InputError(f"The setting architecture.channels cannot be {channels}; list one to eight levels.")
        check_preprocessing(recipe.preprocessing, len(channels))
        recipe.within("objective.scales", 1, 5)
        for weight in ("lambda", "lesions", "squeezing"):
            recipe.within(f"objective.{weight}", 0, 1e6)
        recipe.within("training.jitter", 0, 0.5)

    @property
    def columns(self) -> tuple[str, ...]:
        return SCANS

    def prepare(self, row: Row) -> Sample:
        return read_sample(row, self.recipe.preprocessing)

    def build(self) -> nn.Module:
        return DenseNet(self.recipe.architecture)

    def augment(self, sample: Sample, random: np.random.Generator) -> Sample:
        """The pair, one of its lesions, and a change of each view's size, height and contrast, which `loss` applies."""
        images, lesions = np.stack([sample[side] for side in SCANS]), sample["lesions_xy"]
        lesion = lesions[random.integers(len(lesions))] if len(lesions) else np.zeros((2, 2), np.float32)
        if self.recipe.preprocessing["images"] == "letters":  # unlike a breast's views, these have no right way round
            for axis in np.flatnonzero(random.random(2) < 0.5):
                images = np.flip(images, 2 - int(axis))
                lesion = np.where(np.arange(2) == axis, images.shape[1] - 1 - lesion, lesion)
            if random.random() < 0.5:
                images, lesion = images[::-1], lesion[::-1]
        # Mostly shared by the two views, or the field would learn nothing of where tissue goes.
        jitter = self.recipe.training["jitter"] * (random.uniform(-1, 1, 4) + random.uniform(-0.2, 0.2, (2, 4)))
        return {
            "images": images.copy(),
            "lesion_xy": lesion.copy(),
            "has_lesion": np.array(len(lesions) > 0, np.float32),
            "jitter": jitter.astype(np.float32),
        }

    def loss(self, network: nn.Module, batch: dict[str, Tensor], done: float) -> dict[str, Tensor]:
        images, lesion_xy = batch["images"], batch["lesion_xy"]
        if self.recipe.training["jitter"]:
            images, lesion_xy = _jittered(images, lesion_xy, batch["jitter"])
        field = network(*images.split(1, 1))
        moves = sampled(field, lesion_xy[:, 0, :, None, None], "border")[..., 0, 0]
        misses = (lesion_xy[:, 0] + moves - lesion_xy[:, 1]).norm(dim=1) * batch["has_lesion"]
        return self._losses(images, field, misses.mean())

    def figures(self, network: nn.Module, sample: Sample) -> dict[str, float]:
        images = torch.tensor(np.stack([sample[side] for side in SCANS])[None]).to(next(network.parameters()).device)
        field = network(*images.split(1, 1))
        found = field[0].cpu().numpy()
        figures, miss_px = measured(sample, found, self.recipe.preprocessing["images"]), 0.0
        if len(sample["lesions_xy"]):  # as shares of the picture, which `warp_views` can state for any film
            miss_px, unmoved_px = (np.linalg.norm(_misses_xy(sample, f), axis=1).mean() for f in (found, 0 * found))
            figures["miss_percent"] = float(100 * miss_px / found.shape[-1])
            figures["unregistered_miss_percent"] = float(100 * unmoved_px / found.shape[-1])
        return {"loss": float(self._losses(images, field, field.new_tensor(miss_px))["loss"]), **figures}

    def _losses(self, images: Tensor, field: Tensor, miss_px: Tensor) -> dict[str, Tensor]:
        weights = self.recipe.objective
        error, variation = pyramid_error(images[:, :1], images[:, 1:], field, weights["scales"]), total_variation(field)
        loss = error + weights["lambda"] * variation + weights["lesions"] * miss_px / field.shape[-1]
        if weights["squeezing"]:
            loss = loss + weights["squeezing"] * (_SQUEEZED - area_ratio(field)).relu().square().mean()
        return {"loss": loss, "absolute_error": error, "total_variation": variation}


def read_sample(row: Row, preprocessing: dict[str, Any]) -> Sample:
    """Both pictures, and the centres (lesion, view, xy) in them of the lesions that both views outline."""
    sample, centres = {}, []
    for side, (kind, (view, lesions)) in zip(SCANS, outlined_views(row, preprocessing).items(), strict=True):
        made = picture(view, kind, preprocessing)
        sample[side], sample[f"{side}_step_xy"] = made.image, made.step_xy
        centres.append(made.from_file(lesions[:, :2]))
    return sample | {"lesions_xy": np.stack(centres, axis=1).astype(np.float32)}


def measured(sample: Sample, field: Array, images: str) -> dict[str, float]:
    """The error at the lesions is in the pixels of the MLO's file."""
    figures = agreement(sample["fixed"], sample["moving"], field, images)
    if len(misses := _misses_xy(sample, field) * sample["moving_step_xy"]):
        figures["lesion_error_px"] = float(np.linalg.norm(misses, axis=1).mean())
    return figures


def _misses_xy(sample: Sample, field: Array) -> Array:
    return carried(field, sample["lesions_xy"][:, 0]) - sample["lesions_xy"][:, 1]


def _jittered(images: Tensor, lesion_xy: Tensor, jitter: Tensor) -> tuple[Tensor, Tensor]:
    """Stretched about the chest wall's middle, and slid along it."""
    pixels = images.shape[-1]
    scale, power = jitter[..., :2].exp(), (2 * jitter[..., 3]).exp()
    shift = (1 - scale + jitter[..., 2:3]) * images.new_tensor([0, pixels / 2])
    steps = torch.arange(pixels, device=images.device)
    places = torch.stack(torch.meshgrid(steps, steps, indexing="xy")) * scale[..., None, None] + shift[..., None, None]
    moved = sampled(images.flatten(0, 1)[:, None], places.flatten(0, 1)).view_as(images)
    return moved ** power[..., None, None], (lesion_xy - shift) / scale
