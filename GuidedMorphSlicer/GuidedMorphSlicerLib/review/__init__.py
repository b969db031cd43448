"""Reading a registration in Slicer's slice views. Everything is done on MRML nodes; nothing here needs Qt."""

from GuidedMorphSlicerLib.review.review import Review
from GuidedMorphSlicerLib.review.state import MODES, STAGES
from GuidedMorphSlicerLib.review.views import LEFT, RIGHT

__all__ = ["LEFT", "MODES", "RIGHT", "STAGES", "Review"]
