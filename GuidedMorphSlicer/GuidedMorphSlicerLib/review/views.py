"""The two slice views that a review borrows, and gives back as it found them.

They are those of Slicer's own side-by-side layout, so a saved scene needs no layout of ours.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakMethod

import numpy as np
import slicer

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array, translation
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.vtk_bridge import Node, Scene

LEFT, RIGHT = "Red", "Yellow"
SIDE_BY_SIDE = slicer.vtkMRMLLayoutNode.SlicerLayoutSideBySideView
_OWN_GROUP = 7146  # Slicer jumps the views of a group to one position, and the same tissue has two
_BORROWERS: dict[int, WeakMethod[Callable[[], None]]] = {}
_BORROWED = (
    "BackgroundVolumeID",
    "ForegroundVolumeID",
    "LabelVolumeID",
    "ForegroundOpacity",
    "LabelOpacity",
    "Compositing",
    "ClipToBackgroundVolume",
    "LinkedControl",
)


@dataclass(frozen=True)
class Blend:
    background: Node
    foreground: Node | None = None
    label: Node | None = None
    opacity: float = 1.0
    added: bool = False

    def settings(self) -> list[Any]:
        """In the order of `_BORROWED`."""
        kinds = slicer.vtkMRMLSliceCompositeNode
        ids = [node.GetID() if node else None for node in (self.background, self.foreground, self.label)]
        return [*ids, self.opacity, 1.0, kinds.Add if self.added else kinds.Alpha, True, False]


class View:
    def __init__(self, scene: Scene, name: str) -> None:
        self.name = name
        self.slice = _singleton(scene, "vtkMRMLSliceNode", name)
        self.composite = _singleton(scene, "vtkMRMLSliceCompositeNode", name)
        self._blend: Blend | None = None

    @property
    def slice_to_ras(self) -> Array:
        return np.asarray(slicer.util.arrayFromVTKMatrix(self.slice.GetSliceToRAS()))

    @property
    def is_ours(self) -> bool:
        """False once the user or another module has chosen other volumes for it."""
        return self._blend is not None and self.settings()[:2] == self._blend.settings()[:2]

    def show(self, blend: Blend) -> None:
        self._blend = blend
        self._apply(blend.settings())
        self.slice.SetViewGroup(_OWN_GROUP + (self.name == RIGHT))

    def give_back(self, settings: list[Any], group: int, placement: dict[str, Any]) -> None:
        """A layer that the user has chosen in the meantime stays."""
        scene, now = self.composite.GetScene(), self.settings()
        ours = self._blend.settings() if self._blend else now
        ids = [old if new == our else new for old, new, our in zip(settings[:3], now, ours, strict=False)]
        self._apply([*(found if found and scene.GetNodeByID(found) else None for found in ids), *settings[3:]])
        self.slice.SetViewGroup(group)
        self.place(**placement)

    def settings(self) -> list[Any]:
        return [getattr(self.composite, f"Get{name}")() for name in _BORROWED]

    def _apply(self, settings: list[Any]) -> None:
        modifying = self.composite.StartModify()
        for name, value in zip(_BORROWED, settings, strict=True):
            getattr(self.composite, f"Set{name}")(value)
        self.composite.EndModify(modifying)

    def placement(self, shift_ras: Array | None = None) -> dict[str, Any]:
        matrix = self.slice_to_ras if shift_ras is None else translation(shift_ras) @ self.slice_to_ras
        width_mm, origin = self.slice.GetFieldOfView()[0], list(self.slice.GetXYZOrigin())
        return {"slice_to_ras": matrix.tolist(), "width_mm": width_mm, "origin": origin}

    def place(self, slice_to_ras: Any, width_mm: float, origin: Any = (0, 0, 0)) -> None:
        columns, rows, _ = self.slice.GetDimensions()
        modifying = self.slice.StartModify()
        self.slice.GetSliceToRAS().DeepCopy(bridge.vtk_matrix(slice_to_ras))
        self.slice.SetFieldOfView(width_mm, width_mm * rows / columns, self.slice.GetFieldOfView()[2])
        self.slice.SetXYZOrigin(*origin)
        self.slice.UpdateMatrices()
        self.slice.EndModify(modifying)

    def fit(self, volume: Node, grid: Grid) -> None:
        """Show the whole of the scan's middle slice, in the plane in which it was acquired."""
        across = grid.spacing_mm * (1, 1, 1.05)  # in voxels that are about cubes, the slices lie along k
        normal = np.abs(grid.ijk_to_ras[:3, across.argmax()])
        self.slice.SetOrientation(("Sagittal", "Coronal", "Axial")[normal.argmax()])
        self.slice.RotateToVolumePlane(volume)
        matrix = self.slice_to_ras
        matrix[:3, 3] = grid.to_ras(grid.size // 2)
        width_mm, height_mm, _ = np.ptp(grid.corners_ras @ matrix[:3, :3], axis=0)
        columns, rows, _ = self.slice.GetDimensions()
        self.place(matrix, max(width_mm, height_mm * columns / rows))

    def reach(self, point_ras: Array) -> None:
        """Scroll to a point, and pan only if it would be out of sight."""
        self.slice.JumpSliceByOffsetting(*point_ras)
        xy = (np.linalg.inv(slicer.util.arrayFromVTKMatrix(self.slice.GetXYToRAS())) @ [*point_ras, 1])[:2]
        if not ((xy >= 0) & (xy < self.slice.GetDimensions()[:2])).all():
            matrix = self.slice_to_ras
            matrix[:3, 3] = point_ras
            self.place(matrix, self.slice.GetFieldOfView()[0])


def borrow(scene: Scene, give_back: Callable[[], None]) -> None:
    """Make whoever had the scene's views give them back. `give_back` is a method that may be called at any time."""
    earlier = _BORROWERS.get(id(scene))
    if method := earlier and earlier():
        method()
    _BORROWERS[id(scene)] = WeakMethod(give_back)


def layout_node(scene: Scene) -> Node:
    return scene.GetFirstNodeByClass("vtkMRMLLayoutNode") or scene.AddNewNodeByClass("vtkMRMLLayoutNode")


def set_layout(scene: Scene, arrangement: int) -> None:
    layout = layout_node(scene)
    if layout.IsLayoutDescription(arrangement):  # a scene with no layout logic, so with no windows, has none
        layout.RemoveAllMaximizedViewNodes()
        layout.SetViewArrangement(arrangement)


def _singleton(scene: Scene, kind: str, name: str) -> Node:
    """The application always has both views' nodes; a scene on slicer-core may have none."""
    if node := scene.GetSingletonNode(name, kind):
        return node
    node = getattr(slicer, kind)()
    if default := scene.GetDefaultNodeByClass(kind):
        node.Reset(default)  # has the orientation presets
    node.SetLayoutName(name)
    node.SetName(name)
    return scene.AddNode(node)
