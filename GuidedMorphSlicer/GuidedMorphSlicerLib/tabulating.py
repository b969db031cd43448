"""A quick stand-in for a warp that Slicer can only invert point by point, which takes it a microsecond or two each."""

import numpy as np
import slicer

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.vtk_bridge import VtkTransform

TOLERANCE_MM = 0.01  # that of Slicer's own inversion
_FIRST_STEP_MM = 10.0
_MOST_SAMPLES = 250_000
_PROBES = 2000


def tabulated(transform: VtkTransform, region: Grid) -> VtkTransform:
    """The same map throughout the region, from a table; or the transform itself, if it is quick or too rough."""
    if not any(part.IsA("vtkWarpTransform") and part.GetInverseFlag() for part in bridge.parts_of(transform)):
        return transform
    corners_ras = region.corners_ras
    # Beyond its edge a table repeats a shift, so any turn is left to a matrix, or the scan could show a second time.
    matrix = np.eye(4)
    matrix[:3] = np.linalg.lstsq(np.c_[corners_ras, np.ones(8)], bridge.mapped(transform, corners_ras), rcond=None)[0].T
    rest = bridge.chain(transform, bridge.linear_transform(np.linalg.pinv(matrix)))
    probes_ras = region.to_ras(np.random.default_rng(0).random((_PROBES, 3)) * region.size - 0.5)
    steps_mm = np.full(3, _FIRST_STEP_MM)
    while (nodes := region.covering(corners_ras, steps_mm, beyond=1)).size.prod() <= _MOST_SAMPLES:
        shifts_mm = bridge.mapped(rest, points_ras := nodes.voxel_centres_ras()).reshape(points_ras.shape) - points_ras
        # Between two nodes, a smooth curve leaves its chord by an eighth of the second difference.
        errors_mm = np.array([np.abs(np.diff(shifts_mm, 2, axis)).max() / 8 for axis in (2, 1, 0)])
        if not np.isfinite(errors_mm).all():
            break
        if errors_mm.max() > TOLERANCE_MM:
            steps_mm *= np.where(errors_mm > TOLERANCE_MM, 0.8 * np.sqrt(TOLERANCE_MM / errors_mm.clip(1e-9)), 1)
            continue
        table = bridge.chain(_table(shifts_mm, nodes), bridge.linear_transform(matrix))
        if np.abs(bridge.mapped(table, probes_ras) - bridge.mapped(transform, probes_ras)).max() <= TOLERANCE_MM:
            return table
        steps_mm /= 2
    return transform


def _table(shifts_mm: Array, nodes: Grid) -> VtkTransform:
    table = slicer.vtkOrientedGridTransform()
    table.SetDisplacementGridData(bridge.vectors_on(table, shifts_mm, nodes))
    table.SetInterpolationModeToLinear()
    return table
