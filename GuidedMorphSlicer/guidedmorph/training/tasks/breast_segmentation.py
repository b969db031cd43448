"""Training the V-Net on patches, from each scan's breast mask and dense-tissue mask."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from guidedmorph.errors import InputError
from guidedmorph.geometry.sampling import CPU
from guidedmorph.geometry.separable import tensor
from guidedmorph.io.manifest import Row
from guidedmorph.networks.vnet import TISSUES, VNet
from guidedmorph.registration.learned.checking import check_patches
from guidedmorph.registration.learned.segmenting import shares, upright
from guidedmorph.registration.region import mask_share
from guidedmorph.registration.scan import Scan
from guidedmorph.training.recipe import Recipe
from guidedmorph.training.task import Sample, Task, read_pair
from guidedmorph.training.tasks.breast import side_multiple


class SegmentationTask(Task):
    """A sample holds, for each outlined scan of the row, the image and the share of each of `TISSUES`."""

    best_figure = "mean_dice"
    higher_is_better = True

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        recipe.within("training.brightness", 0, 1)
        check_patches(recipe.preprocessing, side_multiple(VNet, recipe))

    @property
    def columns(self) -> tuple[str, ...]:
        return ("fixed", "moving", "fixed_mask", "fixed_guidance")

    @torch.no_grad()
    def prepare(self, row: Row) -> Sample:
        pair, found = read_pair(row, "breast-visits").pair, {}
        voxel_mm = self.recipe.preprocessing["voxel_mm"]
        for side in ("fixed", "moving"):
            scan, *masks = (getattr(pair, side + kind) for kind in ("", "_mask", "_guidance"))
            if all(masks):
                image = upright(Scan(scan, CPU), self.recipe.preprocessing)
                outlines = [
                    mask_share(mask, f"{side} {tissue} tissue mask", scan.grid, 0.8 * voxel_mm, CPU).on_any(image.grid)
                    for mask, tissue in zip(masks, TISSUES, strict=True)
                ]
                found[side] = torch.stack([image.values, *outlines]).half().numpy()
        if not found:
            raise InputError("No scan has both a breast mask and a dense-tissue mask; give them, or remove the row.")
        return found

    def build(self) -> nn.Module:
        return VNet(self.recipe.architecture)

    def augment(self, sample: Sample, random: np.random.Generator) -> Sample:
        """A patch of one scan, perhaps mirrored left to right or head to foot, and brighter or darker."""
        scan, patch = sample[random.choice(sorted(sample))], self.recipe.preprocessing["patch"]
        # Drawn from beyond the ends and pulled back, since the windows at inference lie flush with them.
        first = [
            int(np.clip(random.integers(-side // 4, max(size - side, 0) + side // 4), 0, max(size - side, 0)))
            for size, side in zip(scan.shape[1:], patch, strict=True)
        ]
        cut = scan[:, *(slice(start, start + side) for start, side in zip(first, patch, strict=True))]
        short = np.subtract(patch, cut.shape[1:])
        cut = np.pad(cut.astype(np.float32), [(0, 0), *zip(short // 2, short - short // 2, strict=True)])
        cut = np.flip(cut, tuple(axis for axis in (1, 3) if random.random() < 0.5)).copy()
        gain, power = np.exp(self.recipe.training["brightness"] * random.uniform(-1, 1, 2)).tolist()
        return {"image": gain * cut[:1] ** power, "shares": cut[1:]}

    def loss(self, network: nn.Module, batch: dict[str, Tensor], done: float) -> dict[str, Tensor]:
        logits, truth = network(batch["image"]).float(), batch["shares"]
        dice, entropy = 1 - _dice(logits.sigmoid(), truth).mean(), binary_cross_entropy_with_logits(logits, truth)
        return {"loss": dice + entropy, "dice": dice, "cross_entropy": entropy}

    def figures(self, network: nn.Module, sample: Sample) -> dict[str, float]:
        scores = []
        for side in sorted(sample):
            scan = tensor(sample[side], next(network.parameters()).device)
            found = shares(network, scan[0], self.recipe.preprocessing["patch"])
            scores.append(_dice((found[None] > 0.5).float(), (scan[None, 1:] > 0.5).float()))
        dice = torch.stack(scores).mean(0).tolist()
        return {"mean_dice": sum(dice) / 2} | {f"{name}_dice": score for name, score in zip(TISSUES, dice, strict=True)}


def _dice(found: Tensor, truth: Tensor) -> Tensor:
    """For each channel, over the whole batch. The squares are V-Net's."""
    axes = (0, 2, 3, 4)
    return (2 * (found * truth).sum(axes) + 1) / ((found * found + truth * truth).sum(axes) + 1)
