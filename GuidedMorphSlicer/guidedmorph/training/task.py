"""What a purpose gives the training loop, which knows nothing of what a sample holds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from guidedmorph.geometry.space import Array
from guidedmorph.io.manifest import Row
from guidedmorph.job import Job, read_job
from guidedmorph.training.recipe import Recipe

if TYPE_CHECKING:
    from torch import Tensor, nn

type Sample = dict[str, Array]


class Task(ABC):
    """The recipe's keys and types are already checked. A subclass raises InputError for a value that it cannot use."""

    best_figure: ClassVar[str]  # its mean over the validation samples picks the best checkpoint
    higher_is_better: ClassVar[bool] = False

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """The manifest's files that every row must have, under this recipe."""

    @abstractmethod
    def prepare(self, row: Row) -> Sample:
        """Of the recipe it may use `preprocessing` alone, which keys the cache. An InputError gets the row's number."""

    @abstractmethod
    def build(self) -> nn.Module:
        """From `recipe.architecture`. Torch is already seeded."""

    @abstractmethod
    def augment(self, sample: Sample, random: np.random.Generator) -> Sample:
        """Only what `loss` needs, in shapes that stack. `random` is the one source of chance."""

    @abstractmethod
    def loss(self, network: nn.Module, batch: dict[str, Tensor], done: float) -> dict[str, Tensor]:
        """Scalars for the curves; "loss" is minimised. `done` runs from 0 up to 1. On CUDA it runs under autocast."""

    @abstractmethod
    def figures(self, network: nn.Module, sample: Sample) -> dict[str, float]:
        """Of one sample from `prepare`. The network is in evaluation mode, on its device, with gradients off."""

    def finish(self, network: nn.Module, training: Iterable[Sample], validation: Iterable[Sample]) -> dict[str, float]:
        """Fit what needs the best network first, such as a calibration, and return the figures that this changes."""
        return {}


def read_pair(row: Row, preset: str) -> Job:
    """The row as `register` reads and checks it."""
    return read_job(preset=preset, warp=False, **row.arguments)
