"""Where a mask lies, and how large it is. A mask is a volume's non-zero voxels."""

import numpy as np

from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Segment, Segmentation, Volume


def box_of(values: Array) -> tuple[slice, ...] | None:
    """Of the non-zero voxels, if there are any."""
    slices = np.flatnonzero(values.any((1, 2)))
    if not len(slices):
        return None
    plane = np.asarray(values[slices[0] : slices[-1] + 1].any(0))
    used = slices, np.flatnonzero(plane.any(1)), np.flatnonzero(plane.any(0))
    return tuple(slice(along[0], along[-1] + 1) for along in used)


def cropped(volume: Volume) -> Volume | None:
    box = box_of(volume.values)
    return Volume(volume.values[box], volume.grid.block(box)) if box else None


def lesion_masks(lesions: Segmentation) -> dict[Segment, Volume]:
    """Each segment that is not empty, cropped to its box, which makes every measurement quick."""
    layers = [cropped(layer) for layer in lesions.layers]
    masks = {}
    for segment in lesions.segments:
        layer = layers[segment.layer]
        if layer and (mask := cropped(Volume(layer.values == segment.value, layer.grid))):
            masks[segment] = Volume(mask.values.copy(), mask.grid)  # a view would keep the whole layer's size
    return masks


def volume_mm3(mask: Volume) -> float:
    return float(np.count_nonzero(mask.values) * abs(np.linalg.det(mask.grid.ijk_to_ras)))


def centre_ras(mask: Volume) -> Array:
    inside = mask.values != 0
    counts = inside.sum((0, 1)), inside.sum((0, 2)), inside.sum((1, 2))
    return mask.grid.to_ras([np.average(np.arange(len(along)), weights=along) for along in counts])


def voxels_ras(mask: Volume, at_most: int) -> Array:
    """The centres (N, 3) of the mask's voxels, or of a seeded sample of them."""
    voxels = thinned(np.flatnonzero(mask.values), at_most)
    return mask.grid.to_ras(np.transpose(np.unravel_index(voxels, mask.grid.shape)[::-1]))


def thinned(rows: Array, at_most: int) -> Array:
    """One row at random from each of `at_most` equal runs. A fixed stride could fall in step with the grid."""
    if len(rows) <= at_most:
        return rows
    places = (np.arange(at_most) + np.random.default_rng(0).random(at_most)) * (len(rows) / at_most)
    return np.asarray(rows[places.astype(int)])


def values_at(volume: Volume, points_ras: Array) -> Array:
    """The nearest voxels' values; NaN outside the volume."""
    ijk = np.floor(volume.grid.to_ijk(points_ras) + 0.5).astype(int)
    inside = ((ijk >= 0) & (ijk < volume.grid.size)).all(1)
    values = np.full(len(ijk), np.nan)
    values[inside] = volume.values[tuple(ijk[inside].T[::-1])]
    return values
