"""Training the matcher: the detector step by step, and then the geometry and the classifier of pairs."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from guidedmorph.errors import InputError
from guidedmorph.io.manifest import Row
from guidedmorph.mammography.reading import channels, read, used_columns
from guidedmorph.networks.matcher import MatcherNetwork
from guidedmorph.networks.precision import quick_precision
from guidedmorph.training.pretrained import pretrained_weights
from guidedmorph.training.recipe import Recipe
from guidedmorph.training.task import Sample, Task
from guidedmorph.training.tasks.films import FOUND_PX, KINDS, prepared_films
from guidedmorph.training.tasks.pairing import calibrated, fit_geometry

_MOST_MASSES = 4
_TURN_RADIANS, _ZOOM, _STRETCH, _GAMMA = 0.15, 0.12, 0.05, 0.3  # of the augmentation
_MARKED_SHARE, _RIM_PX = 0.3, 8


class MatcherTask(Task):
    best_figure = "detected_share"
    higher_is_better = True
    columns = ("fixed", "moving", "fixed_lesions", "moving_lesions")

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        recipe.choice("preprocessing.images", ("films", "letters"))
        recipe.within("architecture.channels", 4, 256)
        recipe.within("architecture.blocks", 1, 8)
        if not 0 < len(recipe.within("architecture.enlargements", 0.5, 4)) <= 8:
            raise InputError("The setting architecture.enlargements must list from one to eight numbers; correct it.")
        self._crop_px = np.array([recipe.within(f"training.crop_{name}", 32, 256) for name in ("columns", "rows")])

    def prepare(self, row: Row) -> Sample:
        return prepared_films(row, self.recipe.preprocessing)

    def build(self) -> nn.Module:
        network = MatcherNetwork(self.recipe.architecture)
        if source := self.recipe.training["pretrained"]:
            pretrained_weights(source, network.detector)
        return network

    def augment(self, sample: Sample, random: np.random.Generator) -> Sample:
        """A window round one mass of each view. Whole pictures would spend most of the time on plain tissue."""
        pictures, masses = zip(
            *(self._window(sample[kind], sample[f"{kind}_masses"], random) for kind in KINDS), strict=True
        )
        return {"pictures": np.stack(pictures), "masses": np.stack(masses)}

    def loss(self, network: nn.Module, batch: dict[str, Tensor], done: float) -> dict[str, Tensor]:
        assert isinstance(network, MatcherNetwork)
        pictures, masses = batch["pictures"].flatten(0, 1), batch["masses"].flatten(0, 1)[..., None]
        with quick_precision(self.recipe.training["bfloat16"]):
            votes = network.detector(pictures)[0]
        cells_y, cells_x = (
            network.detector.cell_px * index.flatten() for index in torch.ones_like(votes[0, 0]).nonzero().T
        )
        logit, x, y, log_radius = votes.flatten(2)[:, None].unbind(2)
        mass_x, mass_y, radius, is_there = masses.unbind(2)
        nearness = (-((cells_x - mass_x) ** 2 + (cells_y - mass_y) ** 2) / (2 * (2 + radius / 5) ** 2)).softmax(-1)
        wanted = nearness * is_there / is_there.sum(1, keepdim=True)
        # Cells compete within their window and across the batch, so that scores of different films compare.
        own = logit.logsumexp(-1, keepdim=True)
        everywhere = own.logsumexp(0) - np.log(len(own))
        finding = -(wanted * (logit - (own + everywhere) / 2)).sum((1, 2)).mean()
        misses = ((x - mass_x).abs() + (y - mass_y).abs()) / 4 + (log_radius - radius.log()).abs()
        placing = (wanted * misses).sum((1, 2)).mean()
        return {"loss": finding + placing, "finding": finding, "placing": placing}

    def figures(self, network: nn.Module, sample: Sample) -> dict[str, float]:
        assert isinstance(network, MatcherNetwork)
        firsts = {kind: read(network.detector, sample[kind]).regions_xy[0] for kind in KINDS}
        misses_px = [np.linalg.norm(sample[f"{kind}_masses"][:, :2] - firsts[kind], axis=1).min() for kind in KINDS]
        return {"detected_share": float(np.mean(np.less(misses_px, FOUND_PX)))}

    def finish(self, network: nn.Module, training: Iterable[Sample], validation: Iterable[Sample]) -> dict[str, float]:
        """The detector is surer of the films that it has learned, so the classifier is fitted on the others."""
        assert isinstance(network, MatcherNetwork)
        fit_geometry(network, training, self.recipe.preprocessing)
        return calibrated(network, validation, self.recipe.preprocessing)

    def _window(self, image: np.ndarray, masses: np.ndarray, random: np.random.Generator) -> tuple[Tensor, np.ndarray]:
        rows, columns = len(image), max(used_columns(image), int(self._crop_px[0]))
        angle, zoom = random.normal(0, _TURN_RADIANS), np.exp(random.normal(0, _STRETCH, 2) + random.normal(0, _ZOOM))
        scale = zoom * (1, random.choice((1, -1)))
        to_old = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * scale
        masses = random.permutation(masses)[:_MOST_MASSES]
        old_xy = masses[0, :2]
        new_xy = (old_xy - (0, rows / 2)) / scale + (random.uniform(0, 8), rows / 2 + random.normal(0, 8))
        new_xy = new_xy.clip(2, (columns - _RIM_PX, rows - 3))
        places = (np.moveaxis(np.indices((rows, columns))[::-1], 0, -1) - new_xy) @ to_old.T + old_xy
        where = torch.tensor((2 * places + 1) / image.shape[::-1] - 1, dtype=torch.float32)[None]
        moved, mask = (
            grid_sample(torch.tensor(values)[None, None].float(), where, mode, align_corners=False)[0]
            for values, mode in ((image, "bicubic"), (image > 0, "nearest"))
        )
        moved = moved.clamp(min=1e-3) ** float(np.exp(random.normal(0, _GAMMA))) * mask
        if random.random() < _MARKED_SHARE:  # so that what is left of a removed marker means nothing
            for y, x in random.choice(np.argwhere(mask[0].numpy()), 3):
                moved[0, y : y + 2, x : x + 2] += random.uniform(0.1, 0.5)
        corner = new_xy - random.uniform(_RIM_PX, self._crop_px - _RIM_PX)
        x, y = corner = corner.clip(0, (columns, rows) - self._crop_px).astype(int)
        found = np.tile(np.array([0, 0, 1, 0], np.float32), (_MOST_MASSES, 1))
        centres = (masses[:, :2] - old_xy) @ np.linalg.inv(to_old).T + new_xy - corner
        is_there = ((centres >= 0) & (centres <= self._crop_px)).all(1)
        found[: len(masses)] = np.column_stack([centres, masses[:, 2] / np.sqrt(zoom.prod()), is_there])
        return channels(moved)[0, :, y : y + self._crop_px[1], x : x + self._crop_px[0]], found
