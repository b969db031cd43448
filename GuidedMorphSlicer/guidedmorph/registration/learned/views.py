"""A pair as GuidedMorph sees it: after the affine, on one grid along R, A and S that just holds the region."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array, translation
from guidedmorph.geometry.volume import Volume
from guidedmorph.registration.comparison import Comparison
from guidedmorph.registration.guidance import ridge_mask
from guidedmorph.registration.pair import Pair
from guidedmorph.registration.region import mask_share
from guidedmorph.registration.scan import Image
from guidedmorph.registration.similarities import squared_error

GUIDANCES = ("frangi", "breast", "dense", "none")
TEXTURE, GUIDANCE, KNOWN, INTENSITY = range(4)

_READ_FROM = 0.8  # of the grid's voxel: interpolation blurs again
_RIDGE_VOXEL_MM = 2.1


@dataclass(frozen=True, eq=False)
class Views:
    """Each scan's channels are TEXTURE and GUIDANCE, and for training KNOWN and INTENSITY too."""

    fixed: Tensor
    moving: Tensor
    grid: Grid  # in the fixed scan's space


def frame(block: Grid, shape: Sequence[int]) -> Grid:
    """Its voxels are as large as the block needs, so one network takes any shape, spacing and orientation."""
    low, high = block.corners_ras.min(0), block.corners_ras.max(0)
    spacing_mm = (high - low) / shape[::-1]
    return Grid(tuple(shape), translation(low + spacing_mm / 2) @ np.diag([*spacing_mm, 1]))


def views(
    pair: Pair, comparison: Comparison, affine_ras: Array, preprocessing: dict[str, Any], *, for_training: bool = False
) -> Views:
    region = comparison.automatic
    grid = frame(region.block, preprocessing["shape"])
    grids = grid, grid.moved(affine_ras)
    voxel_mm = _READ_FROM * float(grid.spacing_mm.prod()) ** (1 / 3)
    # Octaves of texture are added, so that a fine grid still shows the broad shapes by which large motion is found.
    textures: list[Image] = []
    for octave in reversed(range(preprocessing["octaves"])):
        term = comparison.correlation(max(voxel_mm * 2**octave, comparison.finest_mm), region)
        textures = [
            _added(image, coarser)
            for image, coarser in zip((term.fixed, term.moving), textures or (None, None), strict=True)
        ]
    masks = _guidance(pair, comparison, affine_ras, grid, preprocessing)
    sides = [
        [texture.on_any(on) / preprocessing["octaves"] ** 0.5, mask.on_any(on) if mask else _ones(on, comparison)]
        for texture, mask, on in zip(textures, masks, grids, strict=True)
    ]
    if for_training:
        term = squared_error.term(comparison, max(voxel_mm, comparison.finest_mm), region, affine_ras)
        weight = region.weight.on_any(grid)
        for side, image, on, share in zip(
            sides, (term.fixed, term.moving), grids, (weight, _ones(grid, comparison)), strict=True
        ):
            side += [image.known_share().on_any(on) * share, image.on_any(on) / squared_error.INTENSITY_GAIN]
    return Views(torch.stack(sides[0]), torch.stack(sides[1]), grid)


def _added(texture: Image, coarser: Image | None) -> Image:
    """Zero where the scan is excluded, so that the network is shown nothing to match there."""
    values = texture.values if texture.known is None else texture.values * texture.known
    return Image(values + coarser.on_parallel(texture.grid) if coarser else values, texture.grid)


def _ones(grid: Grid, comparison: Comparison) -> Tensor:
    return torch.ones(grid.shape, device=comparison.device)


def _guidance(
    pair: Pair, comparison: Comparison, affine_ras: Array, grid: Grid, preprocessing: dict[str, Any]
) -> list[Image | None]:
    """A mask on each scan's own axes, or None for all of it."""
    kind, voxel_mm = preprocessing["guidance"], max(float(grid.spacing_mm.mean()), comparison.finest_mm)
    if kind == "none":
        return [None, None]
    given: tuple[Volume | None, ...] = {
        "frangi": (None, None),
        "breast": (pair.fixed_mask, pair.moving_mask),
        "dense": (pair.fixed_guidance, pair.moving_guidance),
    }[kind]
    if kind != "frangi" and not all(given):
        option = "mask" if kind == "breast" else "guidance"
        raise InputError(
            f"This model is guided by {kind} tissue masks; give --fixed-{option} and --moving-{option}, "
            "or a segmentation model as well."
        )
    found: list[Image | None] = []
    sides = ("fixed", comparison.fixed, np.eye(4)), ("moving", comparison.moving, affine_ras)
    for mask, (side, scan, to_scan_ras) in zip(given, sides, strict=True):
        if mask:
            found.append(mask_share(mask, f"{side} {kind} tissue mask", scan.grid, voxel_mm, comparison.device))
            continue
        block = scan.grid.cropped_around(grid.moved(to_scan_ras).corners_ras)
        image = scan.level(comparison.voxel_mm(_RIDGE_VOXEL_MM), block)
        weight = comparison.automatic.weight.on_any(image.grid.moved(np.linalg.inv(to_scan_ras)))
        ridges = ridge_mask(image, weight, comparison.scale, preprocessing["frangi_percentile"])
        found.append(ridges.blurred(image.grid.coarsened(voxel_mm), voxel_mm / 2) if ridges else None)
    return found
