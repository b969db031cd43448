"""Which way the two views face, and how large the breast is in them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import vtk

from guidedmorph.geometry.space import Array
from GuidedMorphSlicerLib.mammography.films import Film
from GuidedMorphSlicerLib.review.helpers import Helpers
from GuidedMorphSlicerLib.review.views import View

_MARGIN = 1.12
_ALIKE = 1.6  # breasts that differ more in size were not stored at one scale


class Framing:
    def __init__(self, helpers: Helpers, views: Mapping[str, View], films: Mapping[str, Film]) -> None:
        self._views, self._films = views, films
        self._axes: dict[str, Array] = {}
        self._outlines_ras: dict[str, Array] = {}
        self._fitted: tuple[list[Any], list[Any]] | None = None  # until the user zooms or pans
        for view in views.values():
            helpers.observe(view.slice, vtk.vtkCommand.ModifiedEvent, self._moved)

    def face(self, found: Mapping[str, Mapping[str, Any]]) -> None:
        """A right breast has its chest wall on the right; lateral and superior are up."""
        side, before = found["cc"]["side"] or found["cc"]["chest_wall"], dict(self._axes)
        for kind, film in self._films.items():
            is_mirrored, is_upended = found[kind]["chest_wall"] != side, found[kind]["top"] in ("medial", "inferior")
            right, up = film.steps_ras * [[-1 if is_mirrored else 1], [1 if is_upended else -1]]
            normal = np.cross(right, up)
            axes = np.stack([right, np.cross(normal, right), normal], axis=1)
            self._axes[kind] = axes / np.linalg.norm(axes, axis=0)
            self._outlines_ras[kind] = film.to_ras(found[kind]["outline_xy"])
        if not (before and all(np.array_equal(before[kind], axes) for kind, axes in self._axes.items())):
            self._fit()

    def _fit(self) -> None:
        """At one magnification, so that sizes compare."""
        self._fitted = None
        outlines = {kind: ras @ self._axes[kind] for kind, ras in self._outlines_ras.items()}
        mm_per_dot = {
            kind: (np.ptp(outline, axis=0)[:2] / self._views[kind].slice.GetDimensions()[:2]).max()
            for kind, outline in outlines.items()
        }
        widest = max(mm_per_dot.values())
        for kind, view in self._views.items():
            matrix, axes, outline = np.eye(4), self._axes[kind], outlines[kind]
            matrix[:3, :3], matrix[:3, 3] = axes, axes @ (outline.min(0) + outline.max(0)) / 2
            scale = widest if widest < _ALIKE * mm_per_dot[kind] else mm_per_dot[kind]
            view.place(matrix, _MARGIN * scale * view.slice.GetDimensions()[0])
        self._fitted = self._now()

    def _now(self) -> tuple[list[Any], list[Any]]:
        views = self._views.values()
        return [view.slice.GetDimensions() for view in views], [view.placement() for view in views]

    def _moved(self) -> None:
        """The application resizes the views some time after the layout has changed."""
        if self._fitted and (now := self._now()) != self._fitted:
            if now[0] != self._fitted[0]:
                self._fit()
            else:
                self._fitted = None
