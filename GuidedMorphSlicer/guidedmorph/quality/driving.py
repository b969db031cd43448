"""Point pairs that drive a fit: whether they can be honoured, and whether they were.

Pairs are an array (N, 2, 3): a fixed and then a moving point, in RAS. A pair that is not placed is NaN.
"""

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.transform import Registration
from guidedmorph.geometry.volume import Volume
from guidedmorph.quality.figures import Figures, figure
from guidedmorph.quality.tre import target_errors

MAX_PAIRS = 1000
MOST_STRETCH = 3.0
CLICK_MM = 5.0  # two clicks this close may be meant for one place
SAME_POINT_MM = 0.5
MOST_RESIDUAL_MM = 3.0
MOST_DOUBT = 0.3
_REVERSED_COSINE = -0.5
_SIDES = ("fixed", "moving")


def check_pairs(pairs_ras: Array, fixed: Grid, moving: Grid, start_ras: Array) -> None:
    """`start_ras` is the affine that the fit starts from."""
    if len(pairs_ras) > MAX_PAIRS:
        raise InputError(f"There are over {MAX_PAIRS:,} pairs of driving points; thin them out.")
    placed = np.asarray(np.isfinite(pairs_ras).all(2))
    for row in np.flatnonzero(placed[:, 0] != placed[:, 1]):
        raise InputError(f"Driving pair {row + 1} has only one of its points placed; place the other, or remove both.")
    for side, grid in enumerate((fixed, moving)):
        for row in np.flatnonzero(placed[:, side] & ~grid.contains(pairs_ras[:, side])):
            raise InputError(
                f"The {_SIDES[side]} point of driving pair {row + 1} lies outside its scan; "
                "move or remove it, and check RAS against LPS."
            )
    torn, crossed = _conflicts(pairs_ras, pairs_ras, start_ras)
    for a, b in np.argwhere(torn):
        fixed_mm, moving_mm = np.linalg.norm(pairs_ras[a] - pairs_ras[b], axis=1)
        raise InputError(
            f"Driving pairs {a + 1} and {b + 1} contradict each other, being {fixed_mm:.0f} mm apart in the fixed scan "
            f"and {moving_mm:.0f} mm in the moving one; correct or remove one of them."
        )
    for a, b in np.argwhere(crossed):
        raise InputError(
            f"Driving pairs {a + 1} and {b + 1} contradict each other, since they swap places between the scans; "
            "check their order, or give an initial transform if one scan is turned round."
        )


def check_apart(pairs_ras: Array, checking: tuple[Points, Points]) -> None:
    """A point that drove the fit would flatter the error."""
    for side, points in enumerate(checking):
        for point_ras in pairs_ras[:, side]:
            for row in np.flatnonzero(np.linalg.norm(points.ras - point_ras, axis=1) < SAME_POINT_MM):
                raise InputError(
                    f"The {_SIDES[side]} point of checking pair {row + 1} also drives the fit, so it cannot check it; "
                    "remove that pair from the checking points."
                )


def with_earlier(pairs_ras: Array, earlier_ras: Array, start_ras: Array) -> Array:
    """The new pairs, then the earlier ones that they neither replace nor contradict.

    New pairs that repeat an earlier one are an edited list, and what was deleted from it stays deleted.
    """
    apart_mm = np.linalg.norm(earlier_ras[:, None] - pairs_ras, axis=-1)
    if (apart_mm < SAME_POINT_MM).all(2).any():
        return pairs_ras
    torn, crossed = _conflicts(earlier_ras, pairs_ras, start_ras)
    return np.concatenate([pairs_ras, earlier_ras[~((apart_mm < CLICK_MM).any(2) | torn | crossed).any(1)]])


def drops_any(pairs_ras: Array, earlier_ras: Array) -> bool:
    """Whether an earlier pair is gone, whose pull the earlier field still holds."""
    return not (np.linalg.norm(earlier_ras[:, None] - pairs_ras, axis=-1) < SAME_POINT_MM).all(2).any(1).all()


def residuals(registration: Registration, fixed: Points, moving: Points, doubt: Volume | None) -> Figures:
    """As the TRE is reported, and with each pair's place, so that a rerun can honour it."""
    figures = target_errors(registration, fixed, moving)
    for row, fixed_ras, moving_ras in zip(figures["points"], fixed.ras.tolist(), moving.ras.tolist(), strict=True):
        del row["outside"]
        row |= {"fixed_ras": fixed_ras, "moving_ras": moving_ras, "doubt": _doubt_at(fixed_ras, doubt)}
    return figures


def unmet(figures: Figures) -> str | None:
    """The reason to review a result that misses a driving pair, or that met one against the images."""
    worst = max(figures["points"], key=lambda row: row["after"] or 0)
    if (worst["after"] or 0) <= MOST_RESIDUAL_MM:
        for row in figures["points"]:
            if (row["doubt"] or 0) > MOST_DOUBT:
                return (
                    f"The images do not confirm driving pair {row['number']}; "
                    "check that its points mark the same place, and the alignment near them."
                )
        return None
    return (
        f"Driving pair {worst['number']} is still {worst['after']:.1f} mm apart; "
        "check that its points mark the same place, and the alignment near them."
    )


def _doubt_at(point_ras: Array, doubt: Volume | None) -> float | None:
    if doubt is None:
        return None
    ijk = np.clip(np.round(doubt.grid.to_ijk(point_ras)), 0, doubt.grid.size - 1).astype(int)
    return figure(doubt.values[*ijk[::-1]])


def _conflicts(first_ras: Array, second_ras: Array, start_ras: Array) -> tuple[Array, Array]:
    """For each two pairs: whether tissue would have to tear between them, and whether to pass through itself."""
    fixed, moving = np.moveaxis(first_ras[:, None] - second_ras, 2, 0)
    lengths_mm = np.linalg.norm([fixed, moving], axis=-1)
    crossed = lengths_mm.min(0) > CLICK_MM
    for way in (fixed, fixed @ start_ras[:3, :3].T):  # either the scans' headers or the start may be what is wrong
        crossed &= (way * moving).sum(-1) < _REVERSED_COSINE * np.linalg.norm(way, axis=-1) * lengths_mm[1]
    return lengths_mm.max(0) > MOST_STRETCH * lengths_mm.min(0) + CLICK_MM, crossed
