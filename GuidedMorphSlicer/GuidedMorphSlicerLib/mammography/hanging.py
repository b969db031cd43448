"""The CC on the left and the MLO on the right, facing as radiologists read them, with the last answer drawn on both."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import vtk

from guidedmorph.geometry.space import Array
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.mammography import rows
from GuidedMorphSlicerLib.mammography.framing import Framing
from GuidedMorphSlicerLib.mammography.marks import Marks, Ring
from GuidedMorphSlicerLib.mammography.matching import Matching
from GuidedMorphSlicerLib.review import state
from GuidedMorphSlicerLib.review.helpers import Helpers
from GuidedMorphSlicerLib.review.pointing import Clicks, Marker
from GuidedMorphSlicerLib.review.views import LEFT, RIGHT, SIDE_BY_SIDE, Blend, View, borrow, set_layout

_VIEWS = {"cc": LEFT, "mlo": RIGHT}
_SIDES = {"left": _("Left {view}"), "right": _("Right {view}"), None: _("{view}, side not known")}
_LEAST_DRAWN = 0.01


def was_hung(matching: Matching) -> bool:
    """Now, or when the scene was saved."""
    return state.Before.is_kept_in(matching.node)


class Hanging:
    """Borrows the two views until `close`. It draws and reports; whoever opened it asks the engine."""

    def __init__(self, matching: Matching) -> None:
        self.matching, self._scene = matching, matching.node.GetScene()
        self._films = matching.films()
        self.on_click: Callable[[str, list[float]], None] = lambda _kind, _xy: None
        self.on_drag: Callable[[str, dict[str, Any]], None] = lambda _kind, _corrections: None
        self.on_change: Callable[[], None] = lambda: None
        borrow(self._scene, self.close)
        self._views = {kind: View(self._scene, name) for kind, name in _VIEWS.items()}
        views = list(self._views.values())
        self._before = state.Before.read(matching.node) if was_hung(matching) else state.Before.of(self._scene, views)
        self._before.write(matching.node)
        self._helpers = helpers = Helpers(self._scene)
        self._marks = {
            kind: Marks(helpers, view, self._films[kind], partial(self._dragged, kind))
            for kind, view in self._views.items()
        }
        self._markers = {kind: Marker(helpers, view) for kind, view in self._views.items()}
        self.clicks = Clicks(helpers, views, self._clicked, self._tell)
        self._framing = Framing(helpers, self._views, self._films)
        self.has_handles, self.is_open = False, True
        set_layout(self._scene, SIDE_BY_SIDE)
        for kind, view in self._views.items():
            self._films[kind].node.CreateDefaultDisplayNodes()
            view.show(Blend(self._films[kind].node))
        self.draw()
        for kind, view in self._views.items():
            node = self._films[kind].node
            helpers.observe(view.composite, vtk.vtkCommand.ModifiedEvent, self._check)
            for event in (vtk.vtkCommand.ModifiedEvent, node.ImageDataModifiedEvent, node.TransformModifiedEvent):
                helpers.observe(node, event, self._check)
        helpers.observe(self._scene, self._scene.NodeRemovedEvent, self._check)
        helpers.observe(self._scene, self._scene.StartCloseEvent, self.close)

    def draw(self, chosen: int | None = None, own_xy: list[float] | None = None) -> None:
        """`chosen` indexes the matching's `choices`; `own_xy` is the user's own point in the other view."""
        record, choices = self.matching.record, self.matching.choices
        answer = record["answer"]
        self._framing.face(record["views"])
        # Weak candidates are drawn only on request, so that "no convincing match" does not look like three matches.
        least = _LEAST_DRAWN if answer.get("convincing", True) else np.inf
        shown = {index: each for index, each in enumerate(choices) if each["score"] >= least or index == chosen}
        for kind, marks in self._marks.items():
            is_source, is_other = answer.get("from") == kind, answer.get("to") == kind
            marks.draw_geometry(record["views"][kind], record["corrections"][kind].get("outline_xy"), self.has_handles)
            marks.draw_band(answer["band"]["polygons"] if is_other else [])
            rings = [
                Ring(
                    each[f"{kind}_xy"],
                    each.get(kind, each)["radius_px"],
                    f"{n + 1}: {rows.score(each['score'])}",
                    n == chosen,
                )
                for n, each in shown.items()
            ]
            marks.draw_rings([] if is_source else rings)
            point_xy = answer["at"] if is_source else own_xy if is_other else None
            self._markers[kind].show(None if point_xy is None else self._films[kind].to_ras(point_xy))
        self.matching.show_pairs({kind: view.slice for kind, view in self._views.items()})

    def captions(self) -> dict[str, str]:
        """By view name."""
        if not self.is_open:
            return {}
        found = {kind: _SIDES[view["side"]].format(view=kind.upper()) for kind, view in self.matching.views.items()}
        if not (answer := self.matching.answer).get("convincing", True):
            found[answer["to"]] += "\n" + _("No convincing match")
        return {_VIEWS[kind]: text for kind, text in found.items()}

    def close(self) -> None:
        """Give the views back. The accepted pairs are hidden, since they would lie on whatever is shown next."""
        if not self.is_open:
            return
        self.is_open = False
        self._helpers.stop_observing()
        state.forget(self.matching.node)
        self.clicks.stop()
        self.matching.show_pairs({})
        self._before.restore(self._scene, list(self._views.values()))
        self._helpers.remove()
        self._tell()

    def _clicked(self, view_name: str, ras: Array) -> None:
        kind = "cc" if view_name == LEFT else "mlo"
        self.on_click(kind, self._films[kind].to_xy(ras).tolist())

    def _dragged(self, kind: str, corrections: dict[str, Any]) -> None:
        self.on_drag(kind, corrections)

    def _tell(self) -> None:
        self.on_change()

    def _check(self) -> None:
        """Marks must not stay on a picture that they do not describe."""
        needed = [self.matching.node, *(film.node for film in self._films.values()), *self._helpers.nodes]
        is_whole = all(map(self._scene.IsNodePresent, needed)) and all(view.is_ours for view in self._views.values())
        if not (is_whole and all(film.is_unchanged for film in self._films.values())):
            self.close()
