"""What is drawn on one hung view: the breast's geometry, which can be dragged, and a click's band and candidates."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import slicer
import vtk
from numpy.typing import ArrayLike
from vtk.util.numpy_support import numpy_to_vtk

from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.mammography.films import Film
from GuidedMorphSlicerLib.mouse import keeping_place_mode
from GuidedMorphSlicerLib.review.helpers import Helpers
from GuidedMorphSlicerLib.review.views import View
from GuidedMorphSlicerLib.vtk_bridge import Node

_GEOMETRY, _BAND, _CHOSEN, _OTHERS = (0.45, 0.65, 1.0), (1.0, 0.85, 0.2), (0.2, 1.0, 1.0), (1.0, 0.6, 0.2)
_NIPPLE = (1.0, 0.55, 0.85)
_MOVED_PX = 0.01
_MOST_CORNERS = 32
_RING = 1.6  # of a candidate's radius, to leave its margin clear
_CIRCLE = np.array([(np.cos(angle), np.sin(angle)) for angle in np.radians(np.arange(45, -315, -18))])
_LABEL_SIZE = (0.2, 0.05)  # of the film's height


class Ring(NamedTuple):
    xy: list[float]
    radius_px: float
    label: str
    is_chosen: bool


class Marks:
    def __init__(self, helpers: Helpers, view: View, film: Film, on_drag: Callable[[dict[str, Any]], None]) -> None:
        self._helpers, self._view, self.film, self._on_drag = helpers, view, film, on_drag
        self._drawn: dict[Node, Any] = {}
        self._outline = self._add("ClosedCurve", _("Outline"), _GEOMETRY)
        self._pectoral = self._add("Line", _("Pectoral line"), _GEOMETRY)
        self._nipple = self._add("Line", _("Posterior nipple line"), _NIPPLE)
        self._handles = self._outline, self._pectoral, self._nipple
        self._bands: list[Node] = []
        self._rings: list[Node] = []
        for node in self._handles:
            helpers.observe(node, node.PointEndInteractionEvent, self._dropped)

    def draw_geometry(self, found: Mapping[str, Any], own_outline_xy: ArrayLike | None, has_handles: bool) -> None:
        self._draw(self._outline, _thinned(found["outline_xy"]) if own_outline_xy is None else own_outline_xy)
        self._draw(self._pectoral, found["pectoral_line_xy"])
        self._draw(self._nipple, [found["nipple_xy"], found["nipple_line_end_xy"]])
        for node in self._handles:
            node.SetLocked(not has_handles)
            node.GetDisplayNode().SetGlyphScale((1.8 if node is self._outline else 3) if has_handles else 0.1)
            node.GetDisplayNode().SetOpacity(1.0 if has_handles else 0.6)

    def draw_band(self, outlines_xy: Sequence[ArrayLike]) -> None:
        """The breast's edge can cut a band into several pieces."""
        while len(self._bands) < len(outlines_xy):
            self._bands.append(self._add("ClosedCurve", _("Band"), _BAND))
        for index, node in enumerate(self._bands):
            self._draw(node, _thinned(outlines_xy[index]) if index < len(outlines_xy) else [])

    def draw_rings(self, rings: Sequence[Ring]) -> None:
        """Curves, since Slicer fills its round glyphs, which would hide the finding."""
        while len(self._rings) < len(rings):
            self._rings.append(self._add("ClosedCurve", _("Candidate"), _OTHERS))
            self._rings[-1].GetDisplayNode().SetPointLabelsVisibility(True)
        for node in self._rings[len(rings) :]:
            self._draw(node, [])
        axes, height_mm = self._view.slice_to_ras[:3, :2], np.linalg.norm(self.film.steps_ras[1]) * self.film.size[1]
        taken = np.empty((0, 2))
        for node, ring in zip(self._rings, rings, strict=False):
            radius_mm = max(_RING * ring.radius_px / self.film.size[1], 0.02) * height_mm
            around_ras = self.film.to_ras(ring.xy) + radius_mm * _CIRCLE @ axes.T
            # The label goes on the first point of the ring that is clear of better candidates' labels.
            spots = around_ras @ axes / height_mm / _LABEL_SIZE
            labelled = np.abs(spots[:, None] - taken).max(2).min(1, initial=1).argmax()
            taken = np.vstack([taken, spots[labelled]])
            with slicer.util.NodeModify(node):
                self._draw(node, self.film.to_xy(around_ras))
                for index in range(len(_CIRCLE)):
                    node.SetNthControlPointLabel(index, ring.label if index == labelled else "")
            node.GetDisplayNode().SetSelectedColor(_CHOSEN if ring.is_chosen else _OTHERS)

    def _draw(self, node: Node, points_xy: ArrayLike) -> None:
        self._drawn[node] = np.reshape(points_xy, (-1, 2))
        wanted, now = self.film.to_ras(self._drawn[node]), _points_ras(node)
        if wanted.shape != now.shape or not np.allclose(wanted, now, rtol=0, atol=1e-6):
            points = vtk.vtkPoints()
            points.SetData(numpy_to_vtk(wanted, deep=True))
            with slicer.util.NodeModify(node):
                node.SetFixedNumberOfControlPoints(False)
                node.SetControlPointPositionsWorld(points)
                node.SetFixedNumberOfControlPoints(True)

    def _dropped(self) -> None:
        now = {node: self.film.to_xy(_points_ras(node)) for node in self._handles}
        moved = {node: np.abs(now[node] - self._drawn[node]).max(1) > _MOVED_PX for node in self._handles}
        found = {
            "outline_xy": (now[self._outline], moved[self._outline].any()),
            "pectoral_line_xy": (now[self._pectoral], moved[self._pectoral].any()),
            "nipple_xy": (now[self._nipple][0], moved[self._nipple][0]),
            "nipple_line_end_xy": (now[self._nipple][1], moved[self._nipple][1]),
        }
        self._drawn |= now
        if changed := {name: points.tolist() for name, (points, has_moved) in found.items() if has_moved}:
            self._on_drag(changed)

    def _add(self, shape: str, name: str, colour: tuple[float, float, float]) -> Node:
        display = self._helpers.add(slicer.vtkMRMLMarkupsDisplayNode())
        display.AddViewNodeID(self._view.slice.GetID())
        display.SetSelectedColor(colour)
        display.SetPropertiesLabelVisibility(False)  # its length would be in Slicer's millimetres, true or not
        display.SetPointLabelsVisibility(False)
        display.SetGlyphScale(0.1)
        display.SetCurveLineSizeMode(display.UseLineDiameter)
        display.SetLineDiameter(np.linalg.norm(self.film.steps_ras[1]) * self.film.size[1] / 360)
        node = getattr(slicer, f"vtkMRMLMarkups{shape}Node")()
        node.SetAndObserveDisplayNodeID(display.GetID())  # first, or the Markups logic adds one that would be saved
        if shape == "ClosedCurve":
            node.SetCurveTypeToLinear()
            node.SetNumberOfPointsPerInterpolatingSegment(1)
        node.SetLocked(True)
        with keeping_place_mode(self._helpers.scene):
            return self._helpers.add(node, name)


def _thinned(polygon_xy: ArrayLike) -> Any:
    """Few enough corners to drag. Those that enclose the least area go first."""
    corners = np.asarray(polygon_xy, float)
    while len(corners) > _MOST_CORNERS:
        steps = np.diff(corners[np.arange(-1, len(corners) + 1) % len(corners)], axis=0)
        areas = np.abs(steps[:-1, 0] * steps[1:, 1] - steps[:-1, 1] * steps[1:, 0])
        corners = np.delete(corners, areas.argmin(), axis=0)
    return corners


def _points_ras(node: Node) -> Any:
    return np.reshape(
        [node.GetNthControlPointPositionWorld(n) for n in range(node.GetNumberOfControlPoints())], (-1, 3)
    )
