"""Nodes as the engine's types, placed where Slicer displays them. Nothing here changes a node.

Voxels may be views of a node's own memory: send them to the worker before the scene can change. `role` names the
input in messages, since a node's name can identify a patient. Resampling is left to `later`, if that is given.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import slicer
import vtk

from guidedmorph.errors import InputError
from guidedmorph.geometry import masks
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.io.segmentations import TERMINOLOGY_TAG
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.resampling import Resampling
from GuidedMorphSlicerLib.vtk_bridge import Node, VtkImage, VtkTransform

VOLUME = "vtkMRMLScalarVolumeNode"  # label maps too
LABEL_MAP = "vtkMRMLLabelMapVolumeNode"
SEGMENTATION = "vtkMRMLSegmentationNode"
MARKUPS = "vtkMRMLMarkupsNode"
MODEL = "vtkMRMLModelNode"
TRANSFORM = "vtkMRMLTransformNode"
FRAME_LABELS = "MultiVolume.FrameLabels"
BINARY_LABELMAP = "Binary labelmap"
REFERENCE_GEOMETRY = "Reference image geometry"

type Mask = Node | tuple[Node, str]

_MODEL_VOXEL_MM, _MOST_MODEL_VOXELS = 0.5, 200  # the latter along one axis
_KIND_NAMES = {VOLUME: "volume", SEGMENTATION: "segmentation", MARKUPS: "markups", TRANSFORM: "transform"}


def is_a(node: Any, kind: str) -> bool:
    return isinstance(node, slicer.vtkMRMLNode) and bool(node.IsA(kind))


def listed(nodes: Any) -> list[Node]:
    return [] if nodes is None else list(nodes) if isinstance(nodes, list | tuple) else [nodes]


def sources(given: Any) -> list[Mask]:
    """One node, one (segmentation, segment ID), or a list of either, as a list."""
    is_segment = isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], str)
    return [given] if is_segment else listed(given)


def split(source: Mask) -> tuple[Node, str | None]:
    return source if isinstance(source, tuple) else (source, None)


def require(node: Any, role: str, *kinds: str) -> None:
    if not any(is_a(node, kind) for kind in kinds):
        raise InputError(f"For the {role}, choose a {' or '.join(_KIND_NAMES[kind] for kind in kinds)} node.")


def to_world(node: Node) -> VtkTransform:
    """All of a node's parent transforms, as they are now."""
    transform = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(node.GetParentTransformNode(), None, transform)
    return transform


def from_world(node: Node) -> VtkTransform:
    transform = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(None, node.GetParentTransformNode(), transform)
    return transform


def linear_from_world(node: Node, role: str) -> Array:
    if (matrix := bridge.matrix_if_linear(from_world(node))) is None:
        raise InputError(f"The {role} is under a non-linear transform; take it out of that transform first.")
    return matrix


def grid(node: Node) -> Grid:
    """Of a volume, as displayed; under a non-linear parent, in its own coordinates."""
    if bridge.is_empty(node.GetImageData()):
        raise InputError("That scan holds no voxels; choose a volume that has been loaded.")
    local, matrix = bridge.local_grid(node), bridge.matrix_if_linear(to_world(node))
    return local if matrix is None else local.moved(matrix)


def is_under(node: Node, transform_node: Node) -> bool:
    parent = node.GetParentTransformNode()
    return parent is not None and (parent is transform_node or is_under(parent, transform_node))


def volume(
    node: Node,
    role: str,
    later: Resampling | None = None,
    *,
    is_labels: bool = False,
    component: int | None = None,
    placed_as: Node | None = None,
    may_be_colour: bool = False,
) -> Volume:
    """`placed_as` is the node whose parent transforms count, if that is another."""
    require(node, role, VOLUME)
    image = node.GetImageData()
    if bridge.is_empty(image):
        raise InputError(f"The {role} holds no voxels; choose a volume that has been loaded.")
    if may_be_colour and image.GetNumberOfScalarComponents() in (3, 4) and not node.GetAttribute(FRAME_LABELS):
        image = bridge.grey(image)
    if component is None and image.GetNumberOfScalarComponents() != 1:
        raise InputError(f"The {role} is a colour or vector image; convert it with Vector to Scalar Volume first.")
    values = bridge.voxels_of(image) if component is None else bridge.voxels_of(image)[..., component]
    local = Volume(values, bridge.local_grid(node))
    return _in_world(local, placed_as or node, role, is_labels or is_a(node, LABEL_MAP), later)


