"""Where an ultrasound has data: its fan or cylinder, without the padding and the text around it."""

import numpy as np
from scipy import ndimage

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Volume, nearest_on, reordered

_VOXEL_MM = 1.0
_FEWEST_VOXELS, _MOST_VOXELS = 32, 128  # on an axis, roughly; they matter where the spacing is wrong
_SPECKLE_MM = 3.0  # gaps in dark speckle are narrower than this
_TEXT_MM = 6.0  # and lettering, rulers and frames than this
_SHADOW_MM = 9.0  # a black streak that is narrower than this is a shadow
_PADDING_SHARE = 0.005  # of the grid's faces
_SAME_LEVEL = 0.002  # of the range of values: resampling leaves ripples in the padding
_SMALLEST_PIECE = 0.2  # of the largest


def field_of_view(scan: Volume) -> Volume:
    """Booleans on a parallel grid of about 1 mm. A scan that has no padding, or no speckle to tell it by, is all True.

    Padding is NaN, or any value that covers a patch of the grid's faces. Black that the view encloses stays in it.
    """
    return reordered(_view(reordered(scan)), scan.grid)  # so that it is the same however the scan was stored


def _view(scan: Volume) -> Volume:
    grid = scan.grid.coarsened(max(_VOXEL_MM, np.cbrt(scan.grid.extent_mm.prod()) / _MOST_VOXELS), _FEWEST_VOXELS)
    data = _not_padding(nearest_on(grid, scan).astype(np.float32))
    if data.all():
        return Volume(data, grid)
    text = _window(grid, _TEXT_MM)
    data = _closed(data, _window(grid, _SPECKLE_MM))
    core = _large_pieces(ndimage.minimum_filter(data, text))
    if not core.any():
        return Volume(np.ones(grid.shape, bool), grid)
    data &= ndimage.maximum_filter(core, text + 2)  # a little further than it shrank, which restores the fan's corners
    return Volume(_filled(_closed(data, _window(grid, _SHADOW_MM))), grid)


def _not_padding(values: Array) -> Array:
    data = np.isfinite(values)
    if not data.any():
        return data
    tolerance = _SAME_LEVEL * np.ptp(np.percentile(values[data][::7], (1, 99)))
    faces = [values.take(end, axis) for axis in range(3) for end in (0, -1)]
    flat = [face[ndimage.minimum_filter(face, 3) == ndimage.maximum_filter(face, 3)] for face in faces]
    levels, counts = np.unique(np.concatenate(flat), return_counts=True)
    textured = data.copy()
    for level in levels[np.isfinite(levels) & (counts > _PADDING_SHARE * sum(face.size for face in faces))]:
        textured &= np.abs(values - level) > tolerance
    changing = textured[..., 1:] & (values[..., 1:] != values[..., :-1])
    return textured if 4 * np.count_nonzero(changing) > np.count_nonzero(textured) else data


def _window(grid: Grid, width_mm: float) -> Array:
    """An odd number of voxels on each array axis."""
    return 2 * np.minimum(width_mm / 2 / grid.spacing_mm + 0.1, grid.size / 8).astype(int)[::-1] + 1


def _closed(data: Array, window: Array) -> Array:
    """With its gaps bridged. Beyond the grid is empty, so that a thin rim of padding is not taken for a gap."""
    padded = np.pad(data, [(width // 2, width // 2) for width in window])
    closed = ndimage.minimum_filter(ndimage.maximum_filter(padded, window), window)
    return closed[tuple(slice(width // 2, width // 2 + n) for width, n in zip(window, data.shape, strict=True))]


def _large_pieces(data: Array) -> Array:
    pieces, _ = ndimage.label(data)
    sizes = np.bincount(pieces[data], minlength=1)
    return data & (sizes >= _SMALLEST_PIECE * sizes.max())[pieces]


def _filled(data: Array) -> Array:
    """With every hole of every slice filled: the bladder often runs out of one end of a sweep."""
    filled = data.copy()
    for axis in range(3):
        within_slices = ndimage.generate_binary_structure(3, 1)
        np.moveaxis(within_slices, axis, 0)[::2] = False
        gaps, count = ndimage.label(~data, within_slices)
        enclosed = np.ones(count + 1, bool)
        for other in {0, 1, 2} - {axis}:
            enclosed[gaps.take((0, -1), other)] = False
        filled |= enclosed[gaps]
    return filled
