"""An evaluation's scores, as a table, a conclusion and files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from guidedmorph.errors import InputError
from guidedmorph.io.files import FilePath, check_writable, is_among, replacing
from guidedmorph.io.spreadsheets import write_table
from guidedmorph.layout import aligned, cell
from guidedmorph.training.evaluation.plots import draw_boxes
from guidedmorph.training.evaluation.statistics import LEVEL, PairedTest, Summary, could_show, paired_tests, summarise
from guidedmorph.training.evaluation.types import Measure, Score

FILES = PAIRS, SUMMARY, BOXES, TEXT = "pairs.csv", "summary.csv", "boxes.png", "evaluation.txt"
AGREEMENT = "* Agreement of masks that drove the fit, not accuracy."
_DIGITS = 6
_FIRST_WORDS = "Test pairs:"


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    measures: Sequence[Measure]  # those that should decide come first
    scores: Sequence[Score]
    baseline: str | None  # the method that the others are tested against
    contenders: Sequence[str] = ()  # the methods that the conclusion speaks of
    notes: Sequence[str] = ()

    @cached_property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(score.method for score in self.scores))

    @cached_property
    def summaries(self) -> dict[Measure, dict[str, Summary]]:
        """By measure and method; only what could be measured."""
        found = {
            measure: {method: each for method in self.methods if (each := summarise(self.scores, method, measure))}
            for measure in self.measures
        }
        return {measure: by_method for measure, by_method in found.items() if by_method}

    @cached_property
    def tests(self) -> dict[Measure, dict[str, PairedTest]]:
        baseline = self.baseline
        return {measure: paired_tests(self.scores, baseline, measure) if baseline else {} for measure in self.summaries}

    @cached_property
    def failures(self) -> Counter[str]:
        """By method: the pairs with no answer, or with the verdict failed."""
        return Counter(score.method for score in self.scores if score.outcome.has_failed)

    @property
    def conclusion(self) -> str:
        """A sentence for each contender."""
        return "\n".join(map(self._sentence, self.contenders if self.baseline else ()))

    def table(self) -> str:
        against = ["Won-lost", "p"] if self.baseline else []
        rows = [["", "Pairs", "Failed", "Mean", "SD", "Median", "5%", "95%", *against]]
        for measure, by_method in self.summaries.items():
            rows.append([measure.title, *[""] * (len(rows[0]) - 1)])
            for method, found in by_method.items():
                figures = found.mean, found.deviation, found.median, found.percentiles[5], found.percentiles[95]
                test = self.tests[measure].get(method)
                tested = [f"{test.wins}-{test.losses}", shown_p(test.p_corrected)] if test else [""] * len(against)
                counts = str(found.pairs), str(self.failures[method])
                title = f"  {method}{' *' * found.is_agreement}"
                rows.append([title, *counts, *(cell(figure, measure.digits) for figure in figures), *tested])
        lines = aligned(rows)
        if any(found.is_agreement for by_method in self.summaries.values() for found in by_method.values()):
            lines.append(AGREEMENT)
        if self.baseline:
            lines.append(
                f"Won-lost counts patients against the {self.baseline}; p is Wilcoxon's, with Holm's correction."
            )
        return "\n".join(lines)

    @property
    def heading(self) -> str:
        pairs, patients = {score.id for score in self.scores}, {score.patient for score in self.scores}
        return "\n".join([f"{_FIRST_WORDS} {len(pairs)}. Patients: {len(patients)}.", *self.notes])

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [self.heading, self.table(), self.failure_lines, self.conclusion]))

    def write(self, folder: Path) -> None:
        with replacing(folder / TEXT) as draft:  # first, since it says whose the others are
            draft.write_text(f"{self}\n", "utf-8")
        with replacing(folder / PAIRS) as draft:
            write_table(draft, [self._pair_row(score) for score in self.scores], digits=_DIGITS)
        with replacing(folder / SUMMARY) as draft:
            rows = self._summary_rows()
            write_table(draft, rows, () if rows else ("measure", "method"), digits=_DIGITS)
        with replacing(folder / BOXES) as draft:
            draw_boxes(draft, self.scores, self.summaries, self.failures, AGREEMENT)

    @property
    def failure_lines(self) -> str:
        lines = []
        for method, count in self.failures.items():
            errors = Counter(s.outcome.error for s in self.scores if s.method == method and s.outcome.error)
            lines.append(f"Failed with {method}: {count}, of which {errors.total()} gave no answer; see {PAIRS}.")
            lines += [f"  {times} x {error}" for error, times in errors.most_common(3)]
        return "\n".join(lines)

    def deciding_measure(self, *methods: str) -> Measure | None:
        """The first measure of accuracy that any of them has, and that none of them was fitted to."""
        for measure, by_method in self.summaries.items():
            found = [by_method[method] for method in methods if method in by_method]
            if measure.is_accuracy and found and not any(each.is_agreement for each in found):
                return measure
        return None

    def _sentence(self, method: str) -> str:
        assert self.baseline
        name, other = f"The {method}", f"the {self.baseline}"
        measure = self.deciding_measure(method, self.baseline)
        if not (measure and (test := self.tests[measure].get(method))):
            return f"{name} cannot be judged against {other}: give landmarks, or labels that drive no fit."
        if test.p_corrected < LEVEL:
            claim = f"beats {other}" if test.leaning > 0 else f"is worse than {other}"
        elif not could_show(test.patients, len(self.tests[measure])):
            claim = f"is not shown to beat {other}, and so few patients could not show it"
        else:
            claim = f"is not shown to beat {other}"
        ours, theirs = (self.summaries[measure].get(each) for each in (method, self.baseline))
        means = " against ".join(cell(found.mean if found else None, measure.digits) for found in (ours, theirs))
        failures = self.failures[method], self.failures[self.baseline]
        failed = "; it failed on {} pairs against {}".format(*failures) if any(failures) else ""
        return (
            f"{name} {claim}: {means} in the mean ({measure.title}), and better for {test.wins} "
            f"of {test.patients} patients (p {shown_p(test.p_corrected)}){failed}."
        )

    def _pair_row(self, score: Score) -> dict[str, Any]:
        outcome = score.outcome
        return {
            "id": score.id,
            "patient": score.patient,
            **({} if score.fold is None else {"fold": score.fold}),
            "method": score.method,
            **{measure.key: outcome.values.get(measure.key) for measure in self.summaries},
            "agreement_not_accuracy": sorted(outcome.agreement & outcome.values.keys()),
            "verdict": outcome.verdict,
            "failure": outcome.error,
        }

    def _summary_rows(self) -> list[dict[str, Any]]:
        return [
            {
                "measure": measure.key,
                "method": method,
                "agreement_not_accuracy": "yes" if found.is_agreement else "no",
                "pairs": found.pairs,
                "failed": self.failures[method],
                **{name: getattr(found, name) for name in ("mean", "deviation", "median")},
                **{f"percentile_{percent}": value for percent, value in found.percentiles.items()},
                **{
                    name: getattr(self.tests[measure].get(method), name, None)
                    for name in ("patients", "wins", "losses", "difference", "p", "p_corrected")
                },
            }
            for measure, by_method in self.summaries.items()
            for method, found in by_method.items()
        ]


def check_folder(folder: Path, kept: Sequence[FilePath], more: Sequence[str] = ()) -> None:
    """Only an earlier evaluation may be replaced. `more` are other files that will be written."""
    if folder.is_file():
        raise InputError("The output folder is a file; give a folder.")
    check_writable(folder, "output folder")
    is_ours = (folder / TEXT).is_file() and (folder / TEXT).read_bytes().startswith(_FIRST_WORDS.encode())
    for name in (*FILES, *more):
        if is_among(folder / name, kept) or ((folder / name).exists() and not is_ours):
            raise InputError(f"The output folder holds a {name} that no evaluation wrote; choose another folder.")


def shown_p(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"
