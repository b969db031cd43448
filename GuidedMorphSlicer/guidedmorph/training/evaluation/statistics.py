"""Summaries over pairs, and paired tests over patients."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from guidedmorph.training.evaluation.types import Measure, Score

LEVEL = 0.05
PERCENTILES = (5, 25, 75, 95)


@dataclass(frozen=True)
class Summary:
    pairs: int
    mean: float
    deviation: float | None  # of the sample, so one pair has none
    median: float
    percentiles: dict[int, float]
    is_agreement: bool


@dataclass(frozen=True)
class PairedTest:
    """A method against the baseline, with each patient's pairs averaged first."""

    patients: int
    wins: int
    losses: int
    difference: float | None  # method less baseline: the mean over the patients on whom both answered
    leaning: int  # of the ranks: 1 for the method, -1 for the baseline
    p: float
    p_corrected: float


def values_of(scores: Sequence[Score], method: str, measure: Measure) -> list[float]:
    return [s.outcome.values[measure.key] for s in scores if s.method == method and measure.key in s.outcome.values]


def summarise(scores: Sequence[Score], method: str, measure: Measure) -> Summary | None:
    if not (values := values_of(scores, method, measure)):
        return None
    return Summary(
        len(values),
        float(np.mean(values)),
        float(np.std(values, ddof=1)) if len(values) > 1 else None,
        float(np.median(values)),
        {percent: float(np.percentile(values, percent)) for percent in PERCENTILES},
        any(measure.key in score.outcome.agreement for score in scores if score.method == method),
    )


def paired_tests(scores: Sequence[Score], baseline: str, measure: Measure) -> dict[str, PairedTest]:
    """Wilcoxon's two-sided signed-rank test of every other method, with Holm's correction for their number."""
    measured = {score.method for score in scores if measure.key in score.outcome.values}
    if baseline not in measured:
        return {}
    unconcerned = {score.method for score in scores if score.outcome.values} - measured
    others = dict.fromkeys(score.method for score in scores if score.method not in {baseline, *unconcerned})
    tests = {method: test for method in others if (test := paired_test(scores, method, baseline, measure))}
    corrected = holm([test.p for test in tests.values()])
    return {method: replace(tests[method], p_corrected=p) for method, p in zip(tests, corrected, strict=True)}


def paired_test(scores: Sequence[Score], method: str, baseline: str, measure: Measure) -> PairedTest | None:
    """Having no figure where the other method has one is the heaviest loss, so that failing never pays."""
    theirs = {score.id: score.outcome for score in scores if score.method == baseline}
    differences: dict[str, list[float]] = defaultdict(list)
    forfeits: dict[str, int] = defaultdict(int)
    for score in scores:
        if score.method == method and score.id in theirs:
            ours, other = score.outcome, theirs[score.id]
            if measure.key in ours.values and measure.key in other.values:
                differences[score.patient].append(ours.values[measure.key] - other.values[measure.key])
            elif measure.key in ours.values | other.values:
                forfeits[score.patient] += 1 if measure.key in ours.values else -1
    means = {patient: float(np.mean(found)) for patient, found in differences.items()}
    gains = {patient: mean if measure.better == "higher" else -mean for patient, mean in means.items()}
    heaviest = 1 + max(map(abs, gains.values()), default=0)
    gains |= {patient: heaviest * np.sign(balance) for patient, balance in forfeits.items() if balance}
    if not gains:
        return None
    unequal = np.array([gain for gain in gains.values() if gain])
    p = float(stats.wilcoxon(unequal).pvalue) if len(unequal) > 1 else 1.0
    return PairedTest(
        len(gains),
        int((unequal > 0).sum()),
        int((unequal < 0).sum()),
        float(np.mean(list(means.values()))) if means else None,
        int(np.sign(np.sign(unequal) @ stats.rankdata(np.abs(unequal)))),
        p,
        p,
    )


def could_show(patients: int, tests: int) -> bool:
    """Whether winning for every patient would be significant."""
    return 2.0 ** (1 - patients) * tests < LEVEL


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1).tolist()
