"""What Slicer loads. The work is done in GuidedMorphSlicerLib."""

from typing import TYPE_CHECKING, Any

import slicer

from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.logic import Logic
from GuidedMorphSlicerLib.resuming import Resumer
from GuidedMorphSlicerLib.selftest import check_mammogram_sample, check_prostate_sample, check_sample

if TYPE_CHECKING:
    from GuidedMorphSlicerLib.panel.session import Session

try:
    from slicer.ScriptedLoadableModule import (
        ScriptedLoadableModule,
        ScriptedLoadableModuleLogic,
        ScriptedLoadableModuleTest,
        ScriptedLoadableModuleWidget,
    )
except ModuleNotFoundError:  # the slicer-core wheel has scenes and no application; the logic needs no more
    ScriptedLoadableModule = ScriptedLoadableModuleLogic = object
    ScriptedLoadableModuleTest = ScriptedLoadableModuleWidget = object


class GuidedMorphSlicer(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = "GuidedMorph"
        parent.categories = ["Registration"]
        parent.contributors = ["The GuidedMorphSlicer project"]
        parent.helpText = _(
            "Aligns two scans of one patient, and checks whether the alignment can be trusted. "
            "Choose the current and the prior scan, click Register, and read the verdict and the overlay."
        )
        parent.acknowledgementText = ""
        slicer.app.connect("startupCompleted()", self._follow_scene)

    def _follow_scene(self) -> None:
        self._resumer = Resumer(slicer.mrmlScene)


class GuidedMorphSlicerWidget(ScriptedLoadableModuleWidget):
    session: "Session | None" = None

    def setup(self) -> None:
        # Imported here, so that Slicer's start-up and the console do not pay for the panel.
        from GuidedMorphSlicerLib.panel.sections import SECTIONS
        from GuidedMorphSlicerLib.panel.session import Session
        from GuidedMorphSlicerLib.panel.view import View

        super().setup()
        root = slicer.util.loadUI(self.resourcePath("UI/GuidedMorphSlicer.ui"))
        self.layout.addWidget(root)
        view = View(root, slicer.mrmlScene)
        self.ui, self.logic = view.ui, GuidedMorphSlicerLogic()
        self.session = Session(self.logic, slicer.mrmlScene, view, SECTIONS)

    def enter(self) -> None:
        if self.session:
            self.session.set_shown(True)

    def exit(self) -> None:
        if self.session:
            self.session.set_shown(False)

    def cleanup(self) -> None:
        if self.session:
            self.session.close()
        self.session = None


class GuidedMorphSlicerLogic(Logic, ScriptedLoadableModuleLogic):
    """`register(fixedNode, movingNode)` returns the transform node that aligns the moving scan with the fixed one."""


class GuidedMorphSlicerTest(ScriptedLoadableModuleTest):
    def runTest(self) -> None:
        self.test_the_sample_pair_is_aligned()
        self.test_the_prostate_targets_land()
        self.test_the_mammograms_match()

    def test_the_sample_pair_is_aligned(self) -> None:
        self.delayDisplay(check_sample(GuidedMorphSlicerLogic(), slicer.mrmlScene))

    def test_the_prostate_targets_land(self) -> None:
        self.delayDisplay(check_prostate_sample(GuidedMorphSlicerLogic(), slicer.mrmlScene))

    def test_the_mammograms_match(self) -> None:
        self.delayDisplay(check_mammogram_sample(GuidedMorphSlicerLogic(), slicer.mrmlScene))
