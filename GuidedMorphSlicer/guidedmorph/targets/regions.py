"""Targets, their margins and the glands as masks on the ultrasound."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.masks import cropped
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.quality.figures import Figures
from guidedmorph.targets.types import Fusion

_VOXEL_MM = (0.3, 1.0)
_TARGET_COLOUR, _MARGIN_COLOUR = (1.0, 0.2, 0.2), (1.0, 0.85, 0.2)
_FIXED_COLOUR, _CARRIED_COLOUR = (0.2, 0.8, 0.9), (0.9, 0.4, 0.9)


@dataclass(frozen=True, eq=False)
class Region:
    key: str  # names its file, so it holds nothing that the user wrote
    name: str
    colour: tuple[float, ...]
    mask: Volume  # on a block of the ultrasound's lattice


def block_around(scan: Grid, points_ras: Array, beyond_mm: float = 0.0) -> Grid:
    """A block of the scan's lattice, which goes on past its edges. Very fine voxels are merged, thick ones divided."""
    finest_mm, coarsest_mm = _VOXEL_MM
    step = np.ceil(finest_mm / scan.spacing_mm - 1e-3) / np.ceil(scan.spacing_mm / coarsest_mm - 1e-3)
    ijk, beyond = scan.to_ijk(points_ras).reshape(-1, 3), beyond_mm / scan.spacing_mm
    first, last = np.floor((ijk.min(0) - beyond) / step), np.ceil((ijk.max(0) + beyond) / step)
    return scan.parallel(first * step, last - first + 1, step)


def target_regions(scan: Grid, fusion: Fusion, rows: Sequence[Figures]) -> list[Region]:
    """Each lesion, and round each lesion or point its margin."""
    regions = []
    for target, row in zip(fusion.targets, rows, strict=True):
        key, name, lesion = f"target-{row['number']}", target.name or f"Target {row['number']}", target.fixed_lesion
        if lesion and row["fixed_ras"]:
            regions.append(Region(key, name, _TARGET_COLOUR, lesion))
        if margin_mm := row["margin_mm"]:
            grown = _grown(scan, lesion, margin_mm) if lesion else _ball(scan, np.array(row["fixed_ras"]), margin_mm)
            regions.append(Region(f"{key}-margin", f"{name} + {margin_mm:.1f} mm", _MARGIN_COLOUR, grown))
    return regions


def gland_regions(scan: Grid, fusion: Fusion) -> list[Region]:
    if not fusion.fixed_gland:
        return []
    own = _on_block(fusion.fixed_gland, block_around(scan, fusion.fixed_gland.grid.corners_ras))
    regions = [Region("gland-ultrasound", "Gland, outlined on the ultrasound", _FIXED_COLOUR, own)]
    if fusion.carried_gland:
        regions.append(Region("gland-mri", "Gland, carried from the MRI", _CARRIED_COLOUR, fusion.carried_gland))
    return regions


def as_segmentation(scan: Grid, regions: Sequence[Region]) -> Segmentation:
    """A region shares a layer with those that it does not overlap."""
    grid = block_around(scan, np.array([region.mask.grid.corners_ras for region in regions]))
    layers: list[Array] = []
    segments = []
    for value, region in enumerate(regions, 1):
        place, inside = _place(region.mask.grid, grid), region.mask.values != 0
        layer = next((n for n, values in enumerate(layers) if not values[place][inside].any()), len(layers))
        if layer == len(layers):
            layers.append(np.zeros(grid.shape, np.min_scalar_type(len(regions))))
        layers[layer][place][inside] = value
        segments.append(Segment(layer, value, region.name, region.colour))
    return Segmentation(tuple(Volume(values, grid) for values in layers), tuple(segments))


def _ball(scan: Grid, centre_ras: Array, radius_mm: float) -> Volume:
    grid = block_around(scan, centre_ras, radius_mm)
    distance_mm = np.linalg.norm(grid.voxel_centres_ras() - centre_ras, axis=-1)
    return Volume(distance_mm <= max(radius_mm, distance_mm.min()), grid)


def _grown(scan: Grid, mask: Volume, by_mm: float) -> Volume:
    grid = block_around(scan, mask.grid.corners_ras, by_mm)
    outside = np.ones(grid.shape, bool)
    outside[_place(mask.grid, grid)] = mask.values == 0
    # Distances run to voxel centres, and the lesion's surface lies a little beyond the nearest of those.
    reach_mm = by_mm + grid.spacing_mm.min() / 4
    return Volume(ndimage.distance_transform_edt(outside, sampling=grid.spacing_mm[::-1]) <= reach_mm, grid)


def _place(block: Grid, within: Grid) -> tuple[slice, ...]:
    first = np.round(within.to_ijk(block.to_ras([0, 0, 0]))).astype(int)[::-1]
    return tuple(slice(start, start + length) for start, length in zip(first, block.shape, strict=True))


def _on_block(mask: Volume, grid: Grid) -> Volume:
    to_mask = mask.grid.ras_to_ijk @ grid.ijk_to_ras
    if np.allclose(to_mask[:3, :3], np.eye(3), atol=1e-4) and np.allclose(to_mask[:3, 3] - to_mask[:3, 3].round(), 0):
        return mask
    matrix, offset = to_mask[2::-1, 2::-1], to_mask[2::-1, 3]
    inside = ndimage.affine_transform(mask.values, matrix, offset, grid.shape, np.float32, 1, "grid-constant") >= 0.5
    return cropped(Volume(inside, grid)) or Volume(inside, grid)
