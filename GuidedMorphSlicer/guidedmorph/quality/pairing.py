"""Which point of one list belongs with which of another."""

from dataclasses import dataclass

from guidedmorph.errors import InputError
from guidedmorph.geometry.points import Points


@dataclass(frozen=True)
class Pairing:
    by_name: bool  # or else by order
    rows: list[tuple[int | None, int | None]]  # (fixed, moving) in the fixed list's order; None for no partner


def pair_up(fixed: Points, moving: Points, *, unfinished: bool = False, prefer_names: bool = False) -> Pairing:
    """By name where the names correspond, and otherwise by order.

    In `unfinished` lists a point may lack a partner, provided that the names show which one does. With `prefer_names`,
    one shared name is enough to pair by name: lists that have each lost a different point are equally long again.
    """
    counts = len(fixed.ras), len(moving.ras)
    fixed_rows, moving_rows = _rows_by_name(fixed), _rows_by_name(moving)
    shared = fixed_rows.keys() & moving_rows.keys()
    partners = {
        fixed_rows[name][0]: moving_rows[name][0]
        for name in shared
        if len(fixed_rows[name]) == len(moving_rows[name]) == 1
    }
    if len(partners) == (min if unfinished else max)(counts) or (prefer_names and partners):
        rows: list[tuple[int | None, int | None]] = [(row, partners.get(row)) for row in range(counts[0])]
        return Pairing(True, rows + [(None, row) for row in sorted(set(range(counts[1])) - set(partners.values()))])
    if counts[0] != counts[1]:
        raise InputError(
            f"The fixed point list has {counts[0]} points and the moving one has {counts[1]}; "
            "give each point a partner."
        )
    if any(set(fixed_rows[name]).isdisjoint(moving_rows[name]) for name in shared):
        raise InputError(
            "The point lists share only some names, in another order; give partners the same name or the same place."
        )
    return Pairing(False, [(row, row) for row in range(counts[0])])


def _rows_by_name(points: Points) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(points.names):
        if words := name.casefold().split():
            rows.setdefault(" ".join(words), []).append(row)
    return rows
