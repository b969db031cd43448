"""What a purpose supplies to an evaluation, and what comes of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Measure:
    key: str  # its column in the files
    title: str
    better: Literal["lower", "higher"]
    digits: int = 2
    is_accuracy: bool = True  # whether it can say which method is the better one


@dataclass(frozen=True)
class Outcome:
    """Of one method on one pair."""

    values: dict[str, float] = field(default_factory=dict)  # by measure; one that cannot be had is left out
    agreement: frozenset[str] = frozenset()  # the measures of masks that drove this fit
    verdict: str = ""  # of the product's own checks. Values judged "failed" still count
    error: str = ""  # why there is no answer at all

    @property
    def has_failed(self) -> bool:
        return bool(self.error) or self.verdict == "failed"


@dataclass(frozen=True)
class Score:
    id: str
    patient: str
    method: str
    outcome: Outcome
    fold: int | None = None
