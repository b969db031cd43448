"""The two scans of a result, placed as they were when they were registered."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import vtk

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array
from guidedmorph.presets import PRESETS, Preset
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.changes import RegisteredScan, registered_scans
from GuidedMorphSlicerLib.prostate.fusion import GlandResult
from GuidedMorphSlicerLib.results import Result
from GuidedMorphSlicerLib.tabulating import tabulated
from GuidedMorphSlicerLib.vtk_bridge import Node, VtkImage, VtkTransform

_MATCH_SAMPLES = 36  # along each axis
# The brightest tenth is left out of the match, since a lesion's change lies there.
_MATCH_PERCENTILES = np.linspace(5, 90, 18)


@dataclass(frozen=True, eq=False)
class Scan:
    node: Node
    source: VtkImage  # the node's own voxels
    image: VtkImage  # the same, or their one channel
    ijk_to_local: Array
    world_to_local: VtkTransform  # a copy of its parent transforms, so that a later parent cannot warp an "original"
    grid: Grid  # in the world; under a non-linear parent, a box around the scan

    @classmethod
    def of(cls, scan: RegisteredScan) -> Scan:
        world_to_local, node = tabulated(bridge.frozen(scan.world_to_local()), scan.grid), scan.node
        assert node
        image, ijk_to_local = node.GetImageData(), bridge.matrix_from(node.GetIJKToRASMatrix)
        return cls(node, image, bridge.grey(image), ijk_to_local, world_to_local, scan.grid)

    @classmethod
    def in_world(cls, node: Node) -> Scan:
        """A volume that a result made, where it was made."""
        image, ijk_to_ras = node.GetImageData(), bridge.matrix_from(node.GetIJKToRASMatrix)
        return cls(node, image, image, ijk_to_ras, bridge.linear_transform(np.eye(4)), bridge.local_grid(node))

    def contains(self, point_ras: Array) -> bool:
        ijk = bridge.mapped(self._world_to_ijk(), point_ras[None])[0]
        first, last = np.reshape(self.image.GetExtent(), (3, 2)).T
        return bool(((ijk >= first - 0.5) & (ijk <= last + 0.5)).all())

    def sampled(self, grid: Grid, *through: VtkTransform) -> Array:
        """Its values where the voxels of a grid land after the transforms; NaN outside the scan."""
        whole = bridge.chain(bridge.linear_transform(grid.ijk_to_ras), *through, self._world_to_ijk())
        reslice = bridge.reslicer(self.image, whole, np.nan)
        reslice.SetOutputScalarType(vtk.VTK_FLOAT)
        reslice.SetOutputExtent([index for count in grid.size.tolist() for index in (0, count - 1)])
        reslice.Update()
        return bridge.voxels_of(reslice.GetOutput()).copy()

    def _world_to_ijk(self) -> VtkTransform:
        return bridge.chain(self.world_to_local, bridge.linear_transform(np.linalg.inv(self.ijk_to_local)))


class Scans:
    """`gain * moving + offset` is on the fixed scan's intensity scale."""

    def __init__(self, result: Result) -> None:
        self.registration = result.registration()
        forward = self.registration.forward
        self.fixed, self.moving = map(Scan.of, registered_scans(result, self.registration))
        self.preset = str(result.settings.get("preset"))
        self.fusion = GlandResult.of(result)
        linear = (
            self.fusion.earlier_stages if self.fusion else {"unregistered": np.eye(4), "affine": forward.affine_ras}
        )
        self.fixed_to_moving = {stage: bridge.linear_transform(matrix) for stage, matrix in linear.items()}
        self.fixed_to_moving["deformable"] = bridge.vtk_transform(forward)
        samples = forward.grid.coarsened(float(forward.grid.extent_mm.prod() ** (1 / 3) / _MATCH_SAMPLES))
        fixed, moving = self.fixed.sampled(samples), self.moving.sampled(samples, self.fixed_to_moving["deformable"])
        known = fixed[np.isfinite(fixed)]
        self.usual_range = np.percentile(known, [0.1, 99.9]) if known.size else np.array([0.0, 1.0])
        # Between phases, brightness is the signal.
        self.is_matched = not PRESETS.get(self.preset, Preset()).is_one_sitting
        scale = same_range if self.fusion else matched_scale
        self.gain, self.offset = scale(fixed, moving) if self.is_matched else (1.0, 0.0)
        self.unmatched = result.unmatched
        self.doubt = Scan.in_world(result.doubt) if result.doubt else None

    def to_moving(self, fixed_ras: Array) -> Array:
        return self.registration.fixed_to_moving(fixed_ras[None])[0]

    def to_fixed(self, moving_ras: Array) -> Array:
        return self.registration.moving_to_fixed(moving_ras[None])[0]


def same_range(fixed: Array, moving: Array) -> tuple[float, float]:
    """The gain and offset that let one window serve two modalities, whose values have nothing in common."""
    known = [values[np.isfinite(values)] for values in (fixed, moving)]
    if not all(values.size for values in known):
        return 1.0, 0.0
    to, start = (np.percentile(values, [0.1, 99.9]) for values in known)
    gain = float(np.ptp(to) / np.ptp(start)) if np.ptp(to) and np.ptp(start) else 1.0
    return gain, float(to[0] - gain * start[0])


def matched_scale(fixed: Array, moving: Array) -> tuple[float, float]:
    """The gain and offset that line up the percentiles of two aligned scans.

    A straight line, because matching whole histograms would give a lesion its old brightness back.
    """
    both = np.isfinite(fixed) & np.isfinite(moving)
    if not both.any():
        return 1.0, 0.0
    scans = fixed[both].astype(float), moving[both].astype(float)
    # Air can fill most of a scan, so tissue gets percentiles of its own.
    tissue = (scans[0] >= scans[0].mean()) & (scans[1] >= scans[1].mean())
    to, start = (
        np.concatenate([np.percentile(part, _MATCH_PERCENTILES) for part in (values, values[tissue]) if part.size])
        for values in scans
    )
    gain = float(to.std() / start.std()) if to.std() > 0 and start.std() > 0 else 1.0
    return gain, float(to.mean() - gain * start.mean())
