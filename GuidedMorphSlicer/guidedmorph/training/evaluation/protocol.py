"""What a purpose gives an evaluation, which knows nothing of what a row holds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import ClassVar

from guidedmorph.errors import InputError
from guidedmorph.io.manifest import Row
from guidedmorph.networks.model import Model
from guidedmorph.training.evaluation.types import Measure, Outcome

# By purpose: module:class, in this package.
PROTOCOLS = {
    "breast": "volumes:BreastProtocol",
    "breast-segmentation": "segmentation:SegmentationProtocol",
    "prostate": "volumes:ProstateProtocol",
    "mammography": "matching:MatcherProtocol",
    "mammography-dense": "dense:DenseProtocol",
}


@dataclass(frozen=True)
class Entrants:
    """What is to be compared."""

    models: Mapping[str, Model]  # by the name that they have in the table
    device: str = "auto"
    guided: bool = False  # every method is given the manifest's masks, and not only those that need them
    for_ablation: bool = False  # the networks are judged as the papers do, unrefined


class Protocol(ABC):
    measures: ClassVar[Sequence[Measure]]  # those that should decide come first
    baseline: ClassVar[str | None] = None
    columns: ClassVar[tuple[str, ...]] = ()  # the files that every row must have

    def __init__(self, entrants: Entrants) -> None:
        self.entrants = entrants

    @property
    @abstractmethod
    def methods(self) -> Sequence[str]:
        """In the order of the table."""

    @property
    def contenders(self) -> Sequence[str]:
        """The methods of which the conclusion says whether they beat the baseline."""
        return ()

    @abstractmethod
    def outcomes(self, row: Row) -> dict[str, Outcome]:
        """One for each method, with `failure` for one that raises. An InputError counts against them all."""


def protocol_for(purpose: str) -> type[Protocol]:
    module, name = PROTOCOLS[purpose].split(":")
    return getattr(import_module(f"{__package__}.{module}"), name)


def failure(error: Exception) -> Outcome:
    """Another library's message may hold a path, so it is left out."""
    return Outcome(error=str(error) if isinstance(error, InputError) else f"It stopped with {type(error).__name__}.")
