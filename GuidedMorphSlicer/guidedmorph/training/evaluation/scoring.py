"""Putting each test pair through each method."""

from collections.abc import Callable, Sequence
from pathlib import Path

from guidedmorph.errors import InputError
from guidedmorph.io.files import FilePath
from guidedmorph.io.manifest import Row, check_columns
from guidedmorph.training.evaluation.protocol import Entrants, Protocol, failure, protocol_for
from guidedmorph.training.evaluation.results import Evaluation
from guidedmorph.training.evaluation.types import Outcome, Score
from guidedmorph.training.news import News


class Scoring:
    def __init__(self, purposes: Sequence[str], on_progress: Callable[[News], None] | None) -> None:
        self.notes: list[str] = []
        self._purposes, self._tell = purposes, on_progress or (lambda _: None)
        self._protocols: list[Protocol] = []
        self._scores: list[Score] = []
        self._refusals: list[InputError] = []

    def add(self, rows: Sequence[Row], entrants: Entrants, fold: int | None = None) -> None:
        self._protocols = [protocol_for(purpose)(entrants) for purpose in self._purposes]
        check_columns(rows, [column for protocol in self._protocols for column in protocol.columns])
        if not all(row.patient for row in rows):
            self.notes.append("A row with no patient counts as a patient of its own; if it is not, p is too small.")
        if not self._scores:
            self._outcomes(rows[0])  # loading libraries is no part of a method's time
        for number, row in enumerate(rows, 1):
            patient = row.patient or f"row {row.number}"
            self._scores += [Score(row.id, patient, *found, fold) for found in self._outcomes(row).items()]
            self._tell(News("evaluated", number, len(rows)))

    def finish(self, out: FilePath | None) -> Evaluation:
        if self._refusals and not any(score.outcome.values for score in self._scores):
            raise self._refusals[0]
        evaluation = Evaluation(
            [measure for protocol in self._protocols for measure in protocol.measures],
            self._scores,
            self._protocols[0].baseline,
            self._protocols[0].contenders,
            self.notes,
        )
        if out is not None:
            evaluation.write(Path(out))
        return evaluation

    def _outcomes(self, row: Row) -> dict[str, Outcome]:
        outcomes: dict[str, Outcome] = {}
        for protocol in self._protocols:
            try:
                outcomes |= protocol.outcomes(row)
            except InputError as error:
                self._refusals.append(row.refusal(error))
                outcomes |= dict.fromkeys(protocol.methods, failure(self._refusals[-1]))
        return outcomes
