"""Checking every row. A DICOM row costs the headers of hundreds of files, so a long check is shared among the cores."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from time import monotonic

from guidedmorph.cohort.checking import Checker
from guidedmorph.cohort.engine import answer_of
from guidedmorph.cohort.engines import Engines
from guidedmorph.cohort.types import Answer, Order

_ALONE_SECONDS = 1.0  # about what starting the engines costs
_MOST_ENGINES = 16  # a cluster's login node is shared


def check_all(orders: Sequence[Order], workers: int | None, limit_minutes: float) -> Iterator[tuple[Order, Answer]]:
    """In the manifest's order."""
    left, check, began = deque(orders), Checker(), monotonic()
    while left and monotonic() - began < _ALONE_SECONDS:
        yield (order := left.popleft()), answer_of(check, order)
    if left:
        from dask.system import CPU_COUNT

        with ThreadPoolExecutor(workers or min(CPU_COUNT, _MOST_ENGINES)) as pool, closing(Engines("check")) as engines:
            yield from zip(left, pool.map(partial(engines.run, limit_minutes=limit_minutes), left), strict=True)
