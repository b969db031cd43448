"""Which controls each purpose shows. One that no group names is always there; a hidden one has no say in a job."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from GuidedMorphSlicerLib import sample
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.vtk_bridge import Scene

# By name in the .ui file. A control's title goes with it.
GROUPS = {
    "two scans": ("fixedTitle", "fixedSelector", "fixedDate", "movingTitle", "movingSelector", "movingDate"),
    "swapping": ("swapButton",),
    "masks": ("inputsSection",),
    "series": ("seriesSection",),
    "lesions": ("lesionsSection",),
    "image similarity": ("similarityChoice", "guidanceChoice", "guidanceWeightValue"),
    "models": ("modelSection",),
    "glands": ("glandsBox", "geometrySection", "structuresSection", "targetsBox"),
    "registration": (
        *("referenceChoice", "scansWarning", "registerButton", "registerHint", "verdictText", "verdictDetails"),
        *("reviewSection", "correctSection", "landmarksSection", "resultsSection", "settingsSection"),
        "deliveryBox",
    ),
    "mammograms": ("filmsBox", "findingsBox", "breastSection"),
}


@dataclass(frozen=True)
class Purpose:
    label: str
    groups: tuple[str, ...]
    sample_job: Callable[[Scene], sample.Making]
    first_mode: str = "fusion"  # of the review
    warps: bool = True  # whether a warped volume is made, until the user says otherwise
    scan_order: tuple[str, str] = ("fixed", "moving")  # as the panel lists them

    @property
    def has_glands(self) -> bool:
        return "glands" in self.groups

    def key(self, name: str) -> str:
        """Under which the scene keeps a choice. What suits two visits does not suit two modalities."""
        return f"gland_{name}" if self.has_glands else name

    @property
    def hidden(self) -> set[str]:
        names = {name for group, members in GROUPS.items() if group not in self.groups for name in members}
        return names | {f"{name}Title" for name in names}


MAMMOGRAPHY = "mammography"  # the one purpose that is no preset, since it registers nothing
_BY_IMAGES = ("registration", "two scans", "masks", "series", "lesions", "image similarity")
PURPOSES = {
    "breast-visits": Purpose(
        _("Breast MRI: compare two visits"), (*_BY_IMAGES, "swapping", "models"), sample.SampleJob
    ),
    "breast-phases": Purpose(_("Breast MRI: motion between phases"), _BY_IMAGES, sample.SampleSeriesJob),
    "prostate": Purpose(
        _("Prostate: MRI targets on ultrasound"),
        ("registration", "glands", "models"),
        sample.SampleProstateJob,
        first_mode="side-by-side",
        warps=False,
        scan_order=("moving", "fixed"),
    ),
    "general": Purpose(_("Other 3D scans"), (*_BY_IMAGES, "swapping"), sample.SampleJob),
    MAMMOGRAPHY: Purpose(_("Mammography: match CC and MLO"), ("mammograms",), sample.SampleMammogramsJob),
}


def purpose_of(preset: str) -> Purpose:
    return PURPOSES.get(preset) or replace(PURPOSES["general"], label=preset)
