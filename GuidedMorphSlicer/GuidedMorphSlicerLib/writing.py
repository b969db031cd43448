"""Warped copies of nodes, and how new nodes enter the scene."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import slicer
import vtk

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from GuidedMorphSlicerLib import reading
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.resampling import Resampling
from GuidedMorphSlicerLib.view_limits import OWN_VIEWS
from GuidedMorphSlicerLib.vtk_bridge import Node, Scene, VtkTransform

ADDED_EVENT = vtk.vtkCommand.UserEvent + 7146
_adding: list[Scene] = []

_GLAND_NAMES = {"fixed": _("Ultrasound gland"), "moving": _("MRI gland")}
_GLAND_COLOURS = {"fixed": (0.3, 1.0, 0.3), "moving": (0.3, 0.6, 1.0)}


@contextmanager
def all_or_nothing(scene: Scene) -> Iterator[None]:
    """If the block fails, take out every node and folder that it added."""
    hierarchy = scene.GetSubjectHierarchyNode()

    def items() -> list[int]:
        found = vtk.vtkIdList()
        hierarchy.GetItemChildren(hierarchy.GetSceneItemID(), found, True)
        return [found.GetId(index) for index in range(found.GetNumberOfIds())]

    nodes_before, items_before = {node.GetID() for node in scene.GetNodes()}, set(items())
    _adding.append(scene)
    try:
        yield
    except BaseException:
        for node in [node for node in scene.GetNodes() if node.GetID() not in nodes_before]:
            if scene.IsNodePresent(node):  # a display node may have left with its owner
                scene.RemoveNode(node)
        for item in sorted(set(items()) - items_before, reverse=True):  # a folder's contents are newer than it
            hierarchy.RemoveItem(item, False, False)
        raise
    finally:
        _adding.pop()
        scene.InvokeEvent(ADDED_EVENT)


def is_adding() -> bool:
    """An observer with much to do for each new node can wait for `ADDED_EVENT` instead."""
    return bool(_adding)


def add_folder(scene: Scene, name: str) -> int:
    hierarchy = scene.GetSubjectHierarchyNode()
    return int(hierarchy.CreateFolderItem(hierarchy.GetSceneItemID(), hierarchy.GenerateUniqueItemName(name)))


def add_to_folder(scene: Scene, node: Node, name: str, folder: int) -> Node:
    node.SetName(scene.GenerateUniqueName(name))
    scene.AddNode(node)
    hierarchy = scene.GetSubjectHierarchyNode()
    # The application makes an item for each new node, and slicer-core does not.
    hierarchy.SetItemParent(hierarchy.GetItemByDataNode(node) or hierarchy.CreateItem(folder, node), folder)
    return node


def folder_of(node: Node) -> int:
    """The subject hierarchy item that holds it."""
    hierarchy = node.GetScene().GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node)
    return int(hierarchy.GetItemParent(item) if item else hierarchy.GetSceneItemID())


def add_beside(neighbour: Node, node: Node, name: str) -> Node:
    return add_to_folder(neighbour.GetScene(), node, name, folder_of(neighbour))


def fill_points(node: Node, points: Points) -> Node:
    """Those that have no position are left out."""
    node.RemoveAllControlPoints()
    for ras, name in zip(points.ras, points.names, strict=True):
        if np.isfinite(ras).all():
            node.AddControlPoint(ras, name)
    return node


def gland(outline: Volume, side: str) -> Segmentation:
    return Segmentation(
        (Volume(outline.values.astype(np.uint8), outline.grid),), (Segment(0, 1, _("Prostate"), _GLAND_COLOURS[side]),)
    )


def add_gland(scan: Node, outline: Volume | None, side: str) -> Node:
    """A segmentation that Segment Editor can paint anywhere in the scan. Without an outline, its segment is empty."""
    whole = reading.grid(scan)
    outline = outline or Volume(np.zeros((1, 1, 1), np.uint8), whole.parallel(0, (1, 1, 1)))
    corners = outline.grid.to_ijk(whole.corners_ras)
    extent = np.transpose([np.ceil(corners.min(0)), np.floor(corners.max(0))]).astype(int).ravel().tolist()
    node = segmentation_node(gland(outline, side))
    geometry = slicer.vtkSegmentationConverter.SerializeImageGeometry(
        bridge.vtk_matrix(outline.grid.ijk_to_ras), extent
    )
    node.GetSegmentation().SetConversionParameter(reading.REFERENCE_GEOMETRY, geometry)
    return show_outline(add_beside(scan, node, _GLAND_NAMES[side]))


def show_outline(node: Node) -> Node:
    """Give a segmentation in the scene a display that leaves the scan under it visible."""
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetVisibility2DFill(False)
    return node


def show_like(node: Node, source: Node) -> None:
    """Give a node in the scene the window, colours or glyphs of its source."""
    if reading.is_a(source.GetDisplayNode(), "vtkMRMLScalarVolumeDisplayNode"):
        set_window(node, 0, 1)
    node.CreateDefaultDisplayNodes()
    display, model = node.GetDisplayNode(), source.GetDisplayNode()
    if display and model and display.GetClassName() == model.GetClassName():
        own_views = display.GetAttribute(OWN_VIEWS)
        display.CopyContent(model)
        display.SetAttribute(OWN_VIEWS, own_views)  # attributes are copied, and views are not
        if model.GetColorNodeID():
            display.SetAndObserveColorNodeID(model.GetColorNodeID())
        if display.IsA("vtkMRMLScalarVolumeDisplayNode"):
            display.AutoWindowLevelOff()  # two scans compare only in the same window
            display.SetWindowLevel(model.GetWindow(), model.GetLevel())


def set_window(node: Node, low: float, high: float) -> None:
    """Give a new volume its display node. The default one would first make a histogram of every voxel."""
    display = node.GetScene().AddNewNodeByClass("vtkMRMLScalarVolumeDisplayNode")
    display.AutoWindowLevelOff()
    display.SetWindowLevelMinMax(low, high)
    display.SetDefaultColorMap()
    node.SetAndObserveDisplayNodeID(display.GetID())


def volume_node(volume: Volume, source: Node) -> Node:
    """None of the source's attributes is copied, since its DICOM identifiers name other pixels."""
    is_labels = reading.is_a(source, reading.LABEL_MAP)
    node = slicer.vtkMRMLLabelMapVolumeNode() if is_labels else slicer.vtkMRMLScalarVolumeNode()
    node.SetIJKToRASMatrix(bridge.vtk_matrix(volume.grid.ijk_to_ras))
    node.SetAndObserveImageData(bridge.filled(vtk.vtkImageData(), volume.values))
    return node


