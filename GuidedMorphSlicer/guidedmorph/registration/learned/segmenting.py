"""Breast and dense tissue by a trained V-Net, on cubic voxels along R, A and S."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from guidedmorph.errors import InputError
from guidedmorph.geometry.volume import Volume
from guidedmorph.networks.loading import load_network
from guidedmorph.networks.model import Model
from guidedmorph.networks.monai_parts import sliding_window_inference
from guidedmorph.networks.vnet import TISSUES, VNet
from guidedmorph.registration.comparison import Comparison
from guidedmorph.registration.learned.checking import check_patches
from guidedmorph.registration.learned.views import frame
from guidedmorph.registration.pair import Pair
from guidedmorph.registration.scan import Image, Scan
from guidedmorph.settings import Settings

_MOST_VOXELS = 2**27  # half a metre each way at 1 mm


def upright(scan: Scan, preprocessing: dict[str, Any]) -> Image:
    """The whole scan, as the V-Net sees it."""
    voxel_mm = preprocessing["voxel_mm"]
    size = np.maximum(2, np.round(np.ptp(scan.grid.corners_ras, axis=0) / voxel_mm))
    if size.prod() > _MOST_VOXELS:
        raise InputError("The scan is too large for this segmentation model; crop it to the chest.")
    grid = frame(scan.grid, size[::-1].astype(int).tolist())
    image = scan.level(0.8 * voxel_mm)
    return Image(image.on_any(grid), grid)


def shares(network: nn.Module, image: Tensor, patch: Sequence[int]) -> Tensor:
    """How much of each voxel each of `TISSUES` fills: (2, K, J, I)."""
    logits = sliding_window_inference(image[None, None], patch, 1, network, overlap=0.25, mode="gaussian")
    assert isinstance(logits, Tensor)
    return logits[0].float().sigmoid()


def segmented(model: Model, scan: Scan, device: torch.device) -> dict[str, Volume]:
    """A mask for each of `TISSUES`, on the network's grid."""
    network = load_network(VNet, model, device)
    check_patches(model.preprocessing, network.side_multiple)
    image = upright(scan, model.preprocessing)
    masks = (shares(network, image.values, model.preprocessing["patch"]) > 0.5).cpu().numpy()
    return {tissue: Volume(mask.astype(np.uint8), image.grid) for tissue, mask in zip(TISSUES, masks, strict=True)}


def with_segments(pair: Pair, segmenter: Model, comparison: Comparison, settings: Settings) -> tuple[Pair, Pair]:
    """The pair as the network and as the optimiser are to be guided by it. The user's own masks come first."""
    found: dict[str, dict[str, Volume]] = {}

    def mask(side: str, tissue: str) -> Volume:
        if side not in found:
            found[side] = segmented(segmenter, getattr(comparison, side), comparison.device)
        if not found[side][tissue].values.any():
            raise InputError(f"The segmentation model finds no {tissue} tissue in the {side} scan; leave it out.")
        return found[side][tissue]

    for_network = for_optimiser = pair
    if pair.model and (tissue := pair.model.preprocessing.get("guidance")) in TISSUES:
        names = {side: f"{side}_{'mask' if tissue == 'breast' else 'guidance'}" for side in ("fixed", "moving")}
        masks: dict[str, Any] = {name: getattr(pair, name) or mask(side, tissue) for side, name in names.items()}
        for_network = replace(pair, **masks)
    is_guided = pair.fixed_guidance or pair.moving_guidance or (settings.guidance == "mask" and pair.fixed_mask)
    optimises = settings.runs("stage2") and (settings.refine or not pair.model)
    if optimises and settings.guidance != "none" and not is_guided:
        # One mask only weights the comparison. Two would have their outlines matched, and the V-Net's errors with them.
        tissue = "breast" if settings.guidance == "mask" else "dense"
        for_optimiser = replace(pair, fixed_guidance=mask("fixed", tissue))
    return for_network, for_optimiser
