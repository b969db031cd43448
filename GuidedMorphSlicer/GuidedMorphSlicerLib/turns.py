"""Long work in short turns, so that Slicer's interface stays alive."""

import time
from collections.abc import Callable, Iterator

from guidedmorph.geometry.space import Array

_TURN_S = 0.04
_POLL_S = 0.005
_BYTES_A_STEP = 1 << 20


def pieces(values: Array) -> Iterator[slice]:
    """Along the first axis, each small enough for one step."""
    count = max(1, len(values) * _BYTES_A_STEP // max(1, values.nbytes))
    return (slice(first, first + count) for first in range(0, len(values), count))


def take_turn(steps: Iterator[None]) -> bool:
    """Go through steps for a moment, and say whether they have all been taken."""
    deadline = time.perf_counter() + _TURN_S
    return all(time.perf_counter() < deadline for _ in steps)


def wait_for(poll: Callable[[], bool], cancel: Callable[[], None], poll_s: float = _POLL_S) -> None:
    """For the console, which has no timer. Ctrl-C, or an error in `poll`, cancels the work."""
    try:
        while not poll():
            time.sleep(poll_s)
    except BaseException:
        cancel()
        raise
