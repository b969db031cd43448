"""Named points in the patient."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from guidedmorph.geometry.space import Array, swap_ras_lps


@dataclass(frozen=True, eq=False)
class Points:
    ras: Array  # (N, 3), millimetres
    names: tuple[str, ...] = ()  # one for each point, or none

    @classmethod
    def from_ras(cls, ras: ArrayLike, names: tuple[str, ...] = ()) -> Points:
        return cls(np.array(ras, dtype=float, ndmin=2), names)

    @classmethod
    def from_lps(cls, lps: ArrayLike, names: tuple[str, ...] = ()) -> Points:
        return cls.from_ras(swap_ras_lps(lps), names)

    @property
    def lps(self) -> Array:
        return swap_ras_lps(self.ras)
