"""Fitting the matcher's geometry and its classifier of pairs. Both are small, and are fitted all at once."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from guidedmorph.geometry.separable import tensor
from guidedmorph.geometry.space import Array
from guidedmorph.mammography.matcher import Seen, evidence, place_features
from guidedmorph.mammography.reading import read
from guidedmorph.networks.matcher import MatcherNetwork
from guidedmorph.training.task import Sample
from guidedmorph.training.tasks.films import FOUND_PX, KINDS, breast_of, normal_points

_DECOYS = 128
_MOST_PAIRS = 5000
_FIRMLY, _LOOSELY = 1.0, 0.1  # for each unit squared, against the sum of the log likelihoods


class _Click(NamedTuple):
    pairs: Tensor
    score: Tensor
    is_right: Tensor  # for each region; none is for a click on normal tissue
    is_on_a_mass: bool


def fit_geometry(network: MatcherNetwork, samples: Iterable[Sample], preprocessing: Mapping[str, Any]) -> None:
    """Each mass must pick its partner from among places all over the other breast."""
    random, places = np.random.default_rng(0), {kind: list[Array]() for kind in KINDS}
    for sample in islice(samples, _MOST_PAIRS):
        breasts = [breast_of(sample, kind, preprocessing) for kind in KINDS]
        for kind, breast, partner in zip(KINDS, breasts, breasts[::-1], strict=True):
            for centre_xy in sample[f"{kind}_masses"][:, :2]:
                decoys_xy = random.choice(np.argwhere(breast.mask), _DECOYS)[:, ::-1]
                places[kind].append(place_features(breast, partner, np.vstack([centre_xy, decoys_xy])))
    geometry = network.geometry
    cc, mlo = (tensor(places[kind], geometry.sums.device) for kind in KINDS)

    def misfit() -> Tensor:
        both_ways = torch.cat([geometry(cc[:, :1], mlo), geometry(cc, mlo[:, :1])])
        return -both_ways.log_softmax(1)[:, 0].sum()

    _restart(geometry)
    _minimise(misfit, list(geometry.parameters()), _FIRMLY)


def calibrated(
    network: MatcherNetwork, samples: Iterable[Sample], preprocessing: Mapping[str, Any]
) -> dict[str, float]:
    """On as many clicks on masses as on normal tissue, which is what a score then assumes."""
    random = np.random.default_rng(0)
    with torch.no_grad():
        clicks = [
            click
            for sample in islice(samples, _MOST_PAIRS)
            for click in _clicks(network, sample, preprocessing, random)
        ]
    pairs = pad_sequence([click.pairs for click in clicks], batch_first=True)
    is_padding = ~pad_sequence([torch.ones_like(click.is_right) for click in clicks], batch_first=True)
    is_right = pad_sequence([click.is_right for click in clicks], batch_first=True)
    is_right = torch.cat([is_right, ~is_right.any(1, keepdim=True)], 1)
    pairs[..., 0] -= 1e4 * is_padding
    scores = torch.stack([click.score for click in clicks])

    classifier, has_partner = network.classifier, ~is_right[:, -1]

    def misfit(logits: Tensor, is_wanted: Tensor) -> Tensor:
        return -logits.log_softmax(1).masked_fill(~is_wanted, -1e4).logsumexp(1).sum()

    # The ranking comes first and alone, or telling masses from normal tissue would bend it.
    _restart(classifier)
    _minimise(
        lambda: misfit(classifier(pairs, scores)[has_partner, :-1], is_right[has_partner, :-1]), [classifier.pair]
    )
    _minimise(lambda: misfit(classifier(pairs, scores), is_right), [classifier.none])
    with torch.no_grad():
        hits = is_right.gather(1, network.classifier(pairs, scores)[:, :-1].argmax(1, keepdim=True))[:, 0]
    return {"first_found_share": float(hits[[click.is_on_a_mass for click in clicks]].float().mean())}


def _clicks(
    network: MatcherNetwork, sample: Sample, preprocessing: Mapping[str, Any], random: np.random.Generator
) -> Iterator[_Click]:
    seen = {kind: Seen(breast_of(sample, kind, preprocessing), read(network.detector, sample[kind])) for kind in KINDS}
    for source, other in (KINDS, KINDS[::-1]):
        ours, theirs = (sample[f"{kind}_masses"] for kind in (source, other))
        partners = [*theirs[:, :2], *np.full((len(ours), 2), np.inf)]
        normal_xy = normal_points(seen[source].breast, ours, len(ours), random)
        for at_xy, partner_xy in zip([*ours[:, :2], *normal_xy], partners, strict=False):
            pairs, score = evidence(network, seen[source], seen[other], at_xy, source == "cc")
            is_right = np.linalg.norm(seen[other].reading.regions_xy - partner_xy, axis=1) < FOUND_PX
            yield _Click(pairs, score, torch.tensor(is_right, device=score.device), bool(np.isfinite(partner_xy[0])))


def _restart(part: nn.Module) -> None:
    """So that a second fit gives the same answer."""
    part.load_state_dict(type(part)().state_dict())


def _minimise(misfit: Callable[[], Tensor], weights: list[nn.Parameter], decay: float = _LOOSELY) -> None:
    """The weights are held to their first values."""
    firsts = [weight.detach().clone() for weight in weights]
    optimiser = torch.optim.LBFGS(weights, max_iter=150, line_search_fn="strong_wolfe")

    def cost() -> Tensor:
        optimiser.zero_grad()
        total = misfit() + decay * sum((now - first).square().sum() for now, first in zip(weights, firsts, strict=True))
        total.backward()
        return total

    optimiser.step(cost)
