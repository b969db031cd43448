"""Frangi's measure of bright, tube-like structure: ducts, vessels and strands of dense tissue."""

import math

import torch
from torch import Tensor

from guidedmorph.geometry.separable import slope
from guidedmorph.registration.scan import Image

_SHAPE_SENSITIVITY = 0.5  # Frangi's alpha and beta


def vesselness(image: Image, strength: float) -> Tensor:
    """From 0 to 1, at the scale of the image's own blur. Curvature well under `strength` per mm^2 is ignored."""
    steps_mm = image.grid.spacing_mm[::-1]
    first = [slope(image.values, a, steps_mm[a]) for a in range(3)]
    low, middle, high = _eigenvalues(*(slope(first[a], b, steps_mm[b]) for a in range(3) for b in range(a, 3)))
    # In a bright tube the two lowest are negative and the largest in size.
    is_bright = middle + high < 0
    spread = 2 * _SHAPE_SENSITIVITY**2
    not_plate = 1 - torch.exp((middle / low) ** 2 / -spread)
    not_blob = torch.exp((high * high / (low * middle).abs()).clamp(max=20) / -spread)
    not_noise = 1 - torch.exp(((low * low + middle * middle + high * high) / (2 * strength**2)).clamp(max=20).neg())
    return torch.where(is_bright, not_plate * not_blob * not_noise, 0)


def _eigenvalues(kk: Tensor, kj: Tensor, ki: Tensor, jj: Tensor, ji: Tensor, ii: Tensor) -> tuple[Tensor, ...]:
    """Of symmetric 3x3 matrices, ascending, in closed form: linalg.eigvalsh is some fifty times slower."""
    mean = (kk + jj + ii) / 3
    kk, jj, ii = kk - mean, jj - mean, ii - mean
    size = ((kk * kk + jj * jj + ii * ii + 2 * (kj * kj + ki * ki + ji * ji)) / 6).sqrt_().clamp_(min=1e-10)
    determinant = kk * (jj * ii - ji * ji) - kj * (kj * ii - ji * ki) + ki * (kj * ji - jj * ki)
    angle = (determinant / (2 * size**3)).clamp_(-1, 1).acos_() / 3
    low, high = (mean + 2 * size * torch.cos(angle + turn) for turn in (2 * math.pi / 3, 0))
    return low, 3 * mean - low - high, high
