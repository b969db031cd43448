"""Each outlined lesion's enhancement curve, before and after motion correction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from guidedmorph.geometry.compose import is_unmoved
from guidedmorph.geometry.masks import lesion_masks, volume_mm3, voxels_ras
from guidedmorph.geometry.sampling import CPU
from guidedmorph.geometry.volume import Segmentation, Volume
from guidedmorph.quality.figures import figure
from guidedmorph.quality.lesions import enhancement_percent, mean_intensity
from guidedmorph.registration.labels import warp_segmentation
from guidedmorph.series.types import Series

_TRACED_POINTS = 5000


class Curves:
    """Made from the original phases, which need not be kept afterwards."""

    def __init__(self, lesions: Segmentation, phases: Sequence[Volume], baseline: int) -> None:
        self._lesions = lesions
        self._before = {
            segment: (volume_mm3(mask), _curve(phases, baseline, mask, [True] * len(phases)))
            for segment, mask in lesion_masks(lesions).items()
        }

    def rows(self, series: Series, drawn_on: int) -> list[dict[str, Any]]:
        """Lesions are numbered, because a segment's name may identify a patient."""
        outlines, to_drawn = self._lesions, series.registrations[drawn_on].forward
        if not is_unmoved(to_drawn):
            outlines = warp_segmentation(outlines, to_drawn, "distance", CPU)
        masks, rows = lesion_masks(outlines), []
        for segment, (size_mm3, before) in self._before.items():
            after = ratios = None
            if mask := masks.get(segment):
                points_ras = voxels_ras(mask, _TRACED_POINTS)
                points_ras = points_ras[to_drawn.grid.contains(points_ras)]
                traced = [(*found.forward.linearised(points_ras), found.inverse.grid) for found in series.registrations]
                whole = [len(at) > 0 and bool(grid.contains(at).all()) for at, _, grid in traced]
                after = _curve(series.phases, series.baseline, mask, whole)
                ratios = [np.linalg.det(slope).mean() if len(slope) else np.nan for _, slope, _ in traced]
            rows.append(
                {
                    "lesion": self._lesions.segments.index(segment) + 1,
                    "volume_mm3": figure(size_mm3),
                    "before": before,
                    "after": after,
                    "volume_change_percent": ratios and [figure(100 / ratio - 100) for ratio in ratios],
                }
            )
        return rows


def _curve(phases: Sequence[Volume], baseline: int, mask: Volume, whole: Sequence[bool]) -> dict[str, Any]:
    """`whole` says of each phase whether it holds all of the lesion."""
    return {
        "mean": [figure(mean_intensity(scan, mask)) if has else None for scan, has in zip(phases, whole, strict=True)],
        "enhancement_percent": [
            figure(enhancement_percent(scan, phases[baseline], mask)) if has and whole[baseline] else None
            for scan, has in zip(phases, whole, strict=True)
        ],
    }
