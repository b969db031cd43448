"""What a scene keeps of an open review: two attributes and a few references of the result's transform node."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from GuidedMorphSlicerLib import records
from GuidedMorphSlicerLib.resuming import REVIEW_RECORD as RECORD
from GuidedMorphSlicerLib.review.views import LEFT, RIGHT, SIDE_BY_SIDE, View, layout_node, set_layout
from GuidedMorphSlicerLib.vtk_bridge import Node, Scene

MODES = ("side-by-side", "fade", "flicker", "checkerboard", "fusion", "subtraction", "jacobian", "grid", "doubt")
STAGES = ("unregistered", "affine", "deformable")
FORMAT_VERSION = 1
_BEFORE = "GuidedMorph.ViewsBeforeReview"
_LAYERS = 3


def choices(has_glands: bool) -> tuple[Sequence[str], Sequence[str]]:
    """A result's modes and stages. Two modalities cannot be subtracted, and outlines leave no map of doubt."""
    if not has_glands:
        return MODES, STAGES
    return [mode for mode in MODES if mode not in ("subtraction", "doubt")], ("centred", "rigid", "deformable")


@dataclass
class State:
    mode: str = "side-by-side"
    stage: str = "deformable"
    fade: float = 0.5
    unwarped: bool = False  # a jump has put the original moving scan into the side-by-side view
    outline: bool = True  # whether what was not matched is drawn
    finding_ras: list[float] | None = None  # in the fixed scan
    window: list[float] | None = None  # width and level, in the fixed scan's values

    @classmethod
    def read(cls, node: Node) -> State:
        record = records.read(node, RECORD, FORMAT_VERSION)
        record.pop("format_version", None)
        return cls(**record)

    def write(self, node: Node) -> None:
        node.SetAttribute(RECORD, json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}))


@dataclass
class Before:
    """The layout, and by view name what `View.give_back` takes."""

    layout: int
    views: dict[str, dict[str, Any]]

    @classmethod
    def of(cls, scene: Scene, views: Sequence[View]) -> Before:
        found = {
            view.name: {"settings": view.settings(), "group": view.slice.GetViewGroup(), "placement": view.placement()}
            for view in views
        }
        return cls(layout_node(scene).GetViewArrangement(), found)

    @staticmethod
    def is_kept_in(node: Node) -> bool:
        return bool(node.GetAttribute(_BEFORE))

    @classmethod
    def read(cls, node: Node) -> Before:
        before = cls(**json.loads(node.GetAttribute(_BEFORE)))
        for name, view in before.views.items():
            view["settings"][:_LAYERS] = map(node.GetNodeReferenceID, _roles(name))
        return before

    def write(self, node: Node) -> None:
        """The volumes are references as well, because loading a scene into another can change their IDs."""
        node.SetAttribute(_BEFORE, json.dumps(asdict(self)))
        for name, view in self.views.items():
            for role, volume_id in zip(_roles(name), view["settings"], strict=False):
                node.SetNodeReferenceID(role, volume_id)

    def restore(self, scene: Scene, views: Sequence[View]) -> None:
        for view in views:
            view.give_back(**self.views[view.name])
        if layout_node(scene).GetViewArrangement() == SIDE_BY_SIDE:  # or else the user has chosen another since
            set_layout(scene, self.layout)


def forget(node: Node) -> None:
    node.RemoveAttribute(RECORD)
    node.RemoveAttribute(_BEFORE)
    for role in (*_roles(LEFT), *_roles(RIGHT)):
        node.RemoveNodeReferenceIDs(role)


def _roles(view_name: str) -> list[str]:
    return [f"{_BEFORE}.{view_name}.{layer}" for layer in range(_LAYERS)]
