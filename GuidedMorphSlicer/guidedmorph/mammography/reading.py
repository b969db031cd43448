"""What the detector sees in one view, which every click on it shares."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample, max_pool2d, normalize

from guidedmorph.geometry.separable import tensor
from guidedmorph.geometry.space import Array
from guidedmorph.networks.matcher import Detector

_MARKER_RISE = 0.12  # of the picture's range, within a pixel or two
_VOTE_PX, _CLICK_PX = 2.5, 3
_APART_PX = 3  # any more, and the slope of a strong peak hides a faint mass beside it
_MOST_REGIONS = 64
_VOTES_AT_ONCE = 256  # they stay in the cache
_LEAST_SCORE = -25.0


@dataclass(frozen=True, eq=False)
class Reading:
    """Maps are (rows, columns) of the canonical image, up to its last column that is used."""

    scores: Tensor  # the log of the votes for a mass's centre
    log_radii: Tensor
    features: Tensor  # (channels, ...), on a coarser grid
    regions_xy: Array  # the candidates, best first

    def described(self, points_xy: Array) -> tuple[Tensor, Tensor, Tensor]:
        """The detector's score (N), the log radius (N), and the patch's features (N, channels)."""
        size = np.array(self.scores.shape[::-1])
        where = tensor((2 * points_xy + 1) / size - 1, self.scores.device)[None, None]
        maps = torch.stack([self.scores, self.log_radii])
        found, features = (
            grid_sample(values[None], where, padding_mode="border", align_corners=False)[0, :, 0].T
            for values in (maps, self.features)
        )
        return found[:, 0], found[:, 1], normalize(features, dim=1)

    def best_near(self, point_xy: Array) -> Array:
        """A click is seldom at the very centre."""
        steps = np.arange(-_CLICK_PX, _CLICK_PX + 1)
        near = point_xy + np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)
        return np.asarray(near[int(self.described(near)[0].argmax())])


def channels(images: Tensor) -> Tensor:
    """From canonical images (B, rows, columns): their brightness, and their contrast at two scales."""
    opened = max_pool2d(-max_pool2d(-images, 3, 1, 1), 3, 1, 1)
    # A skin marker is put where a mass was felt, and would give the mass away.
    images = torch.where(max_pool2d(images - opened, 3, 1, 1) > _MARKER_RISE, opened, images)
    mask = (images > 0).float()
    inner = (_blurred(mask, 3) > 0.98 * _blurred(torch.ones_like(mask[0]), 3)).float()

    def mean(values: Tensor, weight: Tensor) -> Tensor:
        return (values * weight).sum((1, 2), keepdim=True) / weight.sum((1, 2), keepdim=True).clamp(min=1)

    centred = (images - mean(images, mask)) * mask
    found = [0.7 * (centred / mean(centred.square(), mask).sqrt().clamp(min=1e-3) - 2 * (1 - mask))]
    for sigma_px, gain, limit in ((12, 0.6, 4), (3, 0.4, 3)):
        detail = (images - _blurred(images, sigma_px) / (_blurred(mask, sigma_px) + 1e-3)) * mask
        found.append((gain * detail / mean(detail.abs(), inner).clamp(min=1e-3)).clamp(-limit, limit))
    return torch.stack(found, 1)


def used_columns(image: Array) -> int:
    """With a rim of background, in whole cells of the network."""
    return min(image.shape[1], 32 * ((int(np.flatnonzero(image.any(0)).max(initial=0)) + 8) // 32 + 1))


@torch.no_grad()
def read(detector: Detector, image: Array) -> Reading:
    """The picture and its mirror image both vote, so neither way up is favoured, and each at several sizes."""
    picture = channels(tensor(image[None, :, : used_columns(image)], next(detector.parameters()).device))
    passes = [detector(torch.cat([picture, picture.flip(2)]), each) for each in detector.enlargements]
    scores, log_radii = torch.stack([_counted(votes, *picture.shape[2:]) for votes, _ in passes]).mean(0)
    upright, mirrored = passes[0][1]
    features = upright + mirrored.flip(1)
    return Reading(
        scores,
        log_radii,
        features - features.mean((1, 2), keepdim=True),
        _peaks_xy(scores, image[:, : picture.shape[3]] > 0),
    )


def _counted(votes: Tensor, rows: int, columns: int) -> Tensor:
    """The scores and the log radii, from the votes of a picture and of its mirror image."""
    logit, x, y, log_radius = votes.flatten(2).unbind(1)
    y = torch.stack([y[0], rows - 1 - y[1]])
    top = logit.max()
    weight = (logit - top).clamp(min=-25).exp()
    weights, sums = torch.stack([weight, weight * log_radius], 2), votes.new_zeros(2, rows, 2 * columns)
    for part_x, part_y, part in zip(*(each.split(_VOTES_AT_ONCE, 1) for each in (x, y, weights)), strict=True):
        across = part[..., None] * _gaussian(part_x, columns, _VOTE_PX)[:, :, None]
        sums.baddbmm_(_gaussian(part_y, rows, _VOTE_PX).mT, across.flatten(2))
    density = sums[..., :columns].clamp(min=1e-20)
    log_radii = sums[..., columns:].sum(0) / density.sum(0)
    return torch.stack([(density.log() + top).clamp(min=_LEAST_SCORE).mean(0), log_radii])


def _peaks_xy(scores: Tensor, mask: Array) -> Array:
    """To a fraction of a pixel."""
    inside = torch.where(torch.tensor(mask, device=scores.device), scores, -torch.inf)
    is_peak = (inside == max_pool2d(inside[None], 2 * _APART_PX + 1, 1, _APART_PX)[0]) & inside.isfinite()
    values, (y, x) = np.pad(scores.cpu().numpy(), 1, mode="edge"), is_peak.nonzero().T.cpu().numpy() + 1
    best = np.argsort(-values[y, x], kind="stable")[:_MOST_REGIONS]
    y, x, shifts = y[best], x[best], []
    for before, after in ((values[y, x - 1], values[y, x + 1]), (values[y - 1, x], values[y + 1, x])):
        shifts.append(((after - before) / np.maximum(2 * (2 * values[y, x] - before - after), 1e-6)).clip(-0.5, 0.5))
    return np.stack([x - 1 + shifts[0], y - 1 + shifts[1]], axis=1)


def _gaussian(centres_px: Tensor, count: int, sigma_px: float) -> Tensor:
    """(..., count): each centre's weight at each pixel. It is cut off, since denormal numbers are slow."""
    offsets_px = torch.arange(count, device=centres_px.device).float() - centres_px[..., None]
    exponent = offsets_px.square_().mul_(-0.5 / sigma_px**2).clamp_(min=-16)
    return torch.threshold_(exponent.exp_(), np.exp(-15), 0)


def _blurred(images: Tensor, sigma_px: float) -> Tensor:
    """Not normalised, and with zeros beyond the edge, as the detector was trained."""
    down, across = (_gaussian(torch.arange(n, device=images.device), n, sigma_px) for n in images.shape[-2:])
    return down @ images @ across
