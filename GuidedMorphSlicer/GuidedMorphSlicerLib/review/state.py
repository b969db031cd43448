"""What a scene keeps of an open review: one attribute of the result's transform node."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Any

from guidedmorph.errors import InputError
from GuidedMorphSlicerLib.vtk_bridge import Node

MODES = ("side-by-side", "fade", "flicker", "checkerboard", "fusion", "subtraction", "jacobian", "grid")
STAGES = ("unregistered", "affine", "deformable")
FORMAT_VERSION = 1
RECORD = "GuidedMorph.Review"


@dataclass
class State:
    mode: str = "side-by-side"
    stage: str = "deformable"
    fade: float = 0.5
    unwarped: bool = False  # a jump has put the original moving scan into the side-by-side view
    finding_ras: list[float] | None = None  # in the fixed scan
    window: list[float] | None = None  # width and level, in the fixed scan's values
    before: dict[str, Any] | None = None  # the layout and planes to go back to

    @classmethod
    def read(cls, node: Node) -> State:
        record = json.loads(node.GetAttribute(RECORD) or "{}")
        if record.pop("format_version", FORMAT_VERSION) > FORMAT_VERSION:
            raise InputError("This review was saved by a newer GuidedMorph; update the extension to use it.")
        return cls(**record)

    def write(self, node: Node) -> None:
        node.SetAttribute(RECORD, json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}))
