"""Volumes as sequences, each with a proxy node that a browser plays."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import get_vtk_array_type

from guidedmorph.geometry.volume import Volume
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib import writing
from GuidedMorphSlicerLib.turns import pieces
from GuidedMorphSlicerLib.vtk_bridge import Node, Scene

type Window = tuple[float, float]  # the values shown as black and as white

_WINDOW_SAMPLES = 50_000


def index_values(times_s: Sequence[float] | None, count: int) -> list[str]:
    return [f"{time_s:.12g}" for time_s in times_s or range(count)]


def filling(sequence: Node, volumes: dict[int, Volume], times_s: Sequence[float] | None, count: int) -> Iterator[None]:
    """Move the volumes, by phase, into a sequence that is not yet in a scene, a piece at each step."""
    sequence.SetIndexName("time" if times_s else "frame")
    sequence.SetIndexUnit("s" if times_s else "")
    values = index_values(times_s, count)
    for phase in list(volumes):
        volume = volumes.pop(phase)
        frame = sequence.SetDataNodeAtValue(slicer.vtkMRMLScalarVolumeNode(), values[phase])  # which copies: empty
        frame.SetIJKToRASMatrix(bridge.vtk_matrix(volume.grid.ijk_to_ras))
        image = vtk.vtkImageData()
        image.SetDimensions(*volume.grid.size)
        image.AllocateScalars(get_vtk_array_type(volume.values.dtype), 1)
        for piece in pieces(volume.values):
            bridge.voxels_of(image)[piece] = volume.values[piece]
            yield
        frame.SetAndObserveImageData(image)


def highest(volumes: Mapping[int, Volume]) -> float:
    """Of the absolute values, but for a few."""
    found = [0.0]
    for volume in volumes.values():
        step = max(1, round((volume.values.size / _WINDOW_SAMPLES) ** (1 / 3)))
        sample = np.nan_to_num(volume.values[::step, ::step, ::step].astype(float), posinf=0, neginf=0)
        found.append(float(np.percentile(np.abs(sample), 99.9)))
    return max(found) or 1.0


def add_browser(scene: Scene, name: str) -> Node:
    browser = slicer.vtkMRMLSequenceBrowserNode()
    browser.SetName(scene.GenerateUniqueName(name))
    return scene.AddNode(browser)


def add_sequence(browser: Node, sequence: Node, name: str, folder: int, window: Window) -> Node:
    """Sequences of one browser must have the same index values."""
    scene = browser.GetScene()
    sequence.SetName(scene.GenerateUniqueName(f"{name} sequence"))
    scene.AddNode(sequence)
    proxy = writing.add_to_folder(scene, sharing(sequence.GetNthDataNode(0)), name, folder)
    writing.set_window(proxy, *window)
    modifying = browser.StartModify()  # or Slicer would make a proxy of its own, with a copy of the voxels
    browser.AddProxyNode(proxy, sequence, False)
    browser.SetSaveChanges(sequence, True)  # as the DICOM importer does: playing then copies no voxels
    browser.SetSelectedItemNumber(0)
    browser.EndModify(modifying)
    return sequence


def sharing(frame: Node) -> Any:
    node = slicer.vtkMRMLScalarVolumeNode()
    node.CopyOrientation(frame)
    node.SetAndObserveImageData(frame.GetImageData())
    return node
