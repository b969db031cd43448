"""Volumes under a non-linear parent, resampled a few rows at a time so that Slicer's interface stays alive."""

from collections import deque
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import slicer
import vtk

from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Volume
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.tabulating import tabulated
from GuidedMorphSlicerLib.turns import take_turn
from GuidedMorphSlicerLib.vtk_bridge import VtkImage, VtkTransform

_VOXELS_A_STEP = 32_768
_WORTH_A_TABLE = 400_000  # voxels


class Resampling:
    """Hands out volumes at once, and fills in their voxels as it is advanced."""

    def __init__(self) -> None:
        self._work: deque[Iterator[None]] = deque()
        self._outputs: list[Array] = []

    @property
    def done(self) -> bool:
        return not self._work

    def add(self, local: Volume, to_world: VtkTransform, is_labels: bool) -> Volume:
        """The volume where Slicer displays it, on its own lattice, extended to hold all of it."""
        image, to_world = bridge.oriented_image(local), bridge.frozen(to_world)
        bounds = [0.0] * 6
        to_indices = bridge.chain(to_world, bridge.linear_transform(local.grid.ras_to_ijk))
        slicer.vtkOrientedImageDataResample.TransformOrientedImageDataBounds(image, to_indices, bounds)
        first, last = np.floor(bounds[::2]), np.ceil(bounds[1::2])
        grid = local.grid.parallel(first, last - first + 1)

        found = Volume(np.empty(grid.shape, local.values.dtype), grid)
        image.SetImageToWorldMatrix(vtk.vtkMatrix4x4())
        self._outputs.append(found.values)
        self._work.append(_fill(found, image, to_world.GetInverse(), local.grid.ras_to_ijk, is_labels))
        return found

    def advance(self) -> bool:
        """Work for a moment, and say whether every volume is complete."""
        if self._work and take_turn(self._work[0]):
            self._work.popleft()
        return self.done

    def finish(self) -> None:
        while not self.advance():
            pass

    def detached(self, request: dict[str, Any]) -> dict[str, Any]:
        """The request with its own copy of any voxels that are a node's, if it must wait while the scene can change."""
        return request if self.done else deepcopy(request, {id(values): values for values in self._outputs})


def _fill(found: Volume, image: VtkImage, from_world: VtkTransform, to_ijk: Array, is_labels: bool) -> Iterator[None]:
    values = found.values
    if values.size > _WORTH_A_TABLE:
        from_world = tabulated(from_world, found.grid)
    way = bridge.chain(bridge.linear_transform(found.grid.ijk_to_ras), from_world, bridge.linear_transform(to_ijk))
    reslice = bridge.reslicer(image, way, 0 if is_labels else image.GetScalarRange()[0])
    if is_labels:
        reslice.SetInterpolationModeToNearestNeighbor()
    slices, rows, columns = values.shape
    step = max(1, _VOXELS_A_STEP // columns)
    for k in range(slices):
        for j in range(0, rows, step):
            reslice.SetOutputExtent(0, columns - 1, j, min(j + step, rows) - 1, k, k)
            reslice.UpdateWholeExtent()
            values[k, j : j + step] = bridge.voxels_of(reslice.GetOutput())[0]
            yield
