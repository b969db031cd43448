"""Numbers as a report holds them."""

import math
from typing import Any

import numpy as np

from guidedmorph.geometry.space import Array

type Figures = dict[str, Any]
"""Ready for JSON: a figure that cannot be had is None."""


def figure(value: float) -> float | None:
    return round(float(value), 4) if math.isfinite(value) else None


def summary(errors_mm: Array) -> Figures | None:
    if not len(errors_mm):
        return None
    return {
        "mean": figure(errors_mm.mean()),
        "median": figure(np.median(errors_mm)),
        "rms": figure(np.sqrt(np.mean(errors_mm**2))),
        "worst": figure(errors_mm.max()),
    }


def dice(a: Array, b: Array) -> float | None:
    total = np.count_nonzero(a) + np.count_nonzero(b)
    return figure(2 * np.count_nonzero(a & b) / total) if total else None
