"""Turning and dragging the MRI over the ultrasound, to give a registration its start. Neither scan is changed."""

from functools import partial

import numpy as np
import slicer

from guidedmorph.geometry import masks
from guidedmorph.geometry.space import Array, translation
from guidedmorph.geometry.volume import Volume
from GuidedMorphSlicerLib import reading, writing
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.review.helpers import Helpers
from GuidedMorphSlicerLib.review.layers import hold
from GuidedMorphSlicerLib.review.state import Before
from GuidedMorphSlicerLib.review.views import LEFT, RIGHT, SIDE_BY_SIDE, Blend, View, borrow, set_layout
from GuidedMorphSlicerLib.view_limits import ViewLimits
from GuidedMorphSlicerLib.vtk_bridge import Node

_WIDTH_MM = 130


class StartEditor:
    """`node` is what `register` takes as `initial`. Without one, a new one lays the glands' centres on each other.

    A scan's centre stands for a gland that is not outlined.
    """

    def __init__(
        self,
        fixed: Node,
        moving: Node,
        fixed_mask: reading.Mask | None,
        moving_mask: reading.Mask | None,
        node: Node | None = None,
    ) -> None:
        scene = self._scene = fixed.GetScene()
        grid, mri_grid = reading.grid(fixed), reading.grid(moving)
        # As a parent, the node would act on the MRI's own coordinates.
        to_local = reading.linear_from_world(moving, "MRI")
        centre_ras, moving_centre, outline = grid.centre_ras, mri_grid.moved(to_local).centre_ras, None
        if fixed_mask:
            centre_ras = masks.centre_ras(reading.outline(fixed_mask, "ultrasound's outline", grid))
        if moving_mask:
            outline = bridge.moved(reading.outline(moving_mask, "MRI's outline", mri_grid), to_local)
            moving_centre = masks.centre_ras(outline)
        self.node = node or _new_start(fixed, moving_centre, centre_ras)

        borrow(scene, self.close)
        self._views = View(scene, LEFT), View(scene, RIGHT)
        self._before, self._helpers = Before.of(scene, self._views), Helpers(scene)
        self.is_open = True
        mri = self._stand_in(moving)
        mri.SetAndObserveTransformNodeID(self.node.GetID())
        if outline:
            self._draw(outline)
        ultrasound = self._stand_in(fixed)
        parent = self._helpers.add(slicer.vtkMRMLTransformNode())
        hold(parent, bridge.frozen(reading.from_world(fixed)))
        ultrasound.SetAndObserveTransformNodeID(parent.GetID())

        set_layout(scene, SIDE_BY_SIDE)
        for view, plane in zip(self._views, ("Axial", "Sagittal"), strict=True):
            view.show(Blend(ultrasound, mri, opacity=0.35))
            view.slice.SetOrientation(plane)
            matrix = view.slice_to_ras
            matrix[:3, 3] = centre_ras
            view.place(matrix, _WIDTH_MM)
        self._limits = ViewLimits(scene)
        if moving_mask:
            self._limits.bar({reading.split(moving_mask)[0]: {view.slice.GetID() for view in self._views}})
        self._handles = self._add_handles()
        self._helpers.observe(scene, scene.StartCloseEvent, self.close)

    def close(self) -> None:
        """Give the views back. The start stays in the scene."""
        if self.is_open:
            self.is_open = False
            self._handles.SetEditorVisibility(False)
            self._limits.lift()
            self._before.restore(self._scene, self._views)
            self._helpers.remove()

    def _draw(self, outline: Volume) -> None:
        drawn = self._helpers.add(writing.segmentation_node(writing.gland(outline, "moving")))
        display = self._helpers.add(slicer.vtkMRMLSegmentationDisplayNode())
        display.SetVisibility2DFill(False)
        display.SetSliceIntersectionThickness(2)
        drawn.SetAndObserveDisplayNodeID(display.GetID())
        drawn.SetAndObserveTransformNodeID(self.node.GetID())

    def _add_handles(self) -> Node:
        """They belong to a twin of the start, which is never saved. Returns their display node."""
        twin, display = slicer.vtkMRMLLinearTransformNode(), self._helpers.add(slicer.vtkMRMLTransformDisplayNode())
        twin.SetAndObserveDisplayNodeID(display.GetID())
        twin.SetCenterOfTransformation(self.node.GetCenterOfTransformation())
        self._helpers.add(twin).SetAndObserveTransformNodeID(self.node.GetTransformNodeID())
        _copy_matrix(self.node, twin)
        for source, target in ((self.node, twin), (twin, self.node)):
            self._helpers.observe(source, source.TransformModifiedEvent, partial(_copy_matrix, source, target))
        display.SetVisibility(True)
        display.SetEditorTranslationSliceAnywhereEnabled(False)
        display.SetEditorVisibility(True)
        return display

    def _stand_in(self, scan: Node) -> Node:
        image = bridge.grey(scan.GetImageData())
        display = slicer.vtkMRMLScalarVolumeDisplayNode()
        display.AutoWindowLevelOff()
        display.SetWindowLevelMinMax(*np.nanpercentile(bridge.voxels_of(image)[::2, ::4, ::4], [0.5, 99.5]))
        self._helpers.add(display).SetDefaultColorMap()
        node = self._helpers.add(slicer.vtkMRMLScalarVolumeNode(), scan.GetName())
        node.SetIJKToRASMatrix(bridge.vtk_matrix(bridge.matrix_from(scan.GetIJKToRASMatrix)))
        node.SetAndObserveImageData(image)
        node.SetAndObserveDisplayNodeID(display.GetID())
        return node


def _copy_matrix(source: Node, target: Node) -> None:
    wanted, held = (bridge.matrix_from(node.GetMatrixTransformToParent) for node in (source, target))
    if not np.array_equal(wanted, held):
        target.SetMatrixTransformToParent(bridge.vtk_matrix(wanted))


def _new_start(fixed: Node, moving_centre: Array, fixed_centre_ras: Array) -> Node:
    node = slicer.vtkMRMLLinearTransformNode()
    node.SetMatrixTransformToParent(bridge.vtk_matrix(translation(fixed_centre_ras - moving_centre)))
    node.SetCenterOfTransformation(moving_centre.tolist())  # in the node's own coordinates
    return writing.add_beside(fixed, node, _("MRI start"))
