"""What a feature's benchmark is made of.

A module of this package lists its benchmarks in `FEATURES`. Each is a function `(size, folder)` that yields Rows: it
gets one of `SIZES` and an empty scratch folder, and its name is what `--only` takes.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

SIZES = ("small", "usual", "large")  # large is ten times usual
_ENOUGH_S, _MOST_RUNS = 1.0, 5


@dataclass(frozen=True)
class Row:
    """It is timed before the next is asked for, so its calls may use the variables of a loop."""

    feature: str
    interface: str
    ours: Callable[[], object]
    peer_name: str = ""
    peer: Callable[[], object] | None = None


def seconds(call):
    """The median of as many runs as fit in a second. A first run that is short only warms up."""
    times = []
    while sum(times) < _ENOUGH_S and len(times) <= _MOST_RUNS:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:] or times)


def command(*arguments, status=0):
    """A call that runs `guidedmorph` as a process of its own."""
    return _process("-m", "guidedmorph", *arguments, status=status)


def script(source, *arguments):
    """A call that runs Python source as a process of its own, with the arguments in `sys.argv[1:]`."""
    return _process("-c", source, *arguments, status=0)


def _process(*arguments, status):
    def run():
        line = [sys.executable, *map(str, arguments)]
        done = subprocess.run(line, cwd=Path(__file__).parents[3], capture_output=True, text=True, check=False)
        if done.returncode != status:
            raise RuntimeError(f"The exit status was {done.returncode}, not {status}: {done.stderr}")

    return run
