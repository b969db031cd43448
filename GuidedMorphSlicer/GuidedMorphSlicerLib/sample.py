"""A made-up pair of breast scans with landmarks, as nodes. It needs neither torch nor a network."""

from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

import slicer

from guidedmorph.geometry.points import Points
from guidedmorph.geometry.volume import Volume
from GuidedMorphSlicerLib import writing
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.vtk_bridge import Node, Scene

_TURN_S = 0.05


class Sample(NamedTuple):
    fixed: Node
    moving: Node
    fixed_points: Node
    moving_points: Node


class SampleJob:
    """Call `poll` from a timer until it is true, then `result`, which adds the nodes."""

    def __init__(self, scene: Scene) -> None:
        from guidedmorph.phantom import breast_pair  # SciPy would slow the panel's opening

        self._scene = scene
        pool = ThreadPoolExecutor(1)
        self._pair = pool.submit(breast_pair)
        pool.shutdown(wait=False)

    def poll(self) -> bool:
        # Slicer's Python threads run only while the main one waits.
        return bool(wait([self._pair], _TURN_S).done)

    def cancel(self) -> None:
        self._pair.cancel()

    def result(self) -> Sample:
        pair, scene = self._pair.result(), self._scene
        hierarchy = scene.GetSubjectHierarchyNode()
        with writing.all_or_nothing(scene):
            name = hierarchy.GenerateUniqueItemName(_("GuidedMorph sample"))
            folder = hierarchy.CreateFolderItem(hierarchy.GetSceneItemID(), name)
            sample = Sample(
                writing.add_to_folder(scene, _scan(pair.fixed), _("Sample current"), folder),
                writing.add_to_folder(scene, _scan(pair.moving), _("Sample prior"), folder),
                writing.add_to_folder(scene, _landmarks(pair.fixed_points), _("Sample current points"), folder),
                writing.add_to_folder(scene, _landmarks(pair.moving_points), _("Sample prior points"), folder),
            )
            for node in sample:
                node.CreateDefaultDisplayNodes()
            for node in (sample.fixed_points, sample.moving_points):
                node.GetDisplayNode().PointLabelsVisibilityOff()  # forty names would cover the scan
        return sample


def _scan(volume: Volume) -> Node:
    return writing.volume_node(volume, None)


def _landmarks(points: Points) -> Node:
    node = slicer.vtkMRMLMarkupsFiducialNode()
    for ras, name in zip(points.ras, points.names, strict=True):
        node.AddControlPoint(ras, name)
    return node