def segmentation_node(labels: Segmentation, descriptions: dict[str, Any] | None = None) -> Node:
    """`descriptions` are vtkSegments without voxels, by segment ID. By default the labels describe themselves."""
    if descriptions is None:
        descriptions = {f"Segment_{number}": slicer.vtkSegment() for number in range(1, len(labels.segments) + 1)}
        for segment, place in zip(descriptions.values(), labels.segments, strict=True):
            segment.SetName(place.name)
            segment.SetColor(place.colour)
    images = [bridge.oriented_image(layer) for layer in labels.layers]
    node = slicer.vtkMRMLSegmentationNode()
    segmentation = node.GetSegmentation()
    segmentation.SetSourceRepresentationName(reading.BINARY_LABELMAP)
    geometry = slicer.vtkSegmentationConverter.SerializeImageGeometry(images[0])
    segmentation.SetConversionParameter(reading.REFERENCE_GEOMETRY, geometry)
    for (segment_id, segment), place in zip(descriptions.items(), labels.segments, strict=True):
        segment.SetLabelValue(place.value)
        segment.AddRepresentation(reading.BINARY_LABELMAP, images[place.layer])
        segmentation.AddSegment(segment, segment_id)
    return node


def add_point_list(scene: Scene, name: str, colour: tuple[float, ...], folder: int, letter: str) -> Node:
    node = add_to_folder(scene, slicer.vtkMRMLMarkupsFiducialNode(), name, folder)
    node.SetControlPointLabelFormat(f"{letter}%d")  # so that points added with Slicer's own tools pair by name too
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetSelectedColor(colour)
    return node


class LabelCopy:
    """The labels of a segmentation or label map as they are now, and the node that they become once warped."""

    def __init__(self, source: Node, role: str, scan: Grid, later: Resampling) -> None:
        self.source = source
        self.labels = reading.labels(source, role, scan, later)
        self._descriptions: dict[str, Any] = {}  # by segment ID: name, colour and terminology
        if reading.is_a(source, reading.SEGMENTATION):
            for segment_id in source.GetSegmentation().GetSegmentIDs():
                self._descriptions[segment_id] = slicer.vtkSegment()
                self._descriptions[segment_id].DeepCopyMetadata(source.GetSegmentation().GetSegment(segment_id))

    def node(self, warped: Segmentation) -> Node:
        if isinstance(self.labels, Volume):
            return volume_node(warped.layers[0], self.source)
        return segmentation_node(Segmentation(warped.layers, self.labels.segments), self._descriptions)


class MarkupsCopy:
    """A markups node of any kind as it is now, and the node that it becomes once warped."""

    def __init__(self, source: Node) -> None:
        self.source = source
        self._to_world = bridge.frozen(reading.to_world(source))
        self._copy = type(source)()
        self._copy.CopyContent(source)

    def node(self, world_to_world: VtkTransform) -> Node:
        transform = bridge.chain(self._to_world, world_to_world)
        self._copy.ApplyTransform(transform)
        return self._copy
