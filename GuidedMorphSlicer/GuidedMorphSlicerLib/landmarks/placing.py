"""Placing one pair of points with Slicer's place mode: a click on the current scan, then a click on the prior."""

from collections.abc import Sequence
from itertools import count

from guidedmorph.errors import InputError
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.mouse import Mouse
from GuidedMorphSlicerLib.view_limits import ViewLimits, all_view_ids
from GuidedMorphSlicerLib.vtk_bridge import Node

SIDES = ("fixed", "moving")


class Placement:
    """Both points are added at once, unplaced and with one name, so that the lists never fall out of step."""

    def __init__(self, lists: tuple[Node, Node], views: Sequence[Node] = ()) -> None:
        if any(node.GetLocked() or node.GetFixedNumberOfControlPoints() for node in lists):
            raise InputError(_("One of the point lists is locked; unlock it in the Markups module to add a pair."))
        scene = lists[0].GetScene()
        self.side: str | None = None
        self._mouse = Mouse(scene)
        self._was_persistent = self._mouse.interaction.GetPlaceModePersistence()
        self._lists = dict(zip(SIDES, lists, strict=True))
        self._point_ids = {}
        name = _unused_name(lists)
        for side, node in self._lists.items():
            index = node.AddControlPoint((0.0, 0.0, 0.0), name)
            node.UnsetNthControlPointPosition(index)
            self._point_ids[side] = node.GetNthControlPointID(index)
        # Slicer places a point only in a view that shows its list.
        self._limits, every_view = ViewLimits(scene), set(all_view_ids(scene))
        for node in lists:
            node.CreateDefaultDisplayNodes()
        self._limits.bar({node: every_view - {view.GetID()} for node, view in zip(lists, views, strict=False)})
        self._await("fixed")
        self._mouse.place_in(lists[0])

    def advance(self) -> bool:
        """Move on if the awaited point has been placed. False once the pair is whole, or the user has left off."""
        waiting = [side for side in SIDES if not self._is_placed(side)]
        is_left_off = any(self._index(side) < 0 for side in SIDES) or not self._is_placing
        if not waiting or is_left_off:
            return False
        if waiting[0] != self.side:
            self._await(waiting[0])
        return True

    def end(self) -> None:
        """Half a pair is taken out again."""
        if self._is_placing:
            self._mouse.stop_placing()
        self._mouse.interaction.SetPlaceModePersistence(self._was_persistent)
        self._limits.lift()
        is_whole = all(map(self._is_placed, SIDES))
        for side, node in self._lists.items():
            node.SetControlPointPlacementStartIndex(-1)
            if not is_whole and self._index(side) >= 0:
                node.RemoveNthControlPoint(self._index(side))

    def _await(self, side: str) -> None:
        self.side, node = side, self._lists[side]
        node.SetControlPointPlacementStartIndex(self._index(side))
        self._mouse.aim_at(node.GetID(), node.GetClassName())

    @property
    def _is_placing(self) -> bool:
        return self._mouse.is_placing_in(*self._lists.values())

    def _index(self, side: str) -> int:
        node = self._lists[side]
        newest_first = reversed(range(node.GetNumberOfControlPoints()))
        return next((index for index in newest_first if node.GetNthControlPointID(index) == self._point_ids[side]), -1)

    def _is_placed(self, side: str) -> bool:
        node, index = self._lists[side], self._index(side)
        return index >= 0 and node.GetNthControlPointPositionStatus(index) == node.PositionDefined


def _unused_name(lists: tuple[Node, Node]) -> str:
    taken = {
        node.GetNthControlPointLabel(index).strip().casefold()
        for node in lists
        for index in range(node.GetNumberOfControlPoints())
    }
    first = max(node.GetNumberOfControlPoints() for node in lists) + 1
    letter = "D" if lists[0].GetControlPointLabelFormat() == "D%d" else "P"  # a list of driving points
    return next(f"{letter}{number}" for number in count(first) if f"{letter}{number}".casefold() not in taken)
