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
from GuidedMorphSlicerLib.turns import take_turn
from GuidedMorphSlicerLib.vtk_bridge import VtkTransform

_VOXELS_A_STEP = 16_384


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

        reslice = vtk.vtkImageReslice()
        image.SetImageToWorldMatrix(vtk.vtkMatrix4x4())
        reslice.SetInputData(image)
        reslice.SetResliceTransform(
            bridge.chain(
                bridge.linear_transform(grid.ijk_to_ras),
                to_world.GetInverse(),
                bridge.linear_transform(local.grid.ras_to_ijk),
            )
        )
        reslice.SetInterpolationMode(vtk.VTK_RESLICE_NEAREST if is_labels else vtk.VTK_RESLICE_LINEAR)
        reslice.SetBackgroundLevel(0 if is_labels else image.GetScalarRange()[0])
        reslice.SetOutputOrigin(0, 0, 0)
        reslice.SetOutputSpacing(1, 1, 1)
        values = np.empty(grid.shape, local.values.dtype)
        self._outputs.append(values)
        self._work.append(_fill(values, reslice))
        return Volume(values, grid)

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


def _fill(values: Array, reslice: Any) -> Iterator[None]:
    slices, rows, columns = values.shape
    step = max(1, _VOXELS_A_STEP // columns)
    for k in range(slices):
        for j in range(0, rows, step):
            reslice.SetOutputExtent(0, columns - 1, j, min(j + step, rows) - 1, k, k)
            reslice.UpdateWholeExtent()
            values[k, j : j + step] = bridge.voxels_of(reslice.GetOutput())[0]
            yield
