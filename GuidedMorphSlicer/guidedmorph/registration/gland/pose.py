"""The start, and the rigid and affine fits of two outlines. A matrix takes a fixed point to a moving point."""

from itertools import permutations, product

import numpy as np
import torch

from guidedmorph.geometry.space import Array, nearest_turn, rotation, translation
from guidedmorph.registration.affine import AffineFit, Model
from guidedmorph.registration.dice import MultiscaleDice
from guidedmorph.registration.gland.outline import Outline
from guidedmorph.registration.scan import Image
from guidedmorph.registration.similarity import ImageTerm

_FITTED_SIGMAS_MM = (4.0, 2.0)
_JUDGED_MM = 2.5
_TIP_DEGREES = 27.0
_SIGNED = [np.eye(3)[list(order)] * signs for order in permutations(range(3)) for signs in product((1, -1), repeat=3)]
_QUARTER_TURNS = [matrix for matrix in _SIGNED[1:] if np.linalg.det(matrix) > 0]


class Pose:
    """Fits the smoothed masks, coarse to fine, where both scans show them."""

    def __init__(self, fixed: Outline, moving: Outline) -> None:
        self._centres_ras = [outline.interior_ras.mean(0) for outline in (fixed, moving)]
        self._axes_ras = fixed.grid.axes_ras
        masks = fixed.soft(), moving.soft()

        def term(voxel_mm: float, sigma_mm: float) -> ImageTerm:
            a, b = (mask.blurred(mask.grid.coarsened(voxel_mm * fixed.scale), sigma_mm * fixed.scale) for mask in masks)
            # Beyond its grid the moving mask is empty, which is not the same as unknown.
            return ImageTerm(a, _widened(b), torch.ones_like(a.values))

        self._fits = [AffineFit(term(1 + sigma / 2, sigma)) for sigma in _FITTED_SIGMAS_MM]
        self._judged = term(_JUDGED_MM, _JUDGED_MM / 2)
        self._dice = MultiscaleDice(self._judged.fixed.grid, fixed.inside.device)

    def centred(self, turn: Array) -> Array:
        """Turns by this 3x3 matrix, and takes one centre to the other."""
        matrix = np.eye(4)
        matrix[:3, :3] = turn
        return translation(self._centres_ras[1]) @ matrix @ translation(-self._centres_ras[0])

    def refined(self, start_ras: Array, model: Model) -> Array:
        for fit in self._fits:
            start_ras = fit.refined(start_ras, 6, model)
        return start_ras

    def dice(self, matrix_ras: Array) -> float:
        warped = self._judged.through(matrix_ras)
        return float(self._dice(warped.fixed.values * warped.weight, warped.values * warped.weight))

    def tipped(self, start_ras: Array) -> list[Array]:
        """Forward and back, as by a probe. Overlap does not lead a round gland that far."""
        centre = translation(self._centres_ras[1])
        return [centre @ rotation([way * _TIP_DEGREES, 0, 0]) @ np.linalg.inv(centre) @ start_ras for way in (1, -1)]

    def turned(self, start_ras: Array) -> list[Array]:
        """The best few fits from starts that mistake one of the ultrasound's axes for another, or for its reverse."""
        turns = (self._axes_ras @ turn @ np.linalg.inv(self._axes_ras) for turn in _QUARTER_TURNS)
        coarse = self._fits[0]
        starts = sorted((self.centred(start_ras[:3, :3] @ turn) for turn in turns), key=coarse.agreement)
        return [coarse.refined(start, 5, "rigid") for start in starts[-3:]]


def closest(fixed_ras: Array, moving_ras: Array, *, like_ras: Array | None = None) -> Array:
    """The affine map that best takes the points to their partners, or the best that is `like_ras` turned and moved."""
    ours, theirs = (points - points.mean(0) for points in (fixed_ras, moving_ras))
    matrix = np.eye(4)
    if like_ras is None:
        matrix[:3, :3] = np.linalg.lstsq(ours, theirs, rcond=None)[0].T
    else:
        matrix[:3, :3] = nearest_turn(theirs.T @ ours @ like_ras[:3, :3].T) @ like_ras[:3, :3]
    return translation(moving_ras.mean(0)) @ matrix @ translation(-fixed_ras.mean(0))


def degrees_between(first_ras: Array, second_ras: Array) -> float:
    turn = nearest_turn(first_ras[:3, :3] @ np.linalg.inv(second_ras[:3, :3]))
    return float(np.degrees(np.arccos(np.clip((np.trace(turn) - 1) / 2, -1, 1))))


def _widened(mask: Image) -> Image:
    wider = mask.grid.parallel([-6] * 3, mask.grid.size + 12)
    return Image(mask.on_parallel(wider), wider, mask.known_share().on_parallel(wider))
