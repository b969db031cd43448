"""Reopening the review that a scene was saved with, whether or not the panel has been opened."""

from contextlib import suppress

from guidedmorph.errors import InputError
from GuidedMorphSlicerLib import records
from GuidedMorphSlicerLib.logic import Logic
from GuidedMorphSlicerLib.view_limits import OWN_VIEWS, ViewLimits
from GuidedMorphSlicerLib.vtk_bridge import Node, Scene

REVIEW_RECORD = "GuidedMorph.Review"
_WAIT_MS = 20


def reviewed(scene: Scene) -> list[Node]:
    return records.holders(scene, REVIEW_RECORD)


class Resumer:
    """A scene without a review costs one look at its nodes' attributes, and no import."""

    def __init__(self, scene: Scene) -> None:
        import qt

        self._scene, self._timer = scene, qt.QTimer()
        self._timer.interval = _WAIT_MS
        self._timer.connect("timeout()", lambda: self._resume())
        scene.AddObserver(scene.EndImportEvent, lambda *_event: self._look())
        self._look()  # a scene named on Slicer's command line may have been loaded already

    def _look(self) -> None:
        if reviewed(self._scene) or records.holders(self._scene, OWN_VIEWS):
            self._timer.start()  # the loader and the views have yet to finish

    def _resume(self) -> None:
        if self._scene.IsBatchProcessing():
            return
        self._timer.stop()
        from GuidedMorphSlicerLib.review import Review

        with suppress(InputError):  # the panel gives the reason
            Review.find(Logic(), self._scene)
        ViewLimits(self._scene).lift()  # those of a review that could not be opened
