"""The ways in which a gland may move, each scaled by how far it usually does.

An amount of one is a standard deviation, so the cost of a motion is the sum of its squared amounts.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry.separable import tensor
from guidedmorph.geometry.space import Array

_SHIFT_MM = 10.0
_TURN_DEGREES = (10.0, 4.0, 4.0)  # about R, A and S: a probe mostly tips the gland forward or back
_STRAIN, _SWELLING = 0.03, 0.02
_WAVE_MM = 0.7
_PERIOD_MM, _MOST_WAVES = 110.0, 3.6  # the longest wave, and how many of the shortest fit into it
_BENDING_MM = 14.0  # waves shorter than about 2 pi times this are held by bending more than by shear
_PRESS_MM = 4.0
_PRESS_WIDTHS_MM, _PRESS_ELONGATION = (13.0, 19.0), 1.8
_PRESS_PLACES_MM = list(product((-4.0, 4.0), (-3.0,), (-12.0, 0.0, 12.0)))  # from the back of the gland
_LIKELY = 1.0

SHIFT, TURN, LINEAR, STRAIN, BENDS = slice(0, 3), slice(3, 6), slice(3, 12), slice(6, 12), slice(12, None)


def _generators() -> Array:
    """Three turns, five strains that keep volume, and a swelling."""
    turns = np.cross(np.eye(3)[:, None], np.eye(3))
    strains = [np.diag([1, -1, 0]) / 2**0.5, np.diag([1, 1, -2]) / 6**0.5, *np.abs(turns) / 2**0.5]
    turns = turns * np.radians(_TURN_DEGREES)[:, None, None]
    return np.stack([*turns, *_STRAIN * np.array(strains), _SWELLING * np.eye(3)])


class Modes:
    """In the MRI's RAS axes, from the gland's centre. The bends are velocities without divergence."""

    def __init__(self, back_mm: float, scale: float, smoothness: float, device: torch.device) -> None:
        """`back_mm` is the A coordinate of the gland's back, where the probe lies."""
        counts = np.array([n for n in product(range(-4, 5), repeat=3) if n > (0, 0, 0)])
        counts = counts[np.linalg.norm(counts, axis=1) <= _MOST_WAVES]
        # Shear, bending and change of bending each cost by a power of the wave number.
        variance = (1 + (2 * np.pi * _BENDING_MM / _PERIOD_MM) ** 2 * (counts**2).sum(1)) ** -3.0
        size_mm = _WAVE_MM * np.sqrt(1.5 * variance / variance.sum() / smoothness)
        across = np.linalg.svd(counts[:, None].astype(float))[2][:, 1:] * size_mm[:, None, None]
        self._waves = tensor(2 * np.pi * counts.T / (_PERIOD_MM * scale), device)
        self._across = tensor(np.concatenate([across, across]), device)  # (cosines and sines, 2, 3)
        presses = list(product(_PRESS_WIDTHS_MM, _PRESS_PLACES_MM))
        self._centres = tensor([np.add(place, (0, back_mm, 0)) for _, place in presses], device)
        self._widths = tensor([(width, width, width * _PRESS_ELONGATION) for width, _ in presses], device)
        self._press_mm = _PRESS_MM / (len(presses) * smoothness) ** 0.5
        self.generators = tensor(_generators(), device)
        self.count = BENDS.start + len(presses) + 2 * len(self._across)

    def velocity(self, points: Tensor, amounts: Tensor) -> Tensor:
        presses, waves = amounts[BENDS].tensor_split([len(self._centres)])
        return self._phases(points) @ (self._across * waves.view(-1, 2, 1)).sum(1) + presses @ self._pressed(points)

    def along(self, points: Tensor, directions: Tensor) -> Tensor:
        """(N, bends): each bend's velocity at each point, along that point's direction."""
        waves = self._phases(points)[..., None] * (directions @ self._across.flatten(0, 1).T).unflatten(1, (-1, 2))
        return torch.cat([(self._pressed(points) * directions[:, None]).sum(-1), waves.flatten(1)], dim=1)

    def _phases(self, points: Tensor) -> Tensor:
        phases = points @ self._waves
        return torch.cat([phases.cos(), phases.sin()], dim=1)

    def _pressed(self, points: Tensor) -> Tensor:
        """A rod along S that presses forward: the tissue in front of it gives way to both sides."""
        r, a, s = ((points[:, None] - self._centres) / self._widths).unbind(-1)
        bump = torch.exp(((r * r + a * a + s * s) / -2).clamp(min=-30)) * self._press_mm
        return torch.stack([r * a * bump, (1 - r * r) * bump, torch.zeros_like(bump)], dim=-1)


@dataclass(frozen=True, eq=False)
class Motion:
    """x -> linear(flow(x)) + shift. Following a velocity keeps volume however far the probe presses."""

    modes: Modes
    amounts: Tensor

    @classmethod
    def near(cls, modes: Modes, matrix: Array) -> "Motion":
        """Without bends, and as like this 4x4 matrix as a likely motion can be."""
        generators, amounts = _generators().reshape(9, 9), np.zeros(modes.count)
        amounts[SHIFT] = matrix[:3, 3] / _SHIFT_MM
        amounts[LINEAR] = np.linalg.solve(generators.T, (matrix[:3, :3] - np.eye(3)).ravel()).clip(-_LIKELY, _LIKELY)
        return cls(modes, tensor(amounts, modes.generators.device))

    @cached_property
    def linear(self) -> dict[float, Tensor]:
        """The 3x3 matrix to each power that is used."""
        logarithm = torch.tensordot(self.amounts[LINEAR], self.modes.generators, 1)
        half, back = torch.matrix_exp(torch.stack([logarithm / 2, logarithm / -2]))
        return {1: half @ half, 0.5: half, -0.5: back, -1: back @ back}

    @property
    def shift(self) -> Tensor:
        return _SHIFT_MM * self.amounts[SHIFT]

    def flowed(self, points: Tensor, time: float = 1.0) -> tuple[Tensor, Tensor]:
        """Where the flow has taken the points half way, and at the end."""
        path = [points]
        for _ in range(2):
            ahead = path[-1] + time / 4 * self.modes.velocity(path[-1], self.amounts)
            path.append(path[-1] + time / 2 * self.modes.velocity(ahead, self.amounts))
        return path[1], path[2]

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The points half way, and where they land."""
        middle, end = self.flowed(points)
        return middle, end @ self.linear[1].T + self.shift

    def backward(self, landed: Tensor) -> tuple[Tensor, Tensor]:
        """The points half way, and where they came from."""
        return self.flowed((landed - self.shift) @ self.linear[-1].T, -1)

    def slopes(self, middle: Tensor, landed: Tensor, directions: Tensor) -> Tensor:
        """(N, amounts): how far each amount moves each landed point along its direction."""
        lever, turned = (landed - self.shift) @ self.linear[-0.5].T, directions @ self.linear[0.5]
        linear = (turned[:, :, None] * lever[:, None]).flatten(1) @ self.modes.generators.flatten(1).T
        return torch.cat([_SHIFT_MM * directions, linear, self.modes.along(middle, directions @ self.linear[1])], dim=1)
