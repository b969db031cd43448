"""What a review's views show: the fixed ("current") scan and the mode on the left, the moving scan on the right."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from guidedmorph.geometry import masks
from guidedmorph.geometry.space import Array
from GuidedMorphSlicerLib import reading
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.naming import reworded
from GuidedMorphSlicerLib.prostate.fusion import GlandResult
from GuidedMorphSlicerLib.results import Result
from GuidedMorphSlicerLib.review import captions, planes
from GuidedMorphSlicerLib.review.glands import Glands
from GuidedMorphSlicerLib.review.helpers import Helpers
from GuidedMorphSlicerLib.review.layers import Layers
from GuidedMorphSlicerLib.review.overlays import Overlays
from GuidedMorphSlicerLib.review.pointing import Marker
from GuidedMorphSlicerLib.review.scans import Scans
from GuidedMorphSlicerLib.review.state import State
from GuidedMorphSlicerLib.review.views import SIDE_BY_SIDE, Blend, View, set_layout


class Picture:
    """Draws the `state` as it is at each call."""

    def __init__(
        self,
        helpers: Helpers,
        result: Result,
        scans: Scans,
        state: State,
        views: tuple[View, View],
        on_window: Callable[[], None],
        on_edit: Callable[[], None],
    ) -> None:
        self._helpers, self._scans, self._state = helpers, scans, state
        self._left, self._right = self._views = views
        self._drawn_plane: Array | None = None
        self.layers = Layers(helpers, scans, self._left.slice, on_window)
        self.markers = [Marker(helpers, view) for view in views]
        self._overlays = Overlays(result, scans.registration, views)
        self.glands = Glands(helpers, scans.fusion, scans, views, on_edit) if scans.fusion else None
        self.layers.set_window(*(state.window or self._first_window()))

    def fit(self) -> None:
        self._left.fit(self.layers.fixed, self._scans.fixed.grid)
        if self._scans.fusion:
            self._left.reach(self._first_point_ras(self._scans.fusion))

    @property
    def right_is_original(self) -> bool:
        return self._state.mode != "side-by-side" or self._state.unwarped

    @property
    def _right_shows(self) -> str | None:
        if self.right_is_original or self._state.stage == "unregistered":
            return "moving"
        is_final = self._state.stage == "affine" and self._scans.registration.forward.field is None
        return "warped" if self._state.stage == "deformable" or is_final else None

    def show(self) -> None:
        layers, mode = self.layers, self._state.mode
        set_layout(self._helpers.scene, SIDE_BY_SIDE)
        layers.set_stage(self._scans.fixed_to_moving[self._state.stage])
        layers.set_mode(mode)
        captions.name_layers(layers, self._scans, self._state.stage)
        self._left.show(layers.blend(mode, self._state.fade))
        self._right.show(Blend(layers.original if self.right_is_original else layers.staged))
        layers.annotate(mode, self._state.outline)
        self._overlays.show(self._right_shows)
        if self.glands:
            self.glands.show(self._state.stage, self.right_is_original)
        self._drawn_plane = None
        self.mark_finding()

    def mark_finding(self) -> None:
        fixed = moving = None
        if self._state.finding_ras:
            fixed = np.array(self._state.finding_ras)
            moving = self._scans.to_moving(fixed)
            if not self.right_is_original:
                moving = bridge.mapped(self._scans.fixed_to_moving[self._state.stage].GetInverse(), moving[None])[0]
        for marker, point in zip(self.markers, (fixed, moving), strict=True):
            marker.show(point)

    def follow(self, leader: View, near_ras: Array | None = None) -> None:
        """Put the other view on the same plane; beside an original scan, on the same tissue near the finding."""
        scans, shift_ras = self._scans, np.zeros(3)
        if self.right_is_original:
            anchor = np.array(self._state.finding_ras or scans.fixed.grid.centre_ras) if near_ras is None else near_ras
            across = scans.to_moving if leader is self._left else scans.to_fixed
            here = planes.onto_plane(anchor if leader is self._left else scans.to_moving(anchor), leader.slice_to_ras)
            shift_ras = across(here) - here
        if np.isfinite(shift_ras).all():
            (self._right if leader is self._left else self._left).place(**leader.placement(shift_ras))

    def draw(self) -> None:
        plane = self._left.slice_to_ras
        plane[:3, 3] = planes.onto_plane(np.zeros(3), plane)  # panning and zooming need nothing new
        is_drawn = self._drawn_plane is not None and np.allclose(plane, self._drawn_plane, rtol=0, atol=1e-6)
        if not is_drawn and self._state.mode not in ("side-by-side", "grid"):
            self.layers.draw(self._state.mode, self._scans.fixed_to_moving[self._state.stage], plane)
            self._drawn_plane = plane

    def captions(self, chosen: Mapping[str, Any]) -> dict[str, str]:
        left = captions.of_left_view(
            self._scans, self._state.mode, self._state.stage, self._left.composite.GetForegroundOpacity()
        )
        if self.layers.outline and self._state.outline:
            left += "\n" + _("Orange outline: not matched (no diagnosis)")
        right = captions.PRIOR if self.right_is_original else captions.prior_name(self._scans, self._state.stage)
        if self.glands:
            left += f"\n{self.glands.caption(False, chosen)}"
            right += f"\n{self.glands.caption(self.right_is_original, chosen)}"
        texts = (reworded(text, self._scans.preset) for text in (left, right))
        return {view.name: text if view.is_ours else "" for view, text in zip(self._views, texts, strict=True)}

    def clear_lost_views(self) -> None:
        """Take our marks off a view that has been given other volumes."""
        self.layers.annotate(self._state.mode if self._left.is_ours else None, self._state.outline)
        for marker, view in zip(self.markers, self._views, strict=True):
            if not view.is_ours:
                marker.show(None)

    def close(self) -> None:
        self._overlays.close()
        if self.glands:
            self.glands.close()

    def _first_point_ras(self, fusion: GlandResult) -> Array:
        """The first target that is in the scan, or else the gland's centre."""
        found = [np.array(row["fixed_ras"]) for row in fusion.targets if row["fixed_ras"]]
        return next(
            filter(self._scans.fixed.contains, found),
            masks.centre_ras(fusion.fusion.fixed_gland or fusion.fusion.view),
        )

    def _first_window(self) -> list[float]:
        display = self._scans.fixed.node.GetDisplayNode()
        has_window = reading.is_a(display, "vtkMRMLScalarVolumeDisplayNode") and display.GetWindow() > 0
        if has_window and not self._scans.fusion:  # an ultrasound's own window could white out the MRI
            return [display.GetWindow(), display.GetLevel()]
        low, high = self._scans.usual_range.tolist()
        return [high - low or 1.0, (low + high) / 2]
