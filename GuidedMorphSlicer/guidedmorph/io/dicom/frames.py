"""One picture of a file, and what its tags say of its place and time."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from guidedmorph.geometry.space import Array
from guidedmorph.io.dicom.instances import DamagedError, Instance, Tags, with_groups

_CENTIMETRES = 3


@dataclass(frozen=True, eq=False, repr=False)
class Frame:
    instance: Instance
    index: int  # in its file, from 0
    tags: Tags  # the file's, and over them the frame's own

    def first_of(self, *keywords: str) -> Any:
        return next((self.tags[keyword] for keyword in keywords if keyword in self.tags), None)

    @property
    def shape(self) -> tuple[int, int]:
        return self.tags["Rows"], self.tags["Columns"]

    @property
    def is_in_patient(self) -> bool:
        """An Enhanced US Volume may give places in the probe's own frame alone."""
        return "ImagePositionPatient" in self.tags and "ImageOrientationPatient" in self.tags

    @property
    def frame_of_reference(self) -> str | None:
        return self.tags.get("FrameOfReferenceUID")

    @property
    def position_lps(self) -> tuple[float, ...] | None:
        return _numbers(self.first_of("ImagePositionPatient", "ImagePositionVolume"), 3)

    @property
    def orientation_lps(self) -> tuple[float, ...] | None:
        """The directions of the axes i and j."""
        return _numbers(self.first_of("ImageOrientationPatient", "ImageOrientationVolume"), 6)

    @property
    def spacing_mm(self) -> tuple[float, ...] | None:
        """Along i and j. DICOM gives the distance between rows, which is along j, first."""
        tags = self.tags
        if stated := _numbers(tags.get("PixelSpacing"), 2):
            return stated[::-1] if min(stated) > 0 else None
        if tags.get("PhysicalUnitsXDirection") == tags.get("PhysicalUnitsYDirection") == _CENTIMETRES:
            steps_cm = _numbers((tags.get("PhysicalDeltaX", 0), tags.get("PhysicalDeltaY", 0)), 2)
            return tuple(10 * abs(step) for step in steps_cm) if steps_cm and all(steps_cm) else None
        return None

    @property
    def rescale(self) -> tuple[float, float]:
        return self.tags.get("RescaleSlope") or 1.0, self.tags.get("RescaleIntercept") or 0.0

    @property
    def acquired_s(self) -> float | None:
        """On a clock that starts anywhere."""
        whole = self.first_of("FrameAcquisitionDateTime", "AcquisitionDateTime") or ""
        day, clock = whole[:8], whole[8:]
        if not clock or ("FrameAcquisitionDateTime" not in self.tags and "AcquisitionTime" in self.tags):
            day, clock = self.tags.get("AcquisitionDate", ""), self.tags.get("AcquisitionTime", "")
        if not (parts := re.match(r"(\d\d):?(\d\d):?(\d\d(?:\.\d+)?)?", clock)):
            return None
        try:
            days = date.fromisoformat(day).toordinal()
        except ValueError:
            days = 0
        return 86400 * days + 3600 * int(parts[1]) + 60 * int(parts[2]) + float(parts[3] or 0)


def frames_of(instance: Instance) -> list[Frame]:
    instance, groups = with_groups(instance)
    tags = instance.tags
    if instance.frame_count > 1 and not groups:  # one position for the whole file places its first frame alone
        tags = {keyword: value for keyword, value in tags.items() if keyword != "ImagePositionPatient"}
    frames = [Frame(instance, index, tags | groups[index] if groups else tags) for index in range(instance.frame_count)]
    for frame in frames if groups else frames[:1]:
        if not _numbers(frame.rescale, 2):
            raise DamagedError
    return frames


def axes_lps(frame: Frame) -> Array | None:
    """The unit vectors of i, j and the slice's normal, as columns. None if the tags give no two perpendicular ones."""
    if not frame.orientation_lps:
        return None
    plane = np.reshape(frame.orientation_lps, (2, 3))
    if np.abs(plane).max() > 1.01 or not np.allclose(plane @ plane.T, np.eye(2), atol=0.01):
        return None
    axes = np.column_stack([*plane, np.cross(*plane)])
    return axes / np.linalg.norm(axes, axis=0)


def _numbers(value: Any, count: int) -> tuple[float, ...] | None:
    is_valid = isinstance(value, tuple) and len(value) == count
    return value if is_valid and all(isinstance(n, float | int) and abs(n) < 1e12 for n in value) else None
