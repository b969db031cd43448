"""One open review: what the user can ask of it, and how it follows the scene. `Picture` fills the views."""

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
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.naming import reworded
from GuidedMorphSlicerLib.resuming import reviewed
from GuidedMorphSlicerLib.review.helpers import Helpers
from GuidedMorphSlicerLib.review.picture import Picture
from GuidedMorphSlicerLib.review.pointing import Clicks
from GuidedMorphSlicerLib.review.scans import Scans
from GuidedMorphSlicerLib.review.state import Before, State, choices, forget
from GuidedMorphSlicerLib.review.views import LEFT, RIGHT, View, borrow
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
        self._helpers = Helpers(self._scene)
        self._picture = Picture(self._helpers, result, self._scans, self._state, self._views, self._store, self._tell)
        self._clicks = Clicks(self._helpers, self._views, self.jump, self._tell)
        if transform_node not in saved:
            self._picture.fit()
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
        return choices(self._scans.fusion is not None)[0]

    @property
    def stages(self) -> Sequence[str]:
        return choices(self._scans.fusion is not None)[1]

    @property
    def fade(self) -> float:
        return self._state.fade

    @property
    def following_clicks(self) -> bool:
        return self._clicks.active

    @property
    def has_unmatched(self) -> bool:
        return self._picture.layers.outline is not None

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
        on_warped = where == RIGHT and not self._picture.right_is_original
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
            self._picture.follow(view)
            self._picture.draw()
            if missing:
                self.notice = reworded(missing, scans.preset)
                self._picture.markers[self._views.index(view)].show(point, _("No match"))
        return None if missing else moving if from_fixed else fixed

    def go_to(self, fixed_ras: ArrayLike) -> None:
        """Scroll to a point of the fixed scan as the final result has it, and leave the mode as it is."""
        self._require_open()
        self._state.stage, self._state.finding_ras = "deformable", None
        with self._changing():
            self._show()
            self._left.reach(np.asarray(fixed_ras, dtype=float))
            self._picture.follow(self._left, np.asarray(fixed_ras, dtype=float))
            self._picture.draw()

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
                self._picture.mark_finding()

    def captions(self, chosen: Mapping[str, Any] | None = None) -> dict[str, str]:
        """By view name, what the view shows now. Empty for a view that has been given other volumes.

        A prostate result is called out of date if `chosen` has other outlines or targets than its own.
        """
        if not self.is_open:
            return {LEFT: "", RIGHT: ""}
        return self._picture.captions(chosen or {})

    def close(self) -> None:
        """Give the views back as they were, and leave nothing in the scene."""
        if not self.is_open:
            return
        self._helpers.stop_observing()
        forget(self.node)  # first, or an observer of what follows could `find` it and open it again
        self._open.remove(self)
        self._clicks.stop()
        self._picture.close()
        self._before.restore(self._scene, self._views)
        self._helpers.remove()
        self._tell()

    def _require_open(self) -> None:
        if not self.is_open:
            raise InputError(_("This review has been closed; open a new one on the result."))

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
        self._state.window = self._picture.layers.window
        self._state.write(self.node)

    def _tell(self) -> None:
        if self.on_change:
            self.on_change()

    def _arrange(self) -> None:
        with self._changing():
            self._show()
            self._picture.follow(self._left)
            self._picture.draw()

    def _show(self) -> None:
        self._picture.show()
        self.notice = ""

    def _view_sizes(self) -> list[Any]:
        return [view.slice.GetDimensions() for view in self._views]

    def _view_moved(self, view: View) -> None:
        if self._busy or self._scene.IsBatchProcessing():
            return
        resized, self._sizes = self._sizes != self._view_sizes(), self._view_sizes()
        self._busy = True
        try:
            if self._left.is_ours and self._right.is_ours:
                self._picture.follow(self._left if resized else view)  # resizing a window changes its zoom too
            self._picture.draw()
        finally:
            self._busy = False

    def _blend_changed(self) -> None:
        if self._busy or self._scene.IsBatchProcessing():
            return
        with self._changing():
            if self.mode == "fade" and self._left.is_ours:  # Slicer has a slider of its own
                self._state.fade = self._left.composite.GetForegroundOpacity()
            self._picture.clear_lost_views()

    def _check_nodes(self) -> None:
        scans = self._scans.fixed, self._scans.moving
        needed = [self.node, *(scan.node for scan in scans), *self._helpers.nodes]
        needed += self._picture.glands.needed_nodes if self._picture.glands else []
        if not all(map(self._scene.IsNodePresent, needed)) or any(s.node.GetImageData() is not s.source for s in scans):
            self.close()


def _one_of(value: str, choices: Sequence[str], what: str) -> str:
    if value not in choices:
        text = _("There is no {what} called {value!r}; choose {choices}.")
        raise InputError(text.format(what=what, value=value, choices=", ".join(choices)))
    return value
