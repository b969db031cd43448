"""Purpose, current scan and prior scan."""

from dataclasses import replace

from guidedmorph.presets import PRESETS
from GuidedMorphSlicerLib import identity
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.panel import words
from GuidedMorphSlicerLib.panel.sections.reviewing import Reviewing
from GuidedMorphSlicerLib.panel.session import Section, Task
from GuidedMorphSlicerLib.sample import Sample, SampleJob
from GuidedMorphSlicerLib.vtk_bridge import Node


class Scans(Section):
    message_label = "scansMessage"

    def connect(self) -> None:
        self.on("purposeChoice", self._choose_purpose)
        self.on("fixedSelector", lambda node: self._choose("fixed", node))
        self.on("movingSelector", lambda node: self._choose("moving", node))
        self.on("swapButton", self._swap)
        self.on("sampleButton", self._make_sample)

    def refresh(self) -> None:
        scans = {role: self.state.node(role) for role in ("fixed", "moving")}
        for role, node in scans.items():
            day = identity.study_date(node)
            self.view.show(f"{role}Selector", node)
            self.view.show_note(f"{role}Date", day.isoformat() if day else "")
        self.view.show_note("scansWarning", "\n\n".join(identity.warnings(*scans.values())), "review")
        self.view.disable("scansBox", self.session.why_busy)
        self.view.disable("sampleButton", self.session.why_busy)
        self.view.disable("swapButton", self.session.why_busy if any(scans.values()) else _("Choose a scan first."))
        purposes = words.labelled(PRESETS, words.SETTINGS["preset"])
        self.view.show_choice("purposeChoice", purposes, self.state.settings.preset)

    def _choose_purpose(self, preset: str) -> None:
        self.state.settings = replace(self.state.settings, preset=preset)

    def _choose(self, role: str, node: Node | None) -> None:
        self.state.choose(role, node)
        self.session.clear_messages()

    def _swap(self) -> None:
        self.state.swap()
        self.session.clear_messages()

    def _make_sample(self) -> None:
        job = SampleJob(self.session.scene)
        self.session.run(Task(self, job, lambda: (_("Making the sample scans"), None), self._choose_sample))

    def _choose_sample(self, sample: Sample) -> None:
        for role, node in sample._asdict().items():
            self._choose(role, node)
        self.session.section(Reviewing).close()
        self.view.show_scan(sample.fixed)
