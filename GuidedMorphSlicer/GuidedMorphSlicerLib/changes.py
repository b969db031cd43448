"""What has become of a result's scans since they were registered."""

import zlib
from collections.abc import Iterator

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.transform import Registration, Transform
from GuidedMorphSlicerLib import reading
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.results import Result
from GuidedMorphSlicerLib.vtk_bridge import Node, VtkTransform

_GONE = {
    "fixed": _("The current scan of this result is no longer in the scene; load it and register again."),
    "moving": _("The prior scan of this result is no longer in the scene; load it and register again."),
}
_MOVED = {
    "fixed": _("The current scan has been moved or resampled since this result; register again."),
    "moving": _("The prior scan has been moved or resampled since this result; register again."),
}
_EDITED = {
    "fixed": _("The current scan's voxels have been edited since this result; register again."),
    "moving": _("The prior scan's voxels have been edited since this result; register again."),
}
_MOVED_MM = 0.01
_checksums: dict[int, int] = {}  # by modification time, which VTK never gives out twice


class RegisteredScan:
    """One side of a result: "fixed" or "moving"."""

    def __init__(self, result: Result, registration: Registration, side: str) -> None:
        forward, inverse = registration.forward, registration.inverse
        self.side, self.node = side, result.fixed if side == "fixed" else result.moving
        self.grid = forward.grid if side == "fixed" else inverse.grid
        # The node that lays this scan on the other, and the transform that it begins with.
        self.aligner: Node | None = result.inverse if side == "fixed" else result.node
        self._to_scan: Transform = inverse if side == "fixed" else forward

    def world_to_local(self) -> VtkTransform:
        """Its parent transforms as they were. Refuses a scan that is gone, or has moved in its own coordinates."""
        if self._is_gone:
            raise InputError(_GONE[self.side])
        transform = self._old_parents()
        matrix = bridge.matrix_if_linear(transform)
        if matrix is not None and not bridge.local_grid(self.node).matches(self.grid.moved(matrix)):
            raise InputError(_MOVED[self.side])
        return transform

    @property
    def has_moved(self) -> bool:
        """Whether Slicer now displays it anywhere but where it was registered."""
        if self._is_gone:
            return False
        then, now = self._old_parents(), reading.from_world(self.node)
        if (matrix := bridge.matrix_if_linear(now)) is not None:
            return not bridge.local_grid(self.node).matches(self.grid.moved(matrix))
        probes = np.vstack([self.grid.corners_ras, self.grid.centre_ras])
        return not np.allclose(bridge.mapped(then, probes), bridge.mapped(now, probes), rtol=0, atol=_MOVED_MM)

    def shares_parent_with(self, node: Node) -> bool:
        parent = self.node and self.node.GetParentTransformNode()
        return parent is not None and parent is node.GetParentTransformNode()

    def _old_parents(self) -> VtkTransform:
        if self.aligner is None:
            return reading.from_world(self.node)
        after_spline = bridge.parts_of(self.aligner.GetTransformFromParent())[1 if self._to_scan.field else 0 :]
        return bridge.chain(bridge.linear_transform(np.linalg.inv(self._to_scan.affine_ras)), *after_spline)

    @property
    def _is_gone(self) -> bool:
        return self.node is None or bridge.is_empty(self.node.GetImageData())


def registered_scans(result: Result, registration: Registration) -> Iterator[RegisteredScan]:
    return (RegisteredScan(result, registration, side) for side in ("fixed", "moving"))


def require_in_place(result: Result) -> None:
    """For placing points: a review draws the scans where they were registered, and other views where they are now."""
    if any(scan.has_moved for scan in registered_scans(result, result.registration())):
        raise InputError(_("A scan has been moved since this result; move it back or register again to place points."))


def checksum(scan: Node) -> int:
    image = scan.GetImageData()
    if (time := image.GetMTime()) not in _checksums:
        if len(_checksums) > 100:
            _checksums.clear()
        _checksums[time] = zlib.crc32(bridge.voxels_of(image).data)
    return _checksums[time]


def is_as_made(result: Result) -> bool:
    """Whether the warped scan still has the voxels that the registration gave it."""
    node = result.warped
    return bool(node and not bridge.is_empty(node.GetImageData()) and checksum(node) == result.kept("warped_checksum"))


def why_outdated(result: Result) -> str:
    """Why the verdict no longer describes the transform and the scans; empty if it does."""
    try:
        for scan in registered_scans(result, result.registration()):
            scan.world_to_local()
            if scan.side in result.checksums and result.checksums[scan.side] != checksum(scan.node):
                return _EDITED[scan.side]
    except InputError as error:
        return str(error)
    return ""
