"""From a manifest's rows and the options that they share, to what each worker is told."""

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from guidedmorph.cohort import store
from guidedmorph.cohort.records import sources_of
from guidedmorph.cohort.types import Order
from guidedmorph.errors import InputError
from guidedmorph.io import folder
from guidedmorph.io.files import split_choice
from guidedmorph.io.fingerprints import code_digest, digest_of
from guidedmorph.io.manifest import Row, folded
from guidedmorph.job import as_outputs
from guidedmorph.settings import Settings


def make_orders(rows: Sequence[Row], shared: dict[str, Any], out: Path) -> tuple[list[Order], dict[int, str]]:
    """The rows that can be tried, and by its number why each other row cannot."""
    orders, faults = [], {}
    for row in rows:
        try:
            orders.append(_order(row, shared, out))
        except InputError as error:
            faults[row.number] = str(error)
    faults |= _endangering_inputs(orders)
    return [order for order in orders if order.number not in faults], faults


def _order(row: Row, shared: dict[str, Any], out: Path) -> Order:
    if row.fault:
        raise InputError(row.fault)
    own = {name: value for name, value in (row.arguments | {"preset": row.preset}).items() if value is not None}
    options = dict(sorted((shared | own).items()))
    options["outputs"] = sorted(as_outputs(options.get("outputs")))
    recipe = digest_of([code_digest(), _without_paths(options)])
    order = Order(row.number, options, out / store.folder_name(row.id), recipe)
    for source in sources_of(order):
        split_choice(source)
    return order


def _without_paths(value: Any) -> Any:
    """A file counts by its content, which is judged apart."""
    if isinstance(value, dict):
        return {name: _without_paths(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_paths(item) for item in value]
    return "file" if isinstance(value, Path) else asdict(value) if isinstance(value, Settings) else value


def _endangering_inputs(orders: Sequence[Order]) -> dict[int, str]:
    """`register` guards its own inputs, but one row's result must not replace or join another's either."""
    real_folder: Callable[[str], str] = cache(os.path.realpath)

    def real(path: Path) -> tuple[str, str]:
        """Its folder and name. Resolving each folder once is what keeps 100,000 rows quick."""
        is_plain = not os.path.islink(path) and path.name != ".."
        place, name = os.path.split(path if is_plain else os.path.realpath(path))
        return folded(real_folder(place)), folded(name)

    readers: dict[str, dict[str, int]] = {}
    for order in orders:
        for source in sources_of(order):
            place, name = real(split_choice(source)[0])
            readers.setdefault(place, {})[name] = order.number
    faults = {}
    for order in orders:
        own = Path(*real(order.out))
        holding = [readers.get(str(above.parent), {}).get(above.name) for above in (own, *own.parents)]
        inside = [number for name, number in readers.get(str(own), {}).items() if folder.is_result_name(name)]
        for number in filter(None, (*holding, *inside)):
            faults[order.number] = f"Its result would alter an input of row {number}; choose another output folder."
    return faults
