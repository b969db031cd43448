"""What one visit brings to the lesion table. It stands apart so that reading a job does not load SciPy."""

from dataclasses import dataclass

from guidedmorph.geometry.volume import Segmentation, Volume


@dataclass(frozen=True, eq=False)
class Visit:
    scan: Volume
    lesions: Segmentation  # one segment for each lesion
    baseline: Volume | None = None  # before contrast
