"""One open review: the fixed ("current") scan and the mode on the left, the moving ("prior") scan on the right."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import vtk
from numpy.typing import ArrayLike

from guidedmorph.errors import InputError
from guidedmorph.geometry.space import Array
from GuidedMorphSlicerLib import reading
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.naming import reworded
from GuidedMorphSlicerLib.prostate.fusion import GlandResult
from GuidedMorphSlicerLib.resuming import reviewed
from GuidedMorphSlicerLib.review import captions, planes
from GuidedMorphSlicerLib.review.glands import Glands
from GuidedMorphSlicerLib.review.helpers import Helpers
from GuidedMorphSlicerLib.review.layers import Layers
from GuidedMorphSlicerLib.review.overlays import Overlays
from GuidedMorphSlicerLib.review.pointing import Clicks, Marker
from GuidedMorphSlicerLib.review.scans import Scans
from GuidedMorphSlicerLib.review.state import Before, State, choices, forget
from GuidedMorphSlicerLib.review.views import LEFT, RIGHT, SIDE_BY_SIDE, Blend, View, borrow, set_layout
from GuidedMorphSlicerLib.vtk_bridge import Node, Scene

if TYPE_CHECKING:
    from GuidedMorphSlicerLib.logic import Logic

_OUTSIDE = {  # by whether a point is in the current and in the prior scan
    (False, True): _("That point lies outside the current scan, so it has no match; choose one in both."),
    (True, False): _("That point lies outside the prior scan, so it has no match; choose one in both."),
    (False, False): _("That point lies outside the current and prior scan, so it has no match; choose one in both."),
}


class Review:
    """Opens at once, as the scene last had it or side by side, and closes any other review of the scene.

    `on_change` is called after every change, including those that come from the scene: a click, another volume chosen
    for a view, or the review closing because one of its nodes has gone.
    """

    _open: ClassVar[list[Review]] = []

    def __init__(self, logic: Logic, transform_node: Node) -> None:
        result = logic.result(transform_node)
        if not (transform_node.GetScene() and transform_node.GetScene().IsNodePresent(transform_node)):
            raise InputError(_("That result is no longer in the scene; register again."))
        self.node, self._scene = transform_node, transform_node.GetScene()
        self._scans, self._state = Scans(result), State.read(transform_node)
        borrow(self._scene, self.close)
        self._left, self._right = self._views = View(self._scene, LEFT), View(self._scene, RIGHT)
        # A reopened scene's views are as a review left them, so what to go back to comes from that review.
        saved = reviewed(self._scene)
        self._before = Before.read(saved[-1]) if saved else Before.of(self._scene, self._views)
        for node in saved:
            forget(node)

        self.on_change: Callable[[], None] | None = None
        self.notice = ""  # why the last jump found nothing
        self._busy = False
        self._drawn_plane: Array | None = None
        self._helpers = Helpers(self._scene)
        self._layers = Layers(self._helpers, self._scans, self._left.slice, self._store)
        self._markers = [Marker(self._helpers, view) for view in self._views]
        self._clicks = Clicks(self._helpers, self._views, self.jump, self._tell)
        self._overlays = Overlays(result, self._scans.registration, self._views)
        fusion = self._scans.fusion
        self._glands = Glands(self._helpers, fusion, self._scans, self._views, self._tell) if fusion else None
        self._layers.set_window(*(self._state.window or self._first_window()))
        if transform_node not in saved:
            self._left.fit(self._layers.fixed, self._scans.fixed.grid)
            if fusion:
                self._left.reach(self._first_point_ras(fusion))
        self._sizes = self._view_sizes()
        self._open.append(self)
        self._before.write(transform_node)
        self._observe()
        self._arrange()

    @classmethod
    def find(cls, logic: Logic, scene: Scene) -> Review | None:
        """The review that is open in a scene, or that was open when the scene was saved."""
        for review in cls._open:
            if review._scene is scene:
                return review
        nodes = [] if scene.IsBatchProcessing() else reviewed(scene)  # a scene that is loading lacks some nodes
        return cls(logic, nodes[-1]) if nodes else None

    @property
    def is_open(self) -> bool:
        return self in self._open

    @property
    def mode(self) -> str:
        return self._state.mode

    @property
    def stage(self) -> str:
        return self._state.stage

    @property
    def modes(self) -> Sequence[str]:
        return choices(self._glands is not None)[0]

    @property
    def stages(self) -> Sequence[str]:
        return choices(self._glands is not None)[1]

    @property
    def fade(self) -> float:
        return self._state.fade

    @property
    def following_clicks(self) -> bool:
        return self._clicks.active

    @property
    def has_unmatched(self) -> bool:
        return self._layers.outline is not None

    @property
    def showing_unmatched(self) -> bool:
        return self._state.outline

    def show_unmatched(self, shown: bool = True) -> None:
        """Whether tissue with no counterpart is outlined on the current scan."""
        self._require_open()
        self._state.outline = bool(shown)
        self._arrange()

    @property
    def slice_nodes(self) -> tuple[Node, Node]:
        """Of the left and the right view."""
        return self._left.slice, self._right.slice

    def show(self, mode: str) -> None:
        self._require_open()
        self._state.mode, self._state.unwarped = _one_of(mode, self.modes, _("review mode")), False
        self._arrange()

    def show_originals(self) -> None:
        """Both scans unwarped, side by side: the only views in which points can be placed on both."""
        self._require_open()
        self._state.mode, self._state.unwarped = "side-by-side", True
        self._arrange()

    def set_stage(self, stage: str) -> None:
        self._require_open()
        self._state.stage, self._state.unwarped = _one_of(stage, self.stages, _("stage")), False
        self._arrange()

    def set_fade(self, share: float) -> None:
        """How much of the prior scan the fade mode shows, from 0 to 1."""
        self._require_open()
        if not 0 <= share <= 1:
            raise InputError(_("The fade is a share; give a number from 0 (the current scan) to 1 (the prior scan)."))
        self._state.fade = float(share)
        with self._changing():
            if self.mode == "fade" and self._left.is_ours:
                self._left.composite.SetForegroundOpacity(self.fade)

    def flick(self) -> None:
        """Swap the two scans. A timer may call it at any time: it does nothing outside the flicker mode."""
        if self.is_open and self.mode == "flicker" and self._left.is_ours:
            self._left.composite.SetForegroundOpacity(float(self._left.composite.GetForegroundOpacity() < 0.5))

    def jump(self, where: str, ras: ArrayLike) -> Array | None:
        """Show the same tissue in both original scans, and return where it lies in the other one.

        `where` is "fixed" or "moving" for a point of that original scan, or a view's name for a point as that view
        shows it now. A point that is not in both scans is flagged in its view and in `notice`, and gives None.
        """
        self._require_open()
        scans, point = self._scans, np.asarray(ras, dtype=float)
        from_fixed = _one_of(where, ("fixed", "moving", LEFT, RIGHT), _("scan or view")) in ("fixed", LEFT)
        if point.shape != (3,) or not np.isfinite(point).all():
            raise InputError(_("A position needs three finite numbers: R, A and S in millimetres."))
        on_warped = where == RIGHT and not self._right_is_original
        if on_warped:
            point = bridge.mapped(scans.fixed_to_moving[self.stage], point[None])[0]
        fixed, moving = (point, scans.to_moving(point)) if from_fixed else (scans.to_fixed(point), point)
        missing = _OUTSIDE.get((scans.fixed.contains(fixed), scans.moving.contains(moving)))
        self._state.finding_ras = None if missing else fixed.tolist()
        self._state.unwarped = True
        stays_left = from_fixed or (on_warped and not missing)  # the view whose picture does not change stays still
        view, point = (self._left, fixed) if stays_left else (self._right, moving)
        with self._changing():
            self._show()
            view.reach(point)
            self._follow(view)
            self._draw()
            if missing:
                self.notice = self._named(missing)
                self._markers[self._views.index(view)].show(point, _("No match"))
        return None if missing else moving if from_fixed else fixed

    def go_to(self, fixed_ras: ArrayLike) -> None:
        """Scroll to a point of the fixed scan as the final result has it, and leave the mode as it is."""
        self._require_open()
        self._state.stage, self._state.finding_ras = "deformable", None
        with self._changing():
            self._show()
            self._left.reach(np.asarray(fixed_ras, dtype=float))
            self._follow(self._left, np.asarray(fixed_ras, dtype=float))
            self._draw()

    def follow_clicks(self, follow: bool = True) -> None:
        """While on, a click in either view is a `jump`. A right click, or choosing another mouse mode, turns it off.

        Turning it off from here also takes the finding's marks away.
        """
        self._require_open()
        with self._changing():
            if follow:
                self._clicks.start()
            else:
                self._clicks.stop()
                self._state.finding_ras, self.notice = None, ""
                self._mark_finding()

    def captions(self, chosen: Mapping[str, Any] | None = None) -> dict[str, str]:
        """By view name, what the view shows now. Empty for a view that has been given other volumes.

        A prostate result is called out of date if `chosen` has other outlines or targets than its own.
        """
        if not self.is_open:
            return {LEFT: "", RIGHT: ""}
        left = captions.of_left_view(self._scans, self.mode, self.stage, self._left.composite.GetForegroundOpacity())
        if self.has_unmatched and self.showing_unmatched:
            left += "\n" + _("Orange outline: not matched (no diagnosis)")
        right = captions.PRIOR if self._right_is_original else captions.prior_name(self._scans, self.stage)
        if self._glands:
            left += f"\n{self._glands.caption(False, chosen or {})}"
            right += f"\n{self._glands.caption(self._right_is_original, chosen or {})}"
        texts = map(self._named, (left, right))
        return {view.name: text if view.is_ours else "" for view, text in zip(self._views, texts, strict=True)}

    def close(self) -> None:
        """Give the views back as they were, and leave nothing in the scene."""
        if not self.is_open:
            return
        self._helpers.stop_observing()
        forget(self.node)  # first, or an observer of what follows could `find` it and open it again
        self._open.remove(self)
        self._clicks.stop()
        self._overlays.close()
        if self._glands:
            self._glands.close()
        self._before.restore(self._scene, self._views)
        self._helpers.remove()
        self._tell()

    @property
    def _right_is_original(self) -> bool:
        return self.mode != "side-by-side" or self._state.unwarped

    @property
    def _right_shows(self) -> str | None:
        if self._right_is_original or self.stage == "unregistered":
            return "moving"
        is_final = self.stage == "affine" and self._scans.registration.forward.field is None
        return "warped" if self.stage == "deformable" or is_final else None

    def _named(self, text: str) -> str:
        return reworded(text, self._scans.preset)

    def _require_open(self) -> None:
        if not self.is_open:
            raise InputError(_("This review has been closed; open a new one on the result."))

    def _first_point_ras(self, fusion: GlandResult) -> Array:
        """The first target that is in the scan, or else the gland's centre."""
        found = [np.array(row["fixed_ras"]) for row in fusion.targets if row["fixed_ras"]]
        return next(
            filter(self._scans.fixed.contains, found),
            bridge.centre_ras(fusion.fusion.fixed_gland or fusion.fusion.view),
        )

    def _first_window(self) -> list[float]:
        display = self._scans.fixed.node.GetDisplayNode()
        has_window = reading.is_a(display, "vtkMRMLScalarVolumeDisplayNode") and display.GetWindow() > 0
        if has_window and not self._scans.fusion:  # an ultrasound's own window could white out the MRI
            return [display.GetWindow(), display.GetLevel()]
        low, high = self._scans.usual_range.tolist()
        return [high - low or 1.0, (low + high) / 2]

    def _observe(self) -> None:
        observe, scene = self._helpers.observe, self._scene
        for view in self._views:
            observe(view.slice, vtk.vtkCommand.ModifiedEvent, partial(self._view_moved, view))
            observe(view.composite, vtk.vtkCommand.ModifiedEvent, self._blend_changed)
        for scan in (self._scans.fixed, self._scans.moving):
            observe(scan.node, scan.node.ImageDataModifiedEvent, self._check_nodes)
        observe(scene, scene.NodeRemovedEvent, self._check_nodes)
        observe(scene, scene.StartCloseEvent, self.close)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Our own changes to the views are not the user's."""
        self._busy = True
        try:
            yield
        finally:
            self._busy = False
        self._store()
        self._tell()

    def _store(self) -> None:
        self._state.window = self._layers.window
        self._state.write(self.node)

    def _tell(self) -> None:
        if self.on_change:
            self.on_change()

    def _arrange(self) -> None:
        with self._changing():
            self._show()
            self._follow(self._left)
            self._draw()

    def _show(self) -> None:
        layers, mode = self._layers, self.mode
        set_layout(self._scene, SIDE_BY_SIDE)
        layers.set_stage(self._scans.fixed_to_moving[self.stage])
        layers.set_mode(mode)
        captions.name_layers(layers, self._scans, self.stage)
        self._left.show(layers.blend(mode, self.fade))
        self._right.show(Blend(layers.original if self._right_is_original else layers.staged))
        layers.annotate(mode, self._state.outline)
        self._overlays.show(self._right_shows)
        if self._glands:
            self._glands.show(self.stage, self._right_is_original)
        self._drawn_plane, self.notice = None, ""
        self._mark_finding()

    def _mark_finding(self) -> None:
        fixed = moving = None
        if self._state.finding_ras:
            fixed = np.array(self._state.finding_ras)
            moving = self._scans.to_moving(fixed)
            if not self._right_is_original:
                moving = bridge.mapped(self._scans.fixed_to_moving[self.stage].GetInverse(), moving[None])[0]
        for marker, point in zip(self._markers, (fixed, moving), strict=True):
            marker.show(point)

    def _follow(self, leader: View, near_ras: Array | None = None) -> None:
        """Put the other view on the same plane; beside an original scan, on the same tissue near the finding."""
        scans, shift_ras = self._scans, np.zeros(3)
        if self._right_is_original:
            anchor = np.array(self._state.finding_ras or scans.fixed.grid.centre_ras) if near_ras is None else near_ras
            across = scans.to_moving if leader is self._left else scans.to_fixed
            here = planes.onto_plane(anchor if leader is self._left else scans.to_moving(anchor), leader.slice_to_ras)
            shift_ras = across(here) - here
        if np.isfinite(shift_ras).all():
            (self._right if leader is self._left else self._left).place(**leader.placement(shift_ras))

    def _draw(self) -> None:
        plane = self._left.slice_to_ras
        plane[:3, 3] = planes.onto_plane(np.zeros(3), plane)  # panning and zooming need nothing new
        is_drawn = self._drawn_plane is not None and np.allclose(plane, self._drawn_plane, rtol=0, atol=1e-6)
        if not is_drawn and self.mode not in ("side-by-side", "grid"):
            self._layers.draw(self.mode, self._scans.fixed_to_moving[self.stage], plane)
            self._drawn_plane = plane

    def _view_sizes(self) -> list[Any]:
        return [view.slice.GetDimensions() for view in self._views]

    def _view_moved(self, view: View) -> None:
        if self._busy or self._scene.IsBatchProcessing():
            return
        resized, self._sizes = self._sizes != self._view_sizes(), self._view_sizes()
        self._busy = True
        try:
            if self._left.is_ours and self._right.is_ours:
                self._follow(self._left if resized else view)  # resizing a window changes its zoom too
            self._draw()
        finally:
            self._busy = False

    def _blend_changed(self) -> None:
        if self._busy or self._scene.IsBatchProcessing():
            return
        with self._changing():
            if self.mode == "fade" and self._left.is_ours:  # Slicer has a slider of its own
                self._state.fade = self._left.composite.GetForegroundOpacity()
            self._layers.annotate(self.mode if self._left.is_ours else None, self._state.outline)
            for marker, view in zip(self._markers, self._views, strict=True):
                if not view.is_ours:
                    marker.show(None)

    def _check_nodes(self) -> None:
        scans = self._scans.fixed, self._scans.moving
        needed = [self.node, *(scan.node for scan in scans), *self._helpers.nodes]
        needed += self._glands.needed_nodes if self._glands else []
        if not all(map(self._scene.IsNodePresent, needed)) or any(s.node.GetImageData() is not s.source for s in scans):
            self.close()


def _one_of(value: str, choices: Sequence[str], what: str) -> str:
    if value not in choices:
        text = _("There is no {what} called {value!r}; choose {choices}.")
        raise InputError(text.format(what=what, value=value, choices=", ".join(choices)))
    return value
