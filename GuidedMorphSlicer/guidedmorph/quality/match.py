"""How well two scans agree, as the solver saw them."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Match:
    overlap: float  # the share of the fitted region, or of the moving scan if that is smaller, that both have
    correlation_before: float  # of local texture in that region, as the scans lay; from -1 to 1
    correlation_after: float
    correlation_inside: float  # afterwards, away from the skin and from air
    doubtful_share: float = 0.0  # of that tissue, where its own neighbourhood correlates poorly
    inverted_contrast: bool = False
    excluded_share: float = 0.0  # of the region's tissue, which exclusions and lesion outlines hide in either scan
    scan_voxels: float = math.inf  # of the scan that has fewer
