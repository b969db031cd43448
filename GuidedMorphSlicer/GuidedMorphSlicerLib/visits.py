"""An examination's phases, from a sequence, a MultiVolume or a list of volumes. Nothing here changes a node."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.volume import Volume
from GuidedMorphSlicerLib import reading
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.resampling import Resampling
from GuidedMorphSlicerLib.vtk_bridge import Node

SEQUENCE = "vtkMRMLSequenceNode"

# Slicer's DICOM importer puts these on a MultiVolume and on a sequence alike. The sequence's own index counts frames.
_LABELS, _TAG, _UNIT = (
    f"MultiVolume.{name}" for name in ("FrameLabels", "FrameIdentifyingDICOMTagName", "FrameIdentifyingDICOMTagUnits")
)
_SECONDS = {"s": 1.0, "sec": 1.0, "ms": 0.001, "msec": 0.001, "min": 60.0}
_NOT_CLOCKS = ("EchoTime", "RepetitionTime", "InversionTime")
_SAME_TIME_S = 0.002  # a sequence takes index values within 0.001 for one item


@dataclass(frozen=True, eq=False)
class Visit:
    """As `guidedmorph.Visit`, with nodes. Bare phases may stand for a Visit that has nothing else."""

    phases: Node | Sequence[Node]
    others: Sequence[Node] = ()
    times_s: Sequence[float] | None = None
    lesions: reading.Mask | None = None
    mask: reading.Mask | None = None
    exclusion: reading.Mask | None = None

    @classmethod
    def of(cls, source: Visit | Node | Sequence[Node]) -> Visit:
        return source if isinstance(source, Visit) else cls(source)

    @property
    def nodes(self) -> list[Node]:
        """What holds the phases. A sequence's proxy that is given alone stands for the sequence."""
        nodes = reading.listed(self.phases)
        return [sequence_of(nodes[0]) or nodes[0]] if len(nodes) == 1 else nodes

    def read(self, role: str, later: Resampling) -> dict[str, Any]:
        """The arguments of `guidedmorph.Visit`."""
        nodes = self.nodes
        if not nodes:
            raise InputError(f"For the {role}, choose a sequence, a MultiVolume or a list of volumes.")
        if len(nodes) > 1 and any(map(is_series, nodes)):
            raise InputError(f"The {role} mixes a whole series with other scans; give the series alone.")
        phases = [volume for node in nodes for volume in _frames(node, role, later)]
        times_s = times_of(nodes[0]) if self.times_s is None else list(self.times_s)
        drawn = {"lesions": self.lesions, "mask": self.mask, "exclusion": self.exclusion}
        return {
            "phases": phases,
            "times_s": times_s,
            "others": [
                reading.volume(node, f"other series of the {role}", later) for node in reading.listed(self.others)
            ],
            **{
                name: reading.mask(source, f"{name} of the {role}", phases[0].grid, later)
                for name, source in drawn.items()
                if source is not None
            },
        }


def sequence_of(node: Node | None) -> Node | None:
    """The sequence that a node is, or is the proxy of."""
    if reading.is_a(node, SEQUENCE):
        return node
    return next(filter(None, (browser.GetSequenceNode(node) for browser in _browsers(node))), None)


def proxy_of(sequence: Node) -> Node | None:
    return next(filter(None, (browser.GetProxyNode(sequence) for browser in _browsers(sequence))), None)


def shown_as(node: Node | None) -> Node | None:
    """The node that the views and the Data module show for it."""
    return proxy_of(node) if reading.is_a(node, SEQUENCE) else node


def is_series(node: Node | None) -> bool:
    return sequence_of(node) is not None or _is_multi_volume(node)


def count_of(node: Node) -> int:
    if sequence := sequence_of(node):
        return int(sequence.GetNumberOfDataNodes())
    return int(node.GetImageData().GetNumberOfScalarComponents()) if _is_multi_volume(node) else 1


def times_of(node: Node) -> list[float] | None:
    """In seconds. None unless the node has a different time for each frame."""
    if not is_series(node):
        return None
    node = sequence_of(node) or node
    found = [((node.GetAttribute(_LABELS) or "").split(","), node.GetAttribute(_UNIT))]
    if node.GetAttribute(_TAG) in _NOT_CLOCKS:
        return None
    if reading.is_a(node, SEQUENCE):
        found.append((list(map(node.GetNthIndexValue, range(count_of(node)))), node.GetIndexUnit()))
    for labels, unit in found:
        try:
            values = np.array(labels, float)
            times_s = values * _SECONDS[(unit or "").strip().casefold()]
        except (KeyError, ValueError):
            continue
        counts_frames = (np.diff(values) == 1).all()  # a new sequence calls its index seconds, whatever it holds
        is_distinct = np.isfinite(times_s).all() and (np.diff(np.sort(times_s)) > _SAME_TIME_S).all()
        if len(values) == count_of(node) and is_distinct and not counts_frames:
            return list(map(float, times_s))
    return None


def phase_name(phase: int, times_s: Sequence[float] | None) -> str:
    if times_s:
        return _("phase {phase} ({seconds:.0f} s)").format(phase=phase, seconds=times_s[phase] - min(times_s))
    return _("phase {phase}").format(phase=phase)


def _browsers(node: Node | None) -> list[Node]:
    scene = node.GetScene() if node is not None and reading.is_a(node, "vtkMRMLNode") else None
    return [other for other in scene.GetNodes() if other.IsA("vtkMRMLSequenceBrowserNode")] if scene else []


def _is_multi_volume(node: Any) -> bool:
    """By its attributes too, which a MultiVolume keeps when it is read or cloned as a vector volume."""
    if not reading.is_a(node, reading.VOLUME) or bridge.is_empty(node.GetImageData()):
        return False
    is_marked = node.IsA("vtkMRMLMultiVolumeNode") or node.GetAttribute(_LABELS)
    return bool(is_marked and node.GetImageData().GetNumberOfScalarComponents() > 1)


def _frames(node: Node, role: str, later: Resampling) -> list[Volume]:
    if _is_multi_volume(node):
        return [reading.volume(node, role, later, component=frame) for frame in range(count_of(node))]
    if not reading.is_a(node, SEQUENCE):
        return [reading.volume(node, role, later)]
    frames = list(map(node.GetNthDataNode, range(count_of(node))))
    if not frames or not all(reading.is_a(frame, reading.VOLUME) for frame in frames):
        raise InputError(f"The sequence given as the {role} holds no volumes; choose the sequence of the scans.")
    proxy = proxy_of(node)
    if proxy and sequence_of(proxy.GetParentTransformNode()):
        raise InputError(f"The {role} is under a transform that changes with each phase; take it out first.")
    return [reading.volume(frame, role, later, placed_as=proxy) for frame in frames]
