"""Noticing that an outline or a target has been edited, also after the scene has been saved and reopened."""

import zlib
from typing import Any

import numpy as np
import vtk

from guidedmorph.geometry import masks
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array, apply_matrix, translation
from guidedmorph.geometry.volume import Volume
from GuidedMorphSlicerLib import reading
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.vtk_bridge import Node, VtkImage

_SAME_MM = 0.001
_centres: dict[tuple[int, int | None], tuple[int, Array]] = {}  # by modification time, which VTK never gives out twice


def fingerprint(given: Any, scan: Node | None) -> list[float]:
    """For each piece a count or checksum, and positions on the scan; with no scan or a warp between, its own."""
    found: list[float] = []
    for source in reading.sources(given):
        node, segment_id = reading.split(source)
        to_scan = np.eye(4)
        if scan and node.GetParentTransformNode() is not scan.GetParentTransformNode():
            matrix = bridge.matrix_if_linear(bridge.chain(reading.to_world(node), reading.from_world(scan)))
            to_scan = to_scan if matrix is None else matrix
        for count, local in _pieces(node, segment_id):
            found += [count, *apply_matrix(to_scan, local).ravel().tolist()]
    return found


def differ(then: list[float], now: list[float]) -> bool:
    return len(then) != len(now) or not np.allclose(then, now, rtol=0, atol=_SAME_MM)


def events_of(node: Node) -> set[tuple[Node, int]]:
    """Those that an edit of this node sends."""
    events = [vtk.vtkCommand.ModifiedEvent, node.TransformModifiedEvent]
    if node.IsA(reading.SEGMENTATION):
        kinds = node.GetSegmentation()
        events += [kinds.SourceRepresentationModified, kinds.SegmentAdded, kinds.SegmentRemoved, kinds.SegmentModified]
    elif node.IsA(reading.MARKUPS):
        events += [node.PointModifiedEvent, node.PointRemovedEvent, node.PointPositionDefinedEvent]
    else:
        events.append(node.MeshModifiedEvent if node.IsA(reading.MODEL) else node.ImageDataModifiedEvent)
    return {(node, event) for event in events}


def _pieces(node: Node, segment_id: str | None) -> list[tuple[int, Array]]:
    if node.IsA(reading.MARKUPS):
        return [
            (zlib.crc32(node.GetNthControlPointLabel(n).encode()), np.array([node.GetNthControlPointPosition(n)]))
            for n in reading.placed(node)
        ]
    if node.IsA(reading.MODEL):
        return [_of_surface(node.GetPolyData())]
    if node.IsA(reading.VOLUME):
        return [_of_voxels(node.GetImageData(), None, node.GetIJKToRASMatrix)]
    whole, found = node.GetSegmentation(), []
    for each in whole.GetSegmentIDs():
        segment = whole.GetSegment(each)
        if segment_id in (None, each) and (data := segment.GetRepresentation(whole.GetSourceRepresentationName())):
            is_surface = data.IsA("vtkPolyData")
            found.append(
                _of_surface(data)
                if is_surface
                else _of_voxels(data, segment.GetLabelValue(), data.GetImageToWorldMatrix)
            )
    return found


def _of_surface(surface: Any) -> tuple[int, Array]:
    """Of its cells' corners, since a file format may merge or repeat the points that they share."""
    if not (surface and surface.GetNumberOfPolys()):
        return 0, np.empty((0, 3))
    ras = bridge.corners_of(surface)
    return len(ras), np.array([ras.mean(0), ras.min(0), ras.max(0)])


def _of_voxels(image: VtkImage, value: int | None, get_matrix: Any) -> tuple[int, Array]:
    """Their number and their centre, since saving can change an image's extent and the order of its slices."""
    if bridge.is_empty(image):
        return 0, np.empty((0, 3))
    if (key := (image.GetMTime(), value)) not in _centres:
        if len(_centres) > 100:
            _centres.clear()
        values = bridge.voxels_of(image)
        inside = values != 0 if value is None else values == value
        _centres[key] = 0, np.empty((0, 3))
        if in_indices := masks.cropped(Volume(inside, Grid(inside.shape, translation(image.GetExtent()[::2])))):
            _centres[key] = int(np.count_nonzero(in_indices.values)), masks.centre_ras(in_indices)[None]
    count, centre_ijk = _centres[key]
    return count, apply_matrix(bridge.matrix_from(get_matrix), centre_ijk)
