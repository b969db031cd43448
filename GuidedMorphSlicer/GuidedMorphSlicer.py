"""What Slicer loads. The work is done in GuidedMorphSlicerLib."""

from typing import Any

from GuidedMorphSlicerLib.logic import Logic

try:
    from slicer.ScriptedLoadableModule import ScriptedLoadableModule, ScriptedLoadableModuleLogic
except ModuleNotFoundError:  # the slicer-core wheel has scenes and no application; the logic needs no more
    ScriptedLoadableModule = ScriptedLoadableModuleLogic = object


class GuidedMorphSlicer(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = "GuidedMorph"
        parent.categories = ["Registration"]
        parent.contributors = ["The GuidedMorphSlicer project"]
        parent.helpText = "Aligns two scans of one patient, and checks whether the alignment can be trusted."
        parent.acknowledgementText = ""


class GuidedMorphSlicerLogic(Logic, ScriptedLoadableModuleLogic):
    """`register(fixedNode, movingNode)` returns the transform node that aligns the moving scan with the fixed one."""
