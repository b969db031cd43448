"""Judging the matcher on clicks in both directions, and what each part of it adds."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from guidedmorph.io.manifest import Row
from guidedmorph.mammography.matcher import Matcher, evidence, is_convincing, merged
from guidedmorph.networks.model import Model
from guidedmorph.registration.device import choose_device
from guidedmorph.training.evaluation.protocol import Protocol, failure
from guidedmorph.training.evaluation.types import Measure, Outcome
from guidedmorph.training.tasks.films import FOUND_PX, KINDS, breast_of, normal_points, prepared_films
from guidedmorph.training.tasks.mammography import MatcherTask

# The features of a pair that each part keeps: the detector's score, the geometry, three of appearance, two of place.
_PARTS = {
    "detector alone": (1, 0, 0, 0, 0, 0, 0),
    "without geometry": (1, 0, 1, 1, 1, 0, 0),
    "without appearance": (1, 1, 0, 0, 0, 1, 1),
}
_NORMAL_CLICKS = 4


class MatcherProtocol(Protocol):
    columns = MatcherTask.columns
    measures = (
        Measure("first_found", f"First candidate within {FOUND_PX:.0f} px, %", "higher", 1),
        Measure("three_found", f"One of the first three within {FOUND_PX:.0f} px, %", "higher", 1),
        Measure("first_error_px", "Error of the first candidate, px", "lower"),
        Measure("masses_matched", "Clicks on a mass that get a match, %", "higher", 1, is_accuracy=False),
        Measure("normal_declined", "Clicks on normal tissue that get none, %", "higher", 1, is_accuracy=False),
        Measure("pairs_accepted", "Matching pairs that are accepted, %", "higher", 1, is_accuracy=False),
        Measure("pairs_rejected", "Other pairs of masses that are rejected, %", "higher", 1, is_accuracy=False),
        Measure("first_score", "Score of the first candidate, %", "higher", 1, is_accuracy=False),
    )

    @cached_property
    def _matchers(self) -> dict[str, tuple[Model, Matcher]]:
        models = {name: model for name, model in self.entrants.models.items() if model.purpose == "mammography"}
        device = choose_device(self.entrants.device)
        return {name: (model, Matcher(model, device)) for name, model in models.items()}

    @property
    def methods(self) -> Sequence[str]:
        return [method for name in self._matchers for method in (*(f"{name}, {part}" for part in _PARTS), name)]

    def outcomes(self, row: Row) -> dict[str, Outcome]:
        outcomes: dict[str, Outcome] = {}
        for name, (model, matcher) in self._matchers.items():
            methods = {part: f"{name}, {part}" for part in _PARTS} | {"": name}
            try:
                outcomes |= {methods[part]: Outcome(values) for part, values in _scored(row, model, matcher).items()}
            except Exception as error:
                outcomes |= dict.fromkeys(methods.values(), failure(error))
        return outcomes


@torch.no_grad()
def _scored(row: Row, model: Model, matcher: Matcher) -> dict[str, dict[str, float]]:
    """By part, the means over the row's clicks."""
    sample, random = prepared_films(row, model.preprocessing), np.random.default_rng(row.number)
    breasts = {kind: breast_of(sample, kind, model.preprocessing) for kind in KINDS}
    seen = {kind: matcher.read(breast) for kind, breast in breasts.items()}
    found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for source, other in (KINDS, KINDS[::-1]):
        ours, theirs = (sample[f"{kind}_masses"] for kind in (source, other))
        for number, at_xy in enumerate(ours[:, :2]):
            pairs, click_score = evidence(matcher.network, seen[source], seen[other], at_xy, source == "cc")
            candidates = matcher.ranked(seen[other], pairs, click_score)
            ranked = {"": np.array([candidate.xy for candidate in candidates])}
            for part, kept in _PARTS.items():
                logits = pairs @ (matcher.network.classifier.pair * pairs.new_tensor(kept))
                ranked[part] = np.array([each.xy for each in merged(seen[other].reading, logits.softmax(0))])
            for part, points_xy in ranked.items():
                errors_px = np.linalg.norm(points_xy[:3] - theirs[number, :2], axis=1)
                found[part]["first_found"].append(100 * (errors_px[0] < FOUND_PX))
                found[part]["three_found"].append(100 * (errors_px.min() < FOUND_PX))
                found[part]["first_error_px"].append(errors_px[0])
            found[""]["masses_matched"].append(100 * is_convincing(candidates))
            found[""]["first_score"].append(100 * candidates[0].score)
            for partner, centre_xy in enumerate(theirs[:, :2]):
                is_accepted = sum(c.score for c in candidates if np.linalg.norm(c.xy - centre_xy) < FOUND_PX) > 0.5
                is_same = partner == number
                found[""]["pairs_accepted" if is_same else "pairs_rejected"].append(100 * (is_accepted == is_same))
        for at_xy in normal_points(breasts[source], ours, _NORMAL_CLICKS, random):
            candidates = matcher.candidates(seen[source], seen[other], at_xy, source == "cc")
            found[""]["normal_declined"].append(100 * (not is_convincing(candidates)))
    return {part: {key: float(np.mean(values)) for key, values in own.items()} for part, own in found.items()}
