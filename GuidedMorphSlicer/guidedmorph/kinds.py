"""Telling a label map from a scan, so that label values are never blended and no scan passes for an outline."""

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.space import Array
from guidedmorph.io.limits import MAX_LABELS
from guidedmorph.io.segmentations import distinct_values

_FEW_VALUES = 64
_PATCHY_BELOW = 0.2
_TEXTURED_ABOVE = 0.6
_NOISY_ABOVE = 0.1


def is_label_map(values: Array) -> bool:
    """A label map holds whole numbers, either few or in patches. In a scan most voxels differ from their neighbours."""
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, posinf=0, neginf=0)
        if (values != np.round(values)).any():
            return False
    changing = _share_of_unequal_neighbours(values)
    textured = changing > _TEXTURED_ABOVE
    if textured and len(distinct_values(values[len(values) // 2])) > _FEW_VALUES:  # spares sorting a whole scan
        return False
    count = len(distinct_values(values))
    if count <= _FEW_VALUES or (changing < _PATCHY_BELOW and count <= MAX_LABELS):
        return True
    if textured:
        return False
    raise InputError("The input could be a scan or a label map; say which it is (--kind scan or --kind labels).")


def is_plainly_a_scan(values: Array) -> bool:
    """Only what `is_label_map` calls a scan too. The middle slices clear a label map without a pass over it all."""
    middle = len(values) // 2
    return len(distinct_values(values[middle])) > _FEW_VALUES and all(
        _share_of_unequal_neighbours(part) > _TEXTURED_ABOVE
        for part in (values[max(middle - 1, 0) : middle + 2], values)
    )


def is_plainly_no_mask(values: Array) -> bool:
    """A soft mask has as many values as a scan, but no noise. And a scan that is mostly zero does mark a region."""
    slices_apart, rows_apart = (length // 32 + 1 for length in values.shape[:2])
    rows = np.nan_to_num(values[::slices_apart, ::rows_apart].astype(float), posinf=0, neginf=0)
    if np.count_nonzero(rows) <= rows.size / 2:
        return False
    steps = np.diff(np.round(rows / np.abs(rows).max() * 255))  # probabilities next to 0 or 1 are noisy too
    peaks_and_troughs = np.count_nonzero(steps[..., 1:] * steps[..., :-1] < 0)
    return bool(peaks_and_troughs > _NOISY_ABOVE * rows.size) and is_plainly_a_scan(values)


def _share_of_unequal_neighbours(values: Array) -> float:
    """Among neighbours that are both off the background, along the axis where it is lowest."""
    foreground = (values != 0) & (values != values.min())
    shares = []
    for axis in range(3):
        along, inside = np.moveaxis(values, axis, 0), np.moveaxis(foreground, axis, 0)
        both = inside[1:] & inside[:-1]
        if pairs := np.count_nonzero(both):
            shares.append(np.count_nonzero(both & (along[1:] != along[:-1])) / pairs)
    return float(min(shares, default=0))
