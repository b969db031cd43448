"""Where to start, whatever the table position: every translation is tried at once, by FFT."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import max_pool3d

from guidedmorph.geometry.sampling import inside, mapped_voxels, ras_to_sampler, sample, unmoved
from guidedmorph.geometry.space import Array, translation
from guidedmorph.registration.scan import Image

_LEAST_OVERLAP = 0.25  # of the most that any translation gives


def likely_shifts(fixed: Image, weight: Tensor, moving: Image, turn_ras: Array, count: int) -> list[Array]:
    """The matrices `turn_ras @ translation` under which the images correlate best, the best first."""
    turned = moving.grid.moved(np.linalg.inv(turn_ras))
    grid = fixed.grid.covering(turned.corners_ras, fixed.grid.spacing_mm)
    where = torch.cat([part for _, part in mapped_voxels(unmoved(grid), ras_to_sampler(turned), weight.device)])
    values = sample(moving.values[None], where)[0]
    known = inside(where) * (1.0 if moving.known is None else sample(moving.known[None], where)[0])
    score = _masked_correlation(fixed.values, weight if fixed.known is None else weight * fixed.known, values, known)
    peaks = torch.where(score == max_pool3d(score[None], 3, 1, 1)[0], score, -2).flatten().topk(count)
    found = np.transpose(np.unravel_index(peaks.indices[peaks.values > 0].cpu().numpy(), score.shape))
    # Index 0 lays the fixed image's last voxel on the moving image's first.
    return [turn_ras @ translation(grid.to_ras(kji[::-1]) - fixed.grid.to_ras(fixed.grid.size - 1)) for kji in found]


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
    return torch.where(overlap > _LEAST_OVERLAP, merit(correlation, overlap), -1)


def merit(correlation, overlap):
    return correlation * overlap**0.25
