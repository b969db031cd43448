"""The volumes that the views show. The scans appear through stand-ins that share their voxels, never themselves."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import slicer
import vtk

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array, translation
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.review import planes
from GuidedMorphSlicerLib.review.helpers import Helpers
from GuidedMorphSlicerLib.review.scans import Scan, Scans
from GuidedMorphSlicerLib.review.views import Blend
from GuidedMorphSlicerLib.vtk_bridge import Node, VtkTransform

type Colours = Sequence[tuple[float, float, float]]

_GREY: Colours = [(0, 0, 0), (1, 1, 1)]
_DIM: Colours = [(0, 0, 0), (0.6, 0.6, 0.6)]  # colour added to white would not show
_GREEN: Colours = [(0, 0, 0), (0, 1, 0)]
_MAGENTA: Colours = [(0, 0, 0), (1, 0, 1)]
_DARKER_BRIGHTER: Colours = [(0.55, 0.9, 1), (0.05, 0.4, 0.85), (0, 0, 0), (0.85, 0.35, 0), (1, 0.9, 0.35)]
_SMALLER_LARGER: Colours = [(0, 0.6, 0.9), (0, 0.15, 0.65), (0, 0, 0), (0.6, 0, 0), (0.95, 0.1, 0.5)]
_SURE_DOUBTFUL: Colours = [(0, 0, 0), (0.25, 0, 0.45), (0.7, 0.1, 0.6)]
_VOLUME_CHANGE_PERCENT = 60
_GRID_MM = 15.0
_OF_SCANS = ("checkerboard", "fusion", "subtraction")  # in the other modes we draw only hatching and smooth maps
_SCAN_PIXELS, _MAP_PIXELS = 512, 256  # at most, along each side of a plane


class Layers:
    def __init__(self, helpers: Helpers, scans: Scans, left_view: Node, on_window: Callable[[], None]) -> None:
        self._helpers, self._scans, self._on_window = helpers, scans, on_window
        self._grey, self._dim, self._green, self._magenta = map(self._ramp, (_GREY, _DIM, _GREEN, _MAGENTA))
        self.fixed, self.original, self.staged = map(self._stand_in, (scans.fixed, scans.moving, scans.moving))
        self.matched = self._one_slice(self._grey)  # the moving scan on the fixed one's intensity scale
        self.difference = self._one_slice(self._ramp(_DARKER_BRIGHTER), _("Current - prior"))
        self.volume_change = self._one_slice(self._ramp(_SMALLER_LARGER), _("Volume, %"))
        self.volume_change.GetDisplayNode().SetWindowLevel(2 * _VOLUME_CHANGE_PERCENT, 0)
        self.doubt = self._one_slice(self._ramp(_SURE_DOUBTFUL), _("Doubt"))
        self.doubt.GetDisplayNode().SetWindowLevelMinMax(0, 1)
        self.doubt.GetNthDisplayNode(1).SetLabelFormat("%.1f")
        self.outline = self._outline(scans.unmatched, left_view) if scans.unmatched else None
        self.marks = self._marks()
        self.grid = self._grid(left_view)
        self._scales = {
            self.fixed: (1.0, 0.0),
            self.matched: (1.0, 0.0),
            self.original: (scans.gain, scans.offset),
            self.staged: (scans.gain, scans.offset),
        }
        self.window = [1.0, 0.0]
        self._setting_windows = False
        for node in self._scales:
            helpers.observe(node.GetDisplayNode(), vtk.vtkCommand.ModifiedEvent, partial(self._share_window, node))

    def set_window(self, width: float, level: float) -> None:
        """In the fixed scan's values. The same tissue gets the same grey in both scans."""
        self.window, self._setting_windows = [width, level], True
        for node, (gain, offset) in self._scales.items():
            node.GetDisplayNode().SetWindowLevel(width / gain, (level - offset) / gain)
        self.difference.GetDisplayNode().SetWindowLevel(1.5 * width, 0)
        self.difference.GetNthDisplayNode(1).SetLabelFormat("%+.0f" if width > 50 else "%+.2g")
        self._setting_windows = False

    def set_stage(self, fixed_to_moving: VtkTransform) -> None:
        hold(self.staged.GetParentTransformNode(), bridge.chain(fixed_to_moving, self._scans.moving.world_to_local))
        # Without the overall shift, which could carry the whole grid out of the view.
        centre_ras = self._scans.fixed.grid.centre_ras
        back = translation(centre_ras - fixed_to_moving.TransformDoublePoint(centre_ras))
        hold(self.grid, bridge.chain(fixed_to_moving, bridge.linear_transform(back)))

    def set_mode(self, mode: str) -> None:
        fixed = {"fusion": self._green, "jacobian": self._dim, "doubt": self._dim}.get(mode, self._grey)
        matched = self._magenta if mode == "fusion" else self._grey
        self.fixed.GetDisplayNode().SetAndObserveColorNodeID(fixed.GetID())
        self.matched.GetDisplayNode().SetAndObserveColorNodeID(matched.GetID())

    def blend(self, mode: str, fade: float) -> Blend:
        """What the left view shows in a mode."""
        over = partial(Blend, self.fixed, label=self.marks)
        blends = {
            "fade": over(self.staged, opacity=fade),
            "flicker": over(self.staged, opacity=0.0),
            "checkerboard": over(self.matched),
            "fusion": over(self.matched, added=True),
            "subtraction": over(self.difference),
            "jacobian": over(self.volume_change, added=True),
            "doubt": over(self.doubt if self._scans.doubt else None, added=True),
        }
        return blends.get(mode, Blend(self.fixed))

    def annotate(self, mode: str | None, outline: bool) -> None:
        """Call it once the views have their volumes: a legend looks at them only when it changes itself."""
        self.grid.GetDisplayNode().SetVisibility(mode == "grid")
        self.difference.GetNthDisplayNode(1).SetVisibility(mode == "subtraction")
        self.volume_change.GetNthDisplayNode(1).SetVisibility(mode == "jacobian")
        self.doubt.GetNthDisplayNode(1).SetVisibility(mode == "doubt" and self._scans.doubt is not None)
        if self.outline:
            self.outline.GetDisplayNode().SetVisibility(outline and mode is not None)

    def draw(self, mode: str, fixed_to_moving: VtkTransform, slice_to_ras: Array) -> None:
        """Compute what the mode needs in this plane. NaN is transparent, and leaves the fixed scan in view."""
        scans, most_pixels = self._scans, _SCAN_PIXELS if mode in _OF_SCANS else _MAP_PIXELS
        plane = planes.plane_across(scans.fixed.grid, slice_to_ras, most_pixels)
        fixed = scans.fixed.sampled(plane)
        moving = scans.gain * scans.moving.sampled(plane, fixed_to_moving) + scans.offset
        moving[np.isnan(fixed)] = np.nan
        alone = np.isfinite(fixed) & np.isnan(moving)
        marks = np.where(alone & planes.hatching(plane), planes.HATCHED, 0).astype(np.uint8)
        if mode == "checkerboard":
            _fill(self.matched, plane, np.where(planes.odd_tiles(plane), moving, np.nan))
        elif mode == "fusion":
            _fill(self.matched, plane, np.where(alone, fixed, moving))  # fused with itself, a scan has no colour
        elif mode == "subtraction":
            _fill(self.difference, plane, fixed - moving)
        elif mode == "jacobian":
            found = np.where(np.isnan(moving), np.nan, planes.determinants(fixed_to_moving, plane))
            marks[found <= 0] = planes.FOLDED
            _fill(self.volume_change, plane, 100 / np.where(found > 0, found, 1) - 100)
        elif mode == "doubt" and scans.doubt:
            _fill(self.doubt, plane, np.where(np.isnan(fixed), np.nan, scans.doubt.sampled(plane)))
        _fill(self.marks, plane, marks)

    def _share_window(self, node: Node) -> None:
        if self._setting_windows or not (display := node.GetDisplayNode()):
            return
        gain, offset = self._scales[node]
        window = [display.GetWindow() * gain, display.GetLevel() * gain + offset]
        if not np.allclose(window, self.window, rtol=1e-9, atol=0):
            self.set_window(*window)
            self._on_window()

    def _table(self, colours_rgba: Array) -> Node:
        table = slicer.vtkMRMLColorTableNode()
        table.SetTypeToUser()
        table.SetNumberOfColors(len(colours_rgba))
        table.GetLookupTable().SetTableRange(0, len(colours_rgba) - 1)
        for index, colour in enumerate(colours_rgba.tolist()):
            table.SetColor(index, str(index), *colour)
        return self._helpers.add(table)

    def _ramp(self, colours: Colours) -> Node:
        channels = [np.interp(np.arange(256), np.linspace(0, 255, len(colours)), line) for line in np.array(colours).T]
        return self._table(np.stack([*channels, np.ones(256)], axis=1))

    def _volume(self, colours: Node) -> Node:
        display = slicer.vtkMRMLScalarVolumeDisplayNode()
        display.AutoWindowLevelOff()
        self._helpers.add(display).SetAndObserveColorNodeID(colours.GetID())
        node = self._helpers.add(slicer.vtkMRMLScalarVolumeNode())
        node.SetAndObserveDisplayNodeID(display.GetID())
        return node

    def _stand_in(self, scan: Scan) -> Node:
        parent = self._helpers.add(slicer.vtkMRMLTransformNode())
        hold(parent, scan.world_to_local)
        node = self._volume(self._grey)
        node.SetIJKToRASMatrix(bridge.vtk_matrix(scan.ijk_to_local))
        node.SetAndObserveImageData(scan.image)
        node.SetAndObserveTransformNodeID(parent.GetID())
        return node

    def _one_slice(self, colours: Node, legend_title: str = "") -> Node:
        node = self._volume(colours)
        display = node.GetDisplayNode()
        display.SetThreshold(-1e30, 1e30)  # only NaN fails this
        display.ApplyThresholdOn()
        if legend_title:
            legend = slicer.vtkMRMLColorLegendDisplayNode()
            legend.SetVisibility(False)
            self._helpers.add(legend)
            legend.SetTitleText(legend_title)
            legend.SetLabelFormat("%+.0f")
            legend.SetSize(0.1, 0.45)
            legend.SetPosition(0.98, 0.1)
            legend.SetAndObservePrimaryDisplayNode(display)
            node.AddAndObserveDisplayNodeID(legend.GetID())
        return node

    def _marks(self) -> Node:
        colours = self._table(np.array([(0, 0, 0, 0), (0.6, 0.6, 0.6, 0.5), (1, 1, 0, 1)], float))
        display = self._helpers.add(slicer.vtkMRMLLabelMapVolumeDisplayNode())
        display.SetAndObserveColorNodeID(colours.GetID())
        node = self._helpers.add(slicer.vtkMRMLLabelMapVolumeNode(), _("Hatched: not in the prior scan"))
        node.SetAndObserveDisplayNodeID(display.GetID())
        return node

    def _outline(self, segmentation: Node, view: Node) -> Node:
        display = self._helpers.add(slicer.vtkMRMLSegmentationDisplayNode())
        display.SetVisibility2DFill(False)
        display.SetVisibility3D(False)
        display.SetSliceIntersectionThickness(2)
        display.AddViewNodeID(view.GetID())
        node = slicer.vtkMRMLSegmentationNode()
        node.GetSegmentation().DeepCopy(segmentation.GetSegmentation())
        self._helpers.add(node, segmentation.GetName()).SetAndObserveDisplayNodeID(display.GetID())
        return node

    def _grid(self, view: Node) -> Node:
        colours = slicer.vtkMRMLProceduralColorNode()  # by displacement; without one, Slicer adds its own to the scene
        for length_mm in (0, 100):
            colours.GetColorTransferFunction().AddRGBPoint(length_mm, 1, 0.8, 0.1)
        display = slicer.vtkMRMLTransformDisplayNode()
        display.SetVisibility(False)
        self._helpers.add(colours)
        self._helpers.add(display).SetAndObserveColorNodeID(colours.GetID())
        display.SetVisualizationMode(display.VIS_MODE_GRID)
        display.SetGridSpacingMm(_GRID_MM)
        display.SetGridResolutionMm(_GRID_MM / 4)
        display.SetGridLineDiameterMm(0.4)
        display.SetOpacity(0.6)
        display.SetVisibility2D(True)
        display.SetVisibility3D(False)
        display.AddViewNodeID(view.GetID())
        node = self._helpers.add(slicer.vtkMRMLTransformNode())
        node.SetAndObserveDisplayNodeID(display.GetID())
        return node


def hold(node: Node, from_parent: VtkTransform) -> None:
    matrix = bridge.matrix_if_linear(from_parent)
    node.SetAndObserveTransformFromParent(from_parent if matrix is None else bridge.linear_transform(matrix))


def _fill(node: Node, plane: Grid, values: Array) -> None:
    modifying = node.StartModify()
    node.SetIJKToRASMatrix(bridge.vtk_matrix(plane.ijk_to_ras))
    values = values.astype(np.float32) if values.dtype.kind == "f" else values
    node.SetAndObserveImageData(bridge.filled(vtk.vtkImageData(), values))
    node.EndModify(modifying)
