"""The panel's choices, kept in the scene so that they are saved with it."""

import json
from dataclasses import asdict
from typing import Any

import slicer

from guidedmorph.errors import InputError
from guidedmorph.settings import Settings
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.results import Result
from GuidedMorphSlicerLib.vtk_bridge import Node, Scene

FORMAT_VERSION = 1
MODULE = "GuidedMorphSlicer"
RECORD = "GuidedMorph.Panel"

# Roles have the names of `Logic.start`'s arguments. These belong to one scan each, and are listed as partners.
_KINDS = ("mask", "guidance", "exclusion", "lesions", "baseline", "points")
OF_SCAN = {
    "fixed": ("fixed_labels", *(f"fixed_{kind}" for kind in _KINDS)),
    "moving": ("labels", *(f"moving_{kind}" for kind in _KINDS)),
}
OF_PAIR = ("initial", "result", "carry")


class State:
    """Reads and writes the module's parameter node, which enters the scene with the first choice."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene

    @property
    def parameter_node(self) -> Node | None:
        return self._scene.GetSingletonNode(MODULE, "vtkMRMLScriptedModuleNode")

    def node(self, role: str) -> Node | None:
        holder = self.parameter_node
        node = holder.GetNodeReference(role) if holder else None
        return node if node and self._scene.IsNodePresent(node) else None

    def choose(self, role: str, node: Node | None) -> None:
        """Choosing another scan forgets all that belonged to the old one. The nodes stay in the scene."""
        if node is self.node(role):
            return
        if role in OF_SCAN:
            self.forget(role)
        self._set(role, node)

    def forget(self, scan: str) -> None:
        for role in (*OF_SCAN[scan], *OF_PAIR):
            self._set(role, None)

    def swap(self) -> None:
        for a, b in zip(("fixed", *OF_SCAN["fixed"]), ("moving", *OF_SCAN["moving"]), strict=True):
            node_a, node_b = self.node(a), self.node(b)
            self._set(a, node_b)
            self._set(b, node_a)
        for role in OF_PAIR:
            self._set(role, None)

    def choose_result(self, node: Node | None) -> None:
        """Show a result, together with the scans that it was made from."""
        if node:
            result = Result(node)
            self.choose("fixed", result.fixed)
            self.choose("moving", result.moving)
        self._set("result", node)

    @property
    def result(self) -> Result | None:
        node = self.node("result")
        return Result(node) if node else None

    @property
    def settings(self) -> Settings:
        return Settings(**self.value("settings", {}))

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self.keep("settings", asdict(settings))

    def value(self, name: str, default: Any) -> Any:
        return self._record().get(name, default)

    def keep(self, name: str, value: Any) -> None:
        record = self._record() | {"format_version": FORMAT_VERSION, name: value}
        self._holder().SetAttribute(RECORD, json.dumps(record))

    def _record(self) -> dict[str, Any]:
        holder = self.parameter_node
        record = json.loads((holder and holder.GetAttribute(RECORD)) or "{}")
        if record.get("format_version", 1) > FORMAT_VERSION:
            raise InputError(_("This scene was saved by a newer GuidedMorph; update the extension to use it."))
        return record

    def _set(self, role: str, node: Node | None) -> None:
        if node or self.parameter_node:
            self._holder().SetNodeReferenceID(role, node.GetID() if node else None)

    def _holder(self) -> Node:
        if holder := self.parameter_node:
            return holder
        holder = slicer.vtkMRMLScriptedModuleNode()
        holder.SetName(MODULE)
        holder.SetSingletonTag(MODULE)
        holder.SetAttribute("ModuleName", MODULE)
        return self._scene.AddNode(holder)
