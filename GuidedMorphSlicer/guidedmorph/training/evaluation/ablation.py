"""Our ablation's figures beside the published ones."""

from dataclasses import dataclass

from guidedmorph.layout import aligned, cell
from guidedmorph.training.evaluation.published import Gain, Study
from guidedmorph.training.evaluation.results import AGREEMENT, Evaluation, shown_p
from guidedmorph.training.evaluation.statistics import LEVEL, PairedTest, could_show, holm, paired_test
from guidedmorph.training.evaluation.types import Measure


@dataclass(frozen=True, eq=False, repr=False)
class Ablation:
    study: Study
    evaluation: Evaluation

    def __str__(self) -> str:
        parts = self.evaluation.heading, self.table(), self.evaluation.failure_lines, self.findings()
        return "\n\n".join(filter(None, parts))

    def table(self) -> str:
        study, evaluation = self.study, self.evaluation
        published = {key for figures in study.figures.values() for key in figures}
        deciding = evaluation.deciding_measure(*evaluation.methods)
        shown = [each for each in evaluation.measures if each.key in published or each is deciding]
        rows = [[f"{study.statistic.capitalize()}: ours (paper's)", "Failed", *(each.title for each in shown)]]
        for method in evaluation.methods:
            rows.append([method, str(evaluation.failures[method]), *(self._cell(method, each) for each in shown)])
        remark = f"The data differ, so compare the gains and not the levels: the paper used {study.data}."
        return "\n".join([*aligned(rows), AGREEMENT, remark])

    def findings(self) -> str:
        """A sentence for each published gain."""
        tested = {gain: found for gain in self.study.gains if (found := self._test(gain))}
        corrected = dict(zip(tested, holm([test.p for _, test in tested.values()]), strict=True))
        lines = []
        for gain in self.study.gains:
            claim = f'The published gain of "{gain.better}" over "{gain.worse}"'
            if gain not in tested:
                lines.append(f"{claim} cannot be checked with this manifest's columns.")
                continue
            measure, test = tested[gain]
            if corrected[gain] < LEVEL:
                outcome = "appears" if test.leaning > 0 else "does not appear, and is reversed"
            else:
                outcome = "is not established, though ours leans its way" if test.leaning > 0 else "does not appear"
            summaries = self.evaluation.summaries[measure]
            is_agreement = any(each in summaries and summaries[each].is_agreement for each in gain[:2])
            lines.append(
                f"{claim} {outcome}: {cell(test.difference, measure.digits + 1, '+')} in the mean "
                f"({measure.title}{'; agreement, not accuracy' * is_agreement}), "
                f"better for {test.wins} of {test.patients} patients (p {shown_p(corrected[gain])})."
            )
        if tested and not any(could_show(test.patients, len(tested)) for _, test in tested.values()):
            lines.append("So few test patients could establish no gain; hold more out, or give --folds.")
        return "\n".join(lines)

    def _cell(self, method: str, measure: Measure) -> str:
        found = self.evaluation.summaries.get(measure, {}).get(method)
        ours = cell(getattr(found, self.study.statistic, None), measure.digits)
        theirs = self.study.figures.get(method, {}).get(measure.key)
        mark = "*" if found and found.is_agreement else ""
        return f"{mark}{ours}" + (f" ({cell(theirs, measure.digits)})" if theirs is not None else "")

    def _test(self, gain: Gain) -> tuple[Measure, PairedTest] | None:
        """By the paper's measure, or by the best one that the manifest allows."""
        evaluation = self.evaluation
        measure = next((each for each in evaluation.summaries if each.key == gain.measure), None)
        measure = measure or evaluation.deciding_measure(gain.better, gain.worse)
        test = measure and paired_test(evaluation.scores, gain.better, gain.worse, measure)
        return (measure, test) if measure and test else None
