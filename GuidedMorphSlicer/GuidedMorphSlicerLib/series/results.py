"""A corrected series as it is kept in a scene: a sequence node, which leads to everything else.

A study is the current visit's series, which leads to each prior's.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from guidedmorph.errors import InputError
from GuidedMorphSlicerLib import reading, records, visits
from GuidedMorphSlicerLib.results import Result
from GuidedMorphSlicerLib.vtk_bridge import Node

FORMAT_VERSION = 1
RECORD = "GuidedMorph.Series"
MAIN = "GuidedMorph.MainSeries"  # the attribute that a prior's series lacks
ROLE = RECORD + "."


class Series:
    """Reads the nodes, also in a reopened scene. One that the user has deleted reads as None."""

    def __init__(self, node: Node) -> None:
        if not reading.is_a(node, visits.SEQUENCE) or not node.GetAttribute(RECORD):
            raise InputError("That node is not a series that GuidedMorph made; choose a corrected sequence.")
        self.node = node
        self._record = records.read(node, RECORD, FORMAT_VERSION)
        self.verdict: str = self._record["verdict"]
        self.notes: Sequence[str] = tuple(self._record["notes"])
        self.reference: int = self._record["reference"]
        self.baseline: int = self._record["baseline"]
        self.times_s: list[float] | None = self._record["times_s"]
        self.index_values: list[str] = self._record["index_values"]  # by phase
        self.seconds: float = self._record["seconds"]
        self.device: str = self._record["device"]
        # Of a prior: its phase for each current one, the two that drove the fit, and the gain that matches it.
        self.partners: dict[int, int] = dict(self._record.get("partners", ()))
        self.drive: dict[str, Any] | None = self._record.get("drive")
        self.gain: float = self._record.get("gain", 1.0)

    @property
    def report(self) -> dict[str, Any] | None:
        node = self.part("report")
        return json.loads(node.GetText()) if node else None

    @property
    def transforms(self) -> list[Node | None]:
        """By phase. Each aligns that original phase when it is its parent."""
        return [self.part(f"transform{phase}") for phase in range(len(self.index_values))]

    @property
    def priors(self) -> list[Series]:
        return [Series(node) for node in self.parts("priors")]

    @property
    def current(self) -> Series | None:
        """Of a prior: the study's main series."""
        return Series(node) if (node := self.part("current")) else None

    @property
    def fit(self) -> Result | None:
        """Of a prior: the registration of the two phases that drove the fit."""
        return Result(node) if (node := self.part("fit")) else None

    @classmethod
    def of_fit(cls, result: Result) -> Series | None:
        """The prior that a result belongs to, if it is part of a study."""
        node = result.node.GetNodeReference(ROLE + "prior")
        return cls(node) if node else None

    def visit(self) -> visits.Visit:
        """Its original scans."""
        return visits.Visit(self.parts("sources"), self.parts("other_sources"), self.times_s)

    def phase_name(self, phase: int) -> str:
        return visits.phase_name(phase, self.times_s)

    def part(self, role: str) -> Node | None:
        return self.node if role == "phases" else self.node.GetNodeReference(ROLE + role)

    def parts(self, role: str) -> list[Node]:
        return records.referenced(self.node, ROLE + role)
