"""The rigid and affine fit, from a start that needs no help: every translation is tried at once, by FFT."""

from itertools import product
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry.space import Array, rotation, translation
from guidedmorph.progress import Steps
from guidedmorph.registration.affine import AffineFit
from guidedmorph.registration.comparison import Comparison
from guidedmorph.registration.similarity import ImageTerm
from guidedmorph.settings import Settings

_TURN_MM, _SEARCH_MM, _CHOICE_MM, _FINE_MM = 16.0, 9.0, 4.5, 2.1
_CANDIDATES = 3
_LEAST_OVERLAP = 0.25  # of the most that any translation gives
_CONVINCING = 0.5  # a fit of less merit is tried again with the patient turned
_TURNS_DEGREES = (-60, -30, 30, 60)

Number = TypeVar("Number", float, Tensor)


def fit_affine(comparison: Comparison, initial_ras: Array | None, settings: Settings, steps: Steps) -> Array:
    """Fixed point -> moving point. Several starts are fitted before one is chosen, since a wrong one can lead."""
    rigid = not settings.runs("affine")
    with steps("start"):
        search = comparison.correlation(*comparison.levels(comparison.voxel_mm(_SEARCH_MM)))
        coarse = AffineFit(search)
        choice = AffineFit(comparison.correlation(*comparison.levels(comparison.voxel_mm(_CHOICE_MM))))
        starts = [initial_ras] if initial_ras is not None else _starts(comparison, search)

    def fitted(starts: list[Array]) -> list[tuple[float, Array]]:
        fits = [coarse.refined(start, 8, rigid=True) for start in starts]
        fits = fits if rigid else [coarse.refined(fit, 10, rigid=False) for fit in fits]
        return [(_merit(*choice.agreement(fit)), fit) for fit in fits]

    with steps("rigid" if rigid else "affine"):
        fits = fitted(starts)
        if max(merit for merit, _ in fits) < _CONVINCING and initial_ras is None:
            fits += fitted(_turned_starts(comparison))
        _, best = max(fits, key=lambda fit: fit[0])
        if settings.runs("stage1"):
            return best
        best = choice.refined(best, 15, rigid=rigid)
        fine = comparison.correlation(*comparison.levels(comparison.voxel_mm(_FINE_MM)))
        return AffineFit(fine).refined(best, 8, rigid=rigid)


def _starts(comparison: Comparison, search: ImageTerm) -> list[Array]:
    starts = [np.eye(4), *_likely_shifts(search, np.eye(4), _CANDIDATES)]
    if comparison.fixed_mask or comparison.moving_mask:
        # A small mask matches in many places, so the whole scans propose a start too.
        voxel_mm = comparison.voxel_mm(_SEARCH_MM)
        fixed, moving = (comparison.texture(scan.level(voxel_mm)) for scan in (comparison.fixed, comparison.moving))
        whole = ImageTerm(fixed, moving, torch.ones_like(fixed.values))
        starts += [AffineFit(whole).refined(start, 8, rigid=True) for start in _likely_shifts(whole, np.eye(4), 1)]
    return starts


def _turned_starts(comparison: Comparison) -> list[Array]:
    """Fitted on larger voxels, where each turn reaches the angles between it and the next."""
    term = comparison.correlation(*comparison.levels(comparison.voxel_mm(_TURN_MM)))
    fit = AffineFit(term)
    turns = (rotation(axis * degrees) for axis, degrees in product(np.eye(3), _TURNS_DEGREES))
    starts = [fit.refined(start, 10, rigid=True) for turn in turns for start in _likely_shifts(term, turn, 2)]
    return sorted(starts, key=lambda start: -_merit(*fit.agreement(start)))[:_CANDIDATES]


def _likely_shifts(term: ImageTerm, turn_ras: Array, count: int) -> list[Array]:
    """The matrices `turn_ras @ translation` under which the images correlate best, the best first."""
    fixed, moving = term.fixed.grid, term.moving
    grid = fixed.covering(moving.grid.moved(np.linalg.inv(turn_ras)).corners_ras, fixed.spacing_mm)
    values, known = (image.on_any(grid.moved(turn_ras)) for image in (moving, moving.known_share()))
    score = _masked_correlation(term.fixed.values, term.weight, values, known)
    starts = []
    for _ in range(count):
        kji = np.array(np.unravel_index(int(score.argmax()), score.shape))
        # Index 0 lays the fixed image's last voxel on the moving image's first.
        starts.append(turn_ras @ translation(grid.to_ras(kji[::-1]) - fixed.to_ras(fixed.size - 1)))
        score[tuple(slice(max(index - 3, 0), index + 4) for index in kji)] = -1  # a fit from here would find the same
    return starts


def _masked_correlation(a: Tensor, a_weight: Tensor, b: Tensor, b_weight: Tensor) -> Tensor:
    """The correlation over the overlap at every shift, discounted where the overlap is small."""
    shape = [-((m + n - 1) // -8) * 8 for m, n in zip(a.shape, b.shape, strict=True)]
    a, a_weight = a.flip(0, 1, 2), a_weight.flip(0, 1, 2)
    a_sums, b_sums = (
        torch.fft.rfftn(torch.stack([weight, weight * values, weight * values * values]), shape)
        for values, weight in ((a, a_weight), (b, b_weight))
    )
    count, sum_a, sum_b, sum_ab, sum_aa, sum_bb = (
        torch.fft.irfftn(a_sums[m] * b_sums[n], shape) for m, n in ((0, 0), (1, 0), (0, 1), (1, 1), (2, 0), (0, 2))
    )
    overlap = (count / count.max()).clamp(min=1e-6)
    count = count.clamp(min=1e-3)
    spread_a, spread_b = sum_aa - sum_a * sum_a / count, sum_bb - sum_b * sum_b / count
    floor = 0.01 * spread_a.max() * spread_b.max() + 1e-12  # empty air correlates with anything
    correlation = (sum_ab - sum_a * sum_b / count) / (spread_a * spread_b).clamp(min=floor).sqrt()
    return torch.where(overlap > _LEAST_OVERLAP, _merit(correlation, overlap), -1)


def _merit(correlation: Number, overlap: Number) -> Number:
    """A small overlap correlates well by chance."""
    return correlation * overlap**0.25
