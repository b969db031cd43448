"""Ranking the places in one view that may be a finding in the other. Points are in the canonical image's pixels."""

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
_USUAL_PX = 100.0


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
        return _ranked(other.reading, self.network.classifier(pairs, click_score).softmax(0)[:-1])[:MOST_CANDIDATES]

    def pairs(self, cc: Seen, mlo: Seen) -> list[tuple[Candidate, Candidate, float]]:
        """With no click, each of the CC's regions stands for one, weighted by its share of the votes."""
        found, regions_xy = [], cc.reading.regions_xy
        scores = cc.reading.described(regions_xy)[0]
        # A nipple is round and shows in both views, but is no finding.
        scores = scores - _NIPPLE_COST * tensor(cc.breast.nipple_distance_px(regions_xy) < _NIPPLE_PX, scores.device)
        for region in _ranked(cc.reading, scores.softmax(0))[:_PAIRED_REGIONS]:
            for partner in self.candidates(cc, mlo, region.xy, True):
                found.append((region, partner, region.score * partner.score))
        likely: list[tuple[Candidate, Candidate, float]] = []
        for pair in sorted(found, key=lambda pair: -pair[2]):
            is_taken = any(pair[0] is a or np.array_equal(pair[1].xy, b.xy) for a, b, _ in likely)
            if pair[2] >= _LEAST_PAIR_SCORE and not is_taken:
                likely.append(pair)
        return likely[:MOST_CANDIDATES]


def is_convincing(candidates: Sequence[Candidate]) -> bool:
    return sum(candidate.score for candidate in candidates[:3]) >= _CONVINCING


def evidence(network: MatcherNetwork, source: Seen, other: Seen, at_xy: Array, from_cc: bool) -> tuple[Tensor, Tensor]:
    """What the classifier takes: for each of the other view's regions its features as a pair, and the click's score."""
    click_score, click_measures, click_patch = source.reading.described(source.reading.best_near(at_xy)[None])
    scores, measures, patches = other.reading.described(other.reading.regions_xy)
    places = [
        tensor(place_features(seen.breast, partner.breast, points_xy), scores.device)
        for seen, partner, points_xy in ((source, other, at_xy[None]), (other, source, other.reading.regions_xy))
    ]
    suits = network.geometry(*(places if from_cc else places[::-1]))
    unlike = (measures - click_measures).abs().clamp(max=2)
    return torch.stack([scores, suits, patches @ click_patch[0], *unlike.T], dim=1), click_score[0]


def place_features(breast: Breast, partner: Breast, points_xy: Array) -> Array:
    """(N, features), at a scale half way between the two views'. The first is the depth behind the nipple."""
    along, across = breast.along_and_across_px(points_xy)
    depth, skin = depth_px(breast, points_xy), ndimage.map_coordinates(breast.skin_px, points_xy.T[::-1], order=1)
    scaled = np.array([depth, across, along, points_xy[:, 0], skin]) * scale_between(breast, partner) ** 0.5 / _USUAL_PX
    relative = np.array([depth, np.abs(across), breast.nipple_distance_px(points_xy)]) / breast.nipple_line_px
    return np.concatenate([scaled, relative]).T


def _ranked(reading: Reading, chances: Tensor) -> list[Candidate]:
    radii_px = reading.described(reading.regions_xy)[1][:, 0].exp().tolist()
    found = map(Candidate, reading.regions_xy, radii_px, chances.tolist())
    return sorted(found, key=lambda candidate: -candidate.score)
