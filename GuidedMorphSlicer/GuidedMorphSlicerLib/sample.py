"""Made-up scans as nodes: breast MRI, a DCE series, a prostate pair or mammograms. None needs torch or a network."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np
import slicer

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from GuidedMorphSlicerLib import writing
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.series import stacks
from GuidedMorphSlicerLib.vtk_bridge import Node, Scene

_TURN_S = 0.05
_FOLDER = _("GuidedMorph sample")


class Sample(NamedTuple):
    fixed: Node
    moving: Node
    fixed_points: Node
    moving_points: Node


class SampleSeries(NamedTuple):
    phases: Node
    lesions: Node


class SampleProstate(NamedTuple):
    fixed: Node
    moving: Node
    fixed_mask: Node
    moving_mask: Node
    target_points: Node
    fixed_points: Node
    moving_points: Node


class SampleMammograms(NamedTuple):
    cc: Node
    mlo: Node
    cc_mass_xy: list[float]
    mlo_mass_xy: list[float]


class Making:
    """Call `poll` from a timer until it is true, then `result`, which adds the nodes."""

    def __init__(self, scene: Scene, make: Callable[[], Any]) -> None:
        self._scene = scene
        pool = ThreadPoolExecutor(1)
        self._made = pool.submit(make)
        pool.shutdown(wait=False)

    def poll(self) -> bool:
        # Slicer's Python threads run only while the main one waits.
        return bool(wait([self._made], _TURN_S).done)

    def cancel(self) -> None:
        self._made.cancel()

    def result(self) -> Sample | SampleSeries | SampleProstate | SampleMammograms:
        raise NotImplementedError


class SampleSeriesJob(Making):
    def __init__(self, scene: Scene) -> None:
        from guidedmorph.phantom import breast_series

        super().__init__(scene, lambda: breast_series(motion_mm=4))

    def result(self) -> SampleSeries:
        made, scene, sequence = self._made.result(), self._scene, slicer.vtkMRMLSequenceNode()
        phases, name = dict(enumerate(made.phases)), _("Sample series")
        window = 0, stacks.highest(phases)
        list(stacks.filling(sequence, phases, made.times_s, len(phases)))
        outline = Segmentation((made.lesion,), (Segment(0, 1, _("Lesion"), (1.0, 0.3, 0.3)),))
        with writing.all_or_nothing(scene):
            folder = writing.add_folder(scene, _FOLDER)
            stacks.add_sequence(stacks.add_browser(scene, f"{name} browser"), sequence, name, folder, window)
            lesions = writing.add_to_folder(scene, writing.segmentation_node(outline), _("Sample lesion"), folder)
            writing.show_outline(lesions)
        return SampleSeries(sequence, lesions)


class SampleJob(Making):
    def __init__(self, scene: Scene) -> None:
        from guidedmorph.phantom import breast_pair  # SciPy would slow the panel's opening

        super().__init__(scene, breast_pair)

    def result(self) -> Sample:
        pair, scene = self._made.result(), self._scene
        with writing.all_or_nothing(scene):
            folder = writing.add_folder(scene, _FOLDER)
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


class SampleProstateJob(Making):
    def __init__(self, scene: Scene) -> None:
        from guidedmorph.prostate_phantom import prostate_pair

        super().__init__(scene, prostate_pair)

    def result(self) -> SampleProstate:
        pair, scene = self._made.result(), self._scene
        nodes = {
            _("Sample ultrasound"): _scan(pair.fixed),
            _("Sample T2"): _scan(pair.moving),
            _("Sample ultrasound gland"): writing.segmentation_node(writing.gland(pair.fixed_gland, "fixed")),
            _("Sample T2 gland"): writing.segmentation_node(writing.gland(pair.moving_gland, "moving")),
            _("Sample targets"): _landmarks(pair.moving_targets),
            _("Sample ultrasound points"): _landmarks(pair.fixed_points),
            _("Sample T2 points"): _landmarks(pair.moving_points),
        }
        with writing.all_or_nothing(scene):
            folder = writing.add_folder(scene, _FOLDER)
            sample = SampleProstate(*(writing.add_to_folder(scene, node, name, folder) for name, node in nodes.items()))
            for node in sample:
                node.CreateDefaultDisplayNodes()
            for node in (sample.fixed_mask, sample.moving_mask):
                writing.show_outline(node)
            for node in (sample.fixed_points, sample.moving_points):
                node.GetDisplayNode().SetVisibility(False)  # they could be taken for targets
        return sample


class SampleMammogramsJob(Making):
    def __init__(self, scene: Scene) -> None:
        from guidedmorph.mammogram_phantom import mammogram_pair

        super().__init__(scene, mammogram_pair)

    def result(self) -> SampleMammograms:
        pair, scene = self._made.result(), self._scene
        as_loaded = np.diag([-pair.spacing_mm, -pair.spacing_mm, 1, 1])  # where Slicer puts any 2D file
        with writing.all_or_nothing(scene):
            folder = writing.add_folder(scene, _FOLDER)
            cc, mlo = (
                writing.add_to_folder(scene, _scan(Volume(film[None], Grid((1, *film.shape), as_loaded))), name, folder)
                for film, name in ((pair.cc, _("Sample CC")), (pair.mlo, _("Sample MLO")))
            )
            for node in (cc, mlo):
                writing.set_window(node, 0, max(pair.cc.max(), pair.mlo.max()))
        return SampleMammograms(cc, mlo, pair.cc_mass_xy.tolist(), pair.mlo_mass_xy.tolist())


def _scan(volume: Volume) -> Node:
    return writing.volume_node(volume, None)


def _landmarks(points: Points) -> Node:
    return writing.fill_points(slicer.vtkMRMLMarkupsFiducialNode(), points)
