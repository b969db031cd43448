"""One presenter for each section of the .ui file."""

from GuidedMorphSlicerLib.panel.sections.correcting import Correcting
from GuidedMorphSlicerLib.panel.sections.delivery import Delivery
from GuidedMorphSlicerLib.panel.sections.engine import Engine
from GuidedMorphSlicerLib.panel.sections.geometry import Geometry
from GuidedMorphSlicerLib.panel.sections.inputs import Inputs
from GuidedMorphSlicerLib.panel.sections.landmarks import Landmarks
from GuidedMorphSlicerLib.panel.sections.lesions import Lesions
from GuidedMorphSlicerLib.panel.sections.mammograms import Mammograms
from GuidedMorphSlicerLib.panel.sections.models import Models
from GuidedMorphSlicerLib.panel.sections.outlines import Outlines
from GuidedMorphSlicerLib.panel.sections.register import Register
from GuidedMorphSlicerLib.panel.sections.results import Results
from GuidedMorphSlicerLib.panel.sections.reviewing import Reviewing
from GuidedMorphSlicerLib.panel.sections.scans import Scans
from GuidedMorphSlicerLib.panel.sections.series import Phases
from GuidedMorphSlicerLib.panel.sections.settings import Options
from GuidedMorphSlicerLib.panel.sections.targets import Targets

SECTIONS = (
    Scans,
    Engine,
    Mammograms,
    Register,
    Reviewing,
    Outlines,
    Geometry,
    Targets,
    Delivery,
    Phases,
    Lesions,
    Correcting,
    Landmarks,
    Results,
    Inputs,
    Models,
    Options,
)
