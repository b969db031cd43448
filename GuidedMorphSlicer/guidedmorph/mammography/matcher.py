"""Ranking the places in one view that may be a finding in the other. Points are in the canonical image's pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from guidedmorph.geometry.separable import tensor
from guidedmorph.geometry.space import Array
from guidedmorph.mammography.band import depth_px, scale_between
from guidedmorph.mammography.breast import Breast
from guidedmorph.mammography.reading import Reading, read
from guidedmorph.networks.loading import load_network
from guidedmorph.networks.matcher import MatcherNetwork
from guidedmorph.networks.model import Model

MOST_CANDIDATES = 5

_CONVINCING = 0.4  # the chance that one of the first three is the finding
_PAIRED_REGIONS, _LEAST_PAIR_SCORE = 6, 0.02
_NIPPLE_PX, _NIPPLE_COST = 8.0, 1.5
_USUAL_PX, _USUAL_LOG_RADIUS = 100.0, 2.0
_EDGE_PX, _SKIN_PX = 8.0, 6.0
_SAME_PX = 8.0  # regions this near are one candidate


@dataclass(frozen=True, eq=False)
class Candidate:
    xy: Array
    radius_px: float
    score: float  # the chance that it is the finding; what all the scores leave of one is the chance of none


class Seen(NamedTuple):
    breast: Breast
    reading: Reading


class Matcher:
    def __init__(self, model: Model, device: torch.device | str = "cpu") -> None:
        self.network = load_network(MatcherNetwork, model, device)

    def read(self, breast: Breast) -> Seen:
        return Seen(breast, read(self.network.detector, breast.image))

    def candidates(self, source: Seen, other: Seen, at_xy: Array, from_cc: bool) -> list[Candidate]:
        """Best first."""
        return self.ranked(other, *evidence(self.network, source, other, at_xy, from_cc))

    def ranked(self, other: Seen, pairs: Tensor, click_score: Tensor) -> list[Candidate]:
        """The candidates, from a click's `evidence`."""
        return merged(other.reading, self.network.classifier(pairs, click_score).softmax(0)[:-1])[:MOST_CANDIDATES]

    def pairs(self, cc: Seen, mlo: Seen) -> list[tuple[Candidate, Candidate, float]]:
        """With no click, each of the CC's regions stands for one, weighted by its share of the votes."""
        found, regions_xy = [], cc.reading.regions_xy
        scores = cc.reading.described(regions_xy)[0]
        # A nipple is round and shows in both views, but is no finding.
        scores = scores - _NIPPLE_COST * tensor(cc.breast.nipple_distance_px(regions_xy) < _NIPPLE_PX, scores.device)
        for region in merged(cc.reading, scores.softmax(0))[:_PAIRED_REGIONS]:
            for partner in self.candidates(cc, mlo, region.xy, True):
                found.append((region, partner, region.score * partner.score))
        likely: list[tuple[Candidate, Candidate, float]] = []
        for pair in sorted(found, key=lambda pair: -pair[2]):
            is_taken = any(pair[0] is a or math.dist(pair[1].xy, b.xy) < _SAME_PX for a, b, _ in likely)
            if pair[2] >= _LEAST_PAIR_SCORE and not is_taken:
                likely.append(pair)
        return likely[:MOST_CANDIDATES]


def is_convincing(candidates: Sequence[Candidate]) -> bool:
    return sum(candidate.score for candidate in candidates[:3]) >= _CONVINCING


def evidence(network: MatcherNetwork, source: Seen, other: Seen, at_xy: Array, from_cc: bool) -> tuple[Tensor, Tensor]:
    """What the classifier takes: for each of the other view's regions its features as a pair, and the click's score."""
    click_score, click_log_radius, click_patch = source.reading.described(source.reading.best_near(at_xy)[None])
    regions_xy = other.reading.regions_xy
    scores, log_radii, patches = other.reading.described(regions_xy)
    places = [
        tensor(place_features(seen.breast, partner.breast, points_xy), scores.device)
        for seen, partner, points_xy in ((source, other, at_xy[None]), (other, source, regions_xy))
    ]
    suits = network.geometry(*(places if from_cc else places[::-1]))
    unlike = (log_radii - click_log_radius - math.log(scale_between(source.breast, other.breast))).abs().clamp(max=2)
    looks = [patches @ click_patch[0], unlike, log_radii - _USUAL_LOG_RADIUS]
    # The detector sees only part of what lies at the edge of the film or at the skin, and misjudges it.
    rims = np.exp([-regions_xy[:, 0] / _EDGE_PX, -_skin_px(other.breast, regions_xy) / _SKIN_PX])
    return torch.stack([scores, suits, *looks, *tensor(rims, scores.device)], dim=1), click_score[0]


def place_features(breast: Breast, partner: Breast, points_xy: Array) -> Array:
    """(N, features), at a scale half way between the two views'. The first is the depth behind the nipple."""
    along, across = breast.along_and_across_px(points_xy)
    depth, skin = depth_px(breast, points_xy), _skin_px(breast, points_xy)
    scaled = np.array([depth, across, along, points_xy[:, 0], skin]) * scale_between(breast, partner) ** 0.5 / _USUAL_PX
    relative = np.array([depth, np.abs(across), breast.nipple_distance_px(points_xy)]) / breast.nipple_line_px
    return np.concatenate([scaled, relative]).T


def merged(reading: Reading, chances: Tensor) -> list[Candidate]:
    """Best first. A mass may have several peaks, so the likeliest region takes the chances of those beside it."""
    regions_xy, shares = reading.regions_xy, chances.cpu().numpy()
    radii_px = reading.described(regions_xy)[1].exp().tolist()
    found, is_left = [], np.ones(len(shares), bool)
    for best in np.argsort(-shares, kind="stable"):
        if is_left[best]:
            is_near = is_left & (np.linalg.norm(regions_xy - regions_xy[best], axis=1) < _SAME_PX)
            found.append(Candidate(regions_xy[best], radii_px[best], float(shares[is_near].sum())))
            is_left &= ~is_near
    return sorted(found, key=lambda candidate: -candidate.score)


def _skin_px(breast: Breast, points_xy: Array) -> Array:
    return np.asarray(ndimage.map_coordinates(breast.skin_px, points_xy.T[::-1], order=1))
