"""What we keep in a scene: JSON in a node's attribute, and references from that node to others."""

import json
from typing import Any

from guidedmorph.errors import InputError
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.vtk_bridge import Node, Scene


def read(node: Node | None, attribute: str, newest: int) -> dict[str, Any]:
    """Empty if there is none. One whose `format_version` is above `newest` is refused."""
    record = json.loads((node and node.GetAttribute(attribute)) or "{}")
    if record.get("format_version", newest) > newest:
        raise InputError(_("This was saved by a newer GuidedMorph; update the extension to use it."))
    return record


def holders(scene: Scene | None, attribute: str) -> list[Node]:
    """The nodes that have this attribute, oldest first."""
    return [node for node in scene.GetNodes() if node.GetAttribute(attribute)] if scene else []


def referenced(node: Node, role: str) -> list[Node]:
    """Without those that have been deleted."""
    found = (node.GetNthNodeReference(role, index) for index in range(node.GetNumberOfNodeReferences(role)))
    return list(filter(None, found))
