"""Going back to an earlier result, and carrying other nodes through one."""

from GuidedMorphSlicerLib import reading
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.panel.sections.engine import Engine
from GuidedMorphSlicerLib.panel.session import Section
from GuidedMorphSlicerLib.results import RECORD
from GuidedMorphSlicerLib.vtk_bridge import Node


class Results(Section):
    message_label = "resultsMessage"

    def connect(self) -> None:
        self.view.list_only("resultSelector", reading.TRANSFORM, RECORD)
        self.on("resultSelector", self._choose_result)
        self.on_node("carrySelector", "carry")
        self.on("carryButton", lambda: self._carry(inverse=False))
        self.on("carryBackButton", lambda: self._carry(inverse=True))

    def refresh(self) -> None:
        item = self.state.node("carry")
        why_not = self.session.why_busy or self.session.why_no_result or ("" if item else _("Choose an item to carry."))
        self.view.show("resultSelector", self.state.node("result"))
        self.view.show("carrySelector", item)
        self.view.disable("resultSelector", self.session.why_busy)
        self.view.disable("carryButton", why_not)
        self.view.disable("carryBackButton", why_not)
        self.view.show_note("resultsHint", why_not)

    def _choose_result(self, node: Node | None) -> None:
        self.state.choose_result(node)
        self.session.clear_messages()

    def _carry(self, inverse: bool) -> None:
        def start() -> None:
            transform, item = self.state.node("result"), self.state.node("carry")
            job = self.logic.start_carry(transform, item, inverse=inverse, device=self.state.settings.device)
            self.session.run_job(self, job, self._finish)

        if reading.is_a(self.state.node("carry"), reading.MARKUPS):
            start()  # points need no engine
        else:
            self.session.section(Engine).when_installed(self, start)

    def _finish(self, node: Node) -> None:
        self.say(_("Added {name} to the result's folder in the Data module.").format(name=node.GetName()))
