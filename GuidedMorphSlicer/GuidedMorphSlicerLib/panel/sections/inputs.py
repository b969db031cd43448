"""Masks, guidance, labels and the initial transform."""

from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.panel.session import Section

SELECTORS = {
    "fixed_mask": "fixedMaskSelector",
    "moving_mask": "movingMaskSelector",
    "fixed_guidance": "fixedGuidanceSelector",
    "moving_guidance": "movingGuidanceSelector",
    "fixed_exclusion": "fixedExclusionSelector",
    "moving_exclusion": "movingExclusionSelector",
    "labels": "labelsSelector",
    "fixed_labels": "fixedLabelsSelector",
    "initial": "initialSelector",
}


class Inputs(Section):
    message_label = "scansMessage"
    box = "inputsSection"

    def connect(self) -> None:
        for role, name in SELECTORS.items():
            self.on_node(name, role)

    def refresh(self) -> None:
        for role, name in SELECTORS.items():
            self.view.show(name, self.state.node(role))
            is_unused = self.state.is_for_phases and role not in ("fixed_mask", "fixed_exclusion")
            self.view.disable(
                name, _("Between phases, only the current mask and exclusion count.") if is_unused else ""
            )
        self.view.disable("inputsBox", self.session.why_busy or self.session.why_no_scans)

    def options(self) -> dict[str, object]:
        return {role: node for role in SELECTORS if (node := self.state.node(role))}
