"""Whose scan a node is, and from which day, as Slicer's DICOM loader recorded it. None of this is ever logged."""

import re
from datetime import date

from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.vtk_bridge import Node

# What Slicer's loader writes in place of an empty tag.
_MADE_UP_ID = "patient-"
_MADE_UP_NAME = "no name"


def study_date(node: Node | None) -> date | None:
    try:
        return date.fromisoformat(_tag(node, "StudyDate").replace(".", ""))  # older files have 2024.03.05
    except ValueError:
        return None


def warnings(current: Node | None, prior: Node | None) -> list[str]:
    """Sentences about a pair that looks wrongly chosen. They name nobody, and pass over a missing tag."""
    found = []
    if are_of_two_patients(current, prior):
        found.append(_("These scans may be of different patients: the ID, name or date of birth differs."))
    current_day, prior_day = study_date(current), study_date(prior)
    if current_day and prior_day and prior_day > current_day:
        found.append(_("The prior scan is newer than the current scan. Swap them, unless you mean it."))
    return found


def are_of_two_patients(first: Node | None, second: Node | None, without: str = "") -> bool:
    """`without` is a pattern of lower-case text that does not count."""
    pairs = zip(_patient(first), _patient(second), strict=True)
    return any(a and b and re.sub(without, "", a) != re.sub(without, "", b) for a, b in pairs)


def _patient(node: Node | None) -> tuple[str, str, str]:
    number = _tag(node, "PatientID").casefold()
    name = " ".join(_tag(node, "PatientName").casefold().replace("^", " ").split())
    is_made_up = number.startswith(_MADE_UP_ID) and "." in number  # the prefix, then a study's UID
    return "" if is_made_up else number, "" if name == _MADE_UP_NAME else name, _tag(node, "PatientBirthDate")


def _tag(node: Node | None, name: str) -> str:
    """From the nearest study or patient above the node."""
    if node is None or node.GetScene() is None:
        return ""
    hierarchy = node.GetScene().GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node)
    while item and item != hierarchy.GetSceneItemID():
        if value := hierarchy.GetItemAttribute(item, f"DICOM.{name}").strip():
            return str(value)
        item = hierarchy.GetItemParent(item)
    return ""
