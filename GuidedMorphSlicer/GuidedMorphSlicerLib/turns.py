"""Long work in short turns, so that Slicer's interface stays alive."""

import time
from collections.abc import Iterator

_TURN_S = 0.04


def take_turn(steps: Iterator[None]) -> bool:
    """Go through steps for a moment, and say whether they have all been taken."""
    deadline = time.perf_counter() + _TURN_S
    return all(time.perf_counter() < deadline for _ in steps)