def labels(node: Node, role: str, scan: Grid, later: Resampling | None = None) -> Segmentation | Volume:
    """`scan` gives voxels to a segmentation that has only surfaces."""
    require(node, role, SEGMENTATION, VOLUME)
    if is_a(node, VOLUME):
        return volume(node, role, later, is_labels=True)
    segmentation = _with_labelmaps(node, role, scan)
    segments = []
    for segment_id in segmentation.GetSegmentIDs():
        segment = segmentation.GetSegment(segment_id)
        layer = segmentation.GetLayerIndex(segment_id, BINARY_LABELMAP)
        segment.GetTag(TERMINOLOGY_TAG, terminology := vtk.reference(""))
        described = segment.GetName(), tuple(segment.GetColor()), segment_id, str(terminology) or None
        segments.append(Segment(layer, segment.GetLabelValue(), *described))
    images = [
        segmentation.GetLayerDataObject(layer, BINARY_LABELMAP)
        for layer in range(segmentation.GetNumberOfLayers(BINARY_LABELMAP))
    ]
    layers = tuple(_in_world(layer, node, role, is_labels=True, later=later) for layer in _on_one_grid(images, scan))
    return Segmentation(layers, tuple(segments))


def mask(
    source: Node | tuple[Node, str], role: str, scan: Grid, later: Resampling | None = None
) -> Segmentation | Volume:
    """A whole volume or segmentation, a closed surface model, or one segment: (segmentation node, segment ID)."""
    if not isinstance(source, tuple) and is_a(source, MODEL):
        return _inside(source, role, scan)
    if not isinstance(source, tuple):
        return labels(source, role, scan, later)
    node, segment_id = source
    require(node, role, SEGMENTATION)
    found = labels(node, role, scan)
    assert isinstance(found, Segmentation)
    segment = dict(zip(node.GetSegmentation().GetSegmentIDs(), found.segments, strict=True)).get(segment_id)
    if segment is None:
        raise InputError(f"The segmentation given as the {role} has no such segment; give one of its segment IDs.")
    layer = found.layers[segment.layer]
    alone = Volume((layer.values == segment.value).astype(np.uint8), layer.grid)
    return Segmentation((alone,), (replace(segment, layer=0, value=1),))


def outline(source: Mask, role: str, scan: Grid) -> Volume:
    """All that a mask holds, in the box round it."""
    return cropped(mask(source, role, scan), role)


def cropped(found: Segmentation | Volume, role: str) -> Volume:
    layers = found.layers if isinstance(found, Segmentation) else (found,)
    if isinstance(found, Volume):
        inside = found.values != 0
    else:  # a deleted segment can leave its voxels in a layer
        inside = np.zeros(layers[0].values.shape if layers else (1, 1, 1), bool)
        for segment in found.segments:
            inside |= layers[segment.layer].values == segment.value
    if not (box := masks.box_of(inside)):
        raise InputError(f"The {role} is empty; outline the gland, or propose an outline from clicks.")
    return Volume(inside[box].astype(np.uint8), layers[0].grid.block(box))


def placed(node: Node) -> list[int]:
    """The indices of a markups node's points that have a position."""
    indices = range(node.GetNumberOfControlPoints())
    return [index for index in indices if node.GetNthControlPointPositionStatus(index) == node.PositionDefined]


def points(node: Node, role: str) -> Points:
    """A point that has not been placed is NaN, and so keeps its place in the list."""
    require(node, role, MARKUPS)
    indices = range(node.GetNumberOfControlPoints())
    ras = bridge.mapped(to_world(node), np.array([node.GetNthControlPointPosition(index) for index in indices]))
    ras[[index for index in indices if node.GetNthControlPointPositionStatus(index) != node.PositionDefined]] = np.nan
    return Points(ras, tuple(map(node.GetNthControlPointLabel, indices)))


def placed_points(node: Node, role: str) -> Points:
    """Without those that have no position, such as the one that follows the mouse in place mode."""
    found, rows = points(node, role), placed(node)
    return Points(found.ras[rows], tuple(found.names[row] for row in rows))


def initial_ras(node: Node, moving: Node) -> Array:
    """Fixed point -> moving point in the world, for a transform that aligns the moving node when it is its parent."""
    require(node, "initial transform", TRANSFORM)
    if is_under(moving, node):
        return np.eye(4)  # the moving scan's place in the world already has it
    world_to_node = vtk.vtkGeneralTransform()
    node.GetTransformFromWorld(world_to_node)
    matrix = bridge.matrix_if_linear(bridge.chain(world_to_node, to_world(moving)))
    if matrix is None:
        raise InputError(
            "The initial transform and the moving scan's parent transform must both be linear; "
            "to start from a warp, put the moving scan under it and give no initial transform."
        )
    return matrix


