"""Did it grow? The lesion outlines of both visits, and their table."""

from GuidedMorphSlicerLib import lesions
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.panel.session import Section

SELECTORS = {
    "fixed_lesions": "fixedLesionsSelector",
    "moving_lesions": "movingLesionsSelector",
    "fixed_baseline": "fixedBaselineSelector",
    "moving_baseline": "movingBaselineSelector",
}


class Lesions(Section):
    message_label = "scansMessage"
    box = "lesionsSection"

    def connect(self) -> None:
        for role, name in SELECTORS.items():
            self.on_node(name, role)

    def options(self) -> dict[str, object]:
        return {role: node for role in SELECTORS if (node := self.state.node(role))}

    def registered(self) -> None:
        if self._found():
            self.view.unfold("lesionsSection")

    def refresh(self) -> None:
        for role, name in SELECTORS.items():
            self.view.show(name, self.state.node(role))
            self.view.disable(name, self.session.why_busy or self.session.why_no_scans)
        found: list[lesions.Lesion] = []
        try:
            found = self._found()
        finally:  # a result that cannot be read must not leave another's figures standing
            self._fill(found)

    def _found(self) -> list[lesions.Lesion]:
        result = None if self.session.task else self.state.result
        return result.lesions if result else []

    def _fill(self, found: list[lesions.Lesion]) -> None:
        rows = [row for lesion in found for row in ([lesions.name(lesion), "", "", ""], *lesions.lines(lesion))]
        hints = [_("Choose the outlines, one segment for each lesion, and click Register.")]
        if found:
            hints = [_("Measured on the original scans, with the outlines as they were when you clicked Register.")]
            hints += [f"{lesions.name(lesion)}: {notes}" for lesion in found if (notes := lesions.notes(lesion))]
        self.view.show_table("lesionsTable", lesions.TITLES, rows)
        self.view.show_note("lesionsHint", "\n".join(hints))
