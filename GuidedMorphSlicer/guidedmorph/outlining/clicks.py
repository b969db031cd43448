"""Refusing clicks that cannot outline a gland."""

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array

FEWEST_CLICKS, MOST_CLICKS = 6, 100

_SAME_PLACE_MM, _BEYOND_SCAN_MM = 2.0, 5.0
_NARROWEST_MM, _WIDEST_MM = 15.0, 130.0
_FLATTEST = 0.12  # the clicks' thickness over their width
_NEAREST, _FURTHEST = 0.3, 2.6  # from the middle of the clicks, as multiples of their median distance
_PROTOCOL = "click the gland's apex, base, left, right, front and back"


def checked_clicks(clicks_ras: Array, grid: Grid) -> Array:
    """The placed clicks, sorted so that their order cannot matter."""
    placed = np.isfinite(clicks_ras).all(1)
    clicks_ras, numbers = clicks_ras[placed], np.flatnonzero(placed) + 1
    if len(clicks_ras) > MOST_CLICKS:
        raise InputError(f"There are over {MOST_CLICKS} clicks, where eight are enough; {_PROTOCOL}.")

    def refuse(wrong: Array, where: str, advice: str = "move it on to the gland's edge or delete it") -> None:
        if wrong.any():
            raise InputError(f"Click {numbers[wrong][0]} lies {where}; {advice}.")

    beyond_mm = (np.abs(grid.to_ijk(clicks_ras) - (grid.size - 1) / 2) - grid.size / 2) * grid.spacing_mm
    refuse((beyond_mm > _BEYOND_SCAN_MM).any(1), "outside the scan")
    apart_mm = np.linalg.norm(clicks_ras[:, None] - clicks_ras, axis=-1)
    places = np.count_nonzero(~np.tril(apart_mm <= min(_SAME_PLACE_MM, apart_mm.max() / 10), -1).any(1))
    if places < FEWEST_CLICKS:
        raise InputError(f"An outline needs clicks in {FEWEST_CLICKS} places, not {places}; {_PROTOCOL}.")
    if not _NARROWEST_MM <= apart_mm.max() <= _WIDEST_MM:
        raise InputError(
            f"The clicks span {apart_mm.max():.0f} mm, where a prostate spans {_NARROWEST_MM:.0f} to {_WIDEST_MM:.0f}; "
            "check the scan's spacing, and that each click is on the gland's edge."
        )
    spread = np.linalg.svd(clicks_ras - clicks_ras.mean(0), compute_uv=False)
    if spread[2] < _FLATTEST * spread[0]:
        raise InputError(f"The clicks lie nearly in one plane; use other slices too, and {_PROTOCOL}.")
    from_others = [_remoteness(click, np.delete(clicks_ras, row, 0)) for row, click in enumerate(clicks_ras)]
    # Right clicks that leave a side of the gland out cannot be told from a stray one.
    advice = "move it on to the gland's edge or, if it is there, add clicks on the sides that have none"
    refuse(np.greater(from_others, _FURTHEST), "far from the others", advice)
    refuse(_remoteness(clicks_ras, clicks_ras) < _NEAREST, "in the middle of the others", advice)
    return np.unique(clicks_ras, axis=0)


def _remoteness(points_ras: Array, others_ras: Array) -> Array:
    middle_ras = (others_ras.min(0) + others_ras.max(0)) / 2
    return np.linalg.norm(points_ras - middle_ras, axis=-1) / np.median(np.linalg.norm(others_ras - middle_ras, axis=1))