def _in_world(local: Volume, node: Node, role: str, is_labels: bool, later: Resampling | None) -> Volume:
    transform = to_world(node)
    if (matrix := bridge.matrix_if_linear(transform)) is not None:
        if not abs(np.linalg.det(matrix)) > 1e-9:
            raise InputError(f"The parent transform of the {role} flattens it; correct or remove that transform.")
        return Volume(local.values, local.grid.moved(matrix))
    resampling = later or Resampling()
    found = resampling.add(local, transform, is_labels)
    if not later:
        resampling.finish()
    return found


def _inside(model: Node, role: str, scan: Grid) -> Volume:
    from guidedmorph.geometry.surface import enclosed, is_closed  # SciPy would slow the panel's opening

    if not (model.GetPolyData() and model.GetPolyData().GetNumberOfPolys() + model.GetPolyData().GetNumberOfStrips()):
        raise InputError(f"The model given as the {role} has no surface; choose a closed surface.")
    cut, placed = vtk.vtkTriangleFilter(), vtk.vtkTransformPolyDataFilter()
    cut.SetInputData(model.GetPolyData())
    placed.SetInputConnection(cut.GetOutputPort())
    placed.SetTransform(to_world(model))
    placed.Update()
    corners_ras = bridge.corners_of(placed.GetOutput())
    if not (np.isfinite(corners_ras).all() and is_closed(corners_ras.reshape(-1, 3, 3))):
        raise InputError(f"The model given as the {role} is not closed, so it has no inside; close its holes first.")
    voxel_mm = max(_MODEL_VOXEL_MM, np.ptp(corners_ras, axis=0).max() / _MOST_MODEL_VOXELS)
    return enclosed(corners_ras.reshape(-1, 3, 3), scan.covering(corners_ras, voxel_mm, beyond=2))


def _with_labelmaps(node: Node, role: str, scan: Grid) -> Any:
    segmentation = node.GetSegmentation()
    if segmentation.GetSourceRepresentationName() == BINARY_LABELMAP or not segmentation.GetNumberOfSegments():
        return segmentation
    copy = slicer.vtkSegmentation()
    copy.DeepCopy(segmentation)
    matrix = bridge.matrix_if_linear(from_world(node))
    local = scan if matrix is None else scan.moved(matrix)
    extent = [index for count in local.size.tolist() for index in (0, count - 1)]
    geometry = slicer.vtkSegmentationConverter.SerializeImageGeometry(bridge.vtk_matrix(local.ijk_to_ras), extent)
    copy.SetConversionParameter(REFERENCE_GEOMETRY, geometry)
    if not copy.CreateRepresentation(BINARY_LABELMAP, True):
        raise InputError(f"The {role} cannot be turned into voxels; give it a binary labelmap in Segmentations.")
    return copy


def _on_one_grid(images: list[VtkImage], scan: Grid) -> list[Volume]:
    """Slicer crops each layer to its own segments, and lets layers lie on different lattices."""
    drawn = [bridge.grid_of(image) for image in images if not bridge.is_empty(image)] or [scan.parallel(0, (1, 1, 1))]
    finest = min(drawn, key=lambda grid: float(grid.spacing_mm.prod()))
    corners = finest.to_ijk(np.concatenate([grid.corners_ras for grid in drawn])).round(3)
    # A rim of background lets the outermost voxels be warped like any others.
    first, last = np.floor(corners.min(0)) - 1, np.ceil(corners.max(0)) + 1
    grid = finest.parallel(first, last - first + 1)
    return [Volume(_resampled(image, grid), grid) for image in images]


def _resampled(image: VtkImage, grid: Grid) -> Array:
    if bridge.is_empty(image):
        return np.zeros(grid.shape, np.uint8)
    own, drawn = bridge.grid_of(image), bridge.voxels_of(image)
    first = np.round(grid.to_ijk(own.to_ras([0, 0, 0]))).astype(int)
    if own.matches(grid.parallel(first, own.size)):  # as nearly always, and VTK would take a second for a large scan
        return np.pad(drawn, np.transpose([first, grid.size - own.size - first])[::-1])
    reference, found = slicer.vtkOrientedImageData(), slicer.vtkOrientedImageData()
    reference.SetDimensions(*grid.size)
    reference.SetImageToWorldMatrix(bridge.vtk_matrix(grid.ijk_to_ras))
    slicer.vtkOrientedImageDataResample.ResampleOrientedImageToReferenceOrientedImage(image, reference, found)
    return bridge.voxels_of(found)
