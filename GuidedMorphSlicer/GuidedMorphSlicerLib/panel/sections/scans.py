"""Purpose, current scan and prior scan."""

from guidedmorph.presets import PRESETS
from GuidedMorphSlicerLib import identity, visits
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.panel.purposes import MAMMOGRAPHY, purpose_of
from GuidedMorphSlicerLib.panel.sections.mammograms import Mammograms
from GuidedMorphSlicerLib.panel.sections.outlines import Outlines
from GuidedMorphSlicerLib.panel.sections.reviewing import Reviewing
from GuidedMorphSlicerLib.panel.sections.series import Phases
from GuidedMorphSlicerLib.panel.session import Section, Task
from GuidedMorphSlicerLib.sample import Sample, SampleMammograms, SampleProstate, SampleSeries
from GuidedMorphSlicerLib.vtk_bridge import Node

_TITLES = {False: (_("Current scan:"), _("Prior scan:")), True: (_("Series or phase 0:"), _("Phase 1:"))}


class Scans(Section):
    message_label = "scansMessage"

    def connect(self) -> None:
        self.on("purposeChoice", self.state.choose_purpose)
        self.on("fixedSelector", lambda node: self._choose("fixed", node))
        self.on("movingSelector", lambda node: self._choose("moving", node))
        self.on("swapButton", self._swap)
        self.on("sampleButton", self._make_sample)

    def refresh(self) -> None:
        scans = {role: self.state.node(role) for role in ("fixed", "moving")}
        for_phases = self.state.is_for_phases
        is_whole = for_phases and visits.is_series(scans["fixed"])
        for (role, node), title in zip(scans.items(), _TITLES[for_phases], strict=True):
            is_shown = role == "fixed" or not (is_whole or (for_phases and not scans["fixed"]))
            day = identity.study_date(visits.shown_as(node))
            self.view.show(f"{role}Title", title)
            self.view.show(f"{role}Selector", node)
            self.view.show_note(f"{role}Date", day.isoformat() if day and is_shown else "")
            for name in (f"{role}Title", f"{role}Selector"):
                self.view.set_visible(name, is_shown)
        others = self.state.phase_nodes[1:] if for_phases else (scans["moving"], *self.state.nodes("more_priors"))
        others = others if for_phases else (*others, *self.state.nodes("followers"))
        warnings = [
            text for node in others for text in identity.warnings(*map(visits.shown_as, (scans["fixed"], node)))
        ]
        self.view.show_note("scansWarning", "\n\n".join(dict.fromkeys(warnings)), "review")
        self.view.disable("scansBox", self.session.why_busy)
        self.view.disable("sampleButton", self.session.why_busy)
        self.view.disable("swapButton", self.session.why_busy if any(scans.values()) else _("Choose a scan first."))
        purposes = {preset: purpose_of(preset).label for preset in (*PRESETS, MAMMOGRAPHY)}
        self.view.show_choice("purposeChoice", purposes, self.state.purpose_name)

    def _choose(self, role: str, node: Node | None) -> None:
        self.state.choose(role, node)
        self.session.clear_messages()

    def _swap(self) -> None:
        self.state.swap()
        self.session.clear_messages()

    def _make_sample(self) -> None:
        job = self.state.purpose.sample_job(self.session.scene)
        self.session.run(Task(self, job, lambda: (_("Making the sample scans"), None), self._choose_sample))

    def _choose_sample(self, sample: Sample | SampleSeries | SampleProstate | SampleMammograms) -> None:
        if isinstance(sample, SampleMammograms):
            self._choose("cc", sample.cc)
            self._choose("mlo", sample.mlo)
            self.session.section(Mammograms).begin(side="left", cc_top="lateral")
            return
        roles = ("fixed", "fixed_lesions") if isinstance(sample, SampleSeries) else sample._fields
        for role, node in zip(roles, sample, strict=True):
            self._choose(role, node)
        self.session.section(Reviewing).close()
        self.session.section(Phases).release()
        if isinstance(sample, SampleProstate):
            self.session.section(Outlines).show_alone("moving")
        else:
            self.view.show_scan(visits.shown_as(sample[0]))
