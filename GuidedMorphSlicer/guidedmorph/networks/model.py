"""A trained network as data."""

from dataclasses import dataclass, field
from typing import Any

from guidedmorph.geometry.space import Array


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Everything but the weights is plain JSON."""

    purpose: str  # breast, breast-segmentation or prostate
    architecture: dict[str, Any]
    preprocessing: dict[str, Any]
    weights: dict[str, Array]
    validation: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)  # how it was trained; inference reads none of it
    seen: dict[str, Any] = field(default_factory=dict)  # digests of the scans that it learned from
