"""Where the images have no say, and tissue is carried with its surroundings so that a lesion's change stays visible.

A large change protects itself, by its mismatch. A small one would be absorbed without a trace, so a bright mass is
watched: once its volume departs from that of the tissue round it, it is held for the rest of the fit. A slight
departure is enough where the mass plainly has another size in the other scan.
"""

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry.blur import Blur
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.sampling import sample_roughly
from guidedmorph.geometry.separable import cubic
from guidedmorph.geometry.space import Array
from guidedmorph.registration.comparison import Comparison
from guidedmorph.registration.field import Field, Placing, cofactors, derivatives, with_identity
from guidedmorph.registration.penalties import Lattice
from guidedmorph.registration.region import ramp
from guidedmorph.registration.scan import Image
from guidedmorph.registration.similarity import ImageTerm

_MASS_VOXEL_MM = 3.2  # blurs vessels and skin away
_BRIGHT = (0.88, 0.97)  # of the brightest tissue
_MOST_BRIGHT_SHARE = 0.08  # of the region: if more is nearly as bright, that is unsuppressed fat
_SUSPECT_LOG_VOLUME = (0.16, 0.2)
_BEGUN_LOG_VOLUME, _CHANGED_LOG_VOLUME = (0.02, 0.04), (0.3, 0.35)
_MASS_REACH_MM = 12.0


class Protection:
    def __init__(self, comparison: Comparison, affine_ras: Array, *, watches_masses: bool) -> None:
        self._affine_ras = affine_ras
        self._excluded = comparison.fixed.excluded, comparison.moving.excluded
        self._masses: tuple[Image | None, Image | None] = (None, None)
        none = Field.zero(comparison.fixed.grid, comparison.device)
        self._held = Image(none.shift_mm[0], none.knots)
        self._both_masses: ImageTerm | None = None
        if watches_masses:
            voxel_mm, weight = comparison.voxel_mm(_MASS_VOXEL_MM), comparison.automatic.weight
            fixed, moving = comparison.fixed.level(voxel_mm), comparison.moving.level(voxel_mm)
            self._masses = (
                _bright_masses(fixed, weight.on_parallel(fixed.grid)),
                _bright_masses(moving, weight.on_any(moving.grid.moved(np.linalg.inv(affine_ras)))),
            )
            if (ours := self._masses[0]) and (theirs := self._masses[1]):
                grid = ours.grid.coarsened(1.8 * voxel_mm)  # only their sums are compared
                coarse = Image(ours.on_parallel(grid), grid)
                self._both_masses = ImageTerm(coarse, theirs, torch.ones_like(coarse.values))

    def begin_level(self, knots: Grid, lattice: Lattice) -> None:
        """What was held before stays held."""
        self._lattice, device = lattice, self._held.values.device
        held, excluded = self._held.on_parallel(knots), self._excluded[0]
        self._held = Image(torch.maximum(held, excluded.on_parallel(knots)) if excluded else held, knots)
        self._fixed_masses = self._masses[0].on_parallel(knots) if self._masses[0] else torch.zeros_like(held)
        self._placings = {
            moving: Placing(knots, self._affine_ras, moving.grid, device)
            for moving in (self._excluded[1], self._masses[1])
            if moving
        }
        if self._both_masses:
            grid = self._both_masses.fixed.grid
            self._bases = cubic(knots, grid, device)
            self._round_knots = Blur(grid, knots, _MASS_REACH_MM * lattice.stiffness.scale, device)

    def held(self, shift_mm: Tensor) -> Tensor:
        """From 0 to 1 at each knot."""
        held = self._with_moving(self._held.values, self._excluded[1], shift_mm)
        if any(self._masses):
            lattice, bright = self._lattice, self._with_moving(self._fixed_masses, self._masses[1], shift_mm)
            log_volume = cofactors(with_identity(derivatives(shift_mm, lattice.slopes)))[1].clamp(min=0.2).log()
            around = lattice.near(log_volume * (1 - bright)) / (lattice.near(1 - bright) + 0.01)
            core = lattice.next_door(bright**2)
            departure = (lattice.next_door(log_volume * bright**2) - around * core) / (core + 0.05)
            suspicion = ramp(departure.abs(), *_SUSPECT_LOG_VOLUME)
            if (unmet := self._unmet_log_volume(shift_mm)) is not None:
                begun = ramp(departure * unmet.sign(), *_BEGUN_LOG_VOLUME)
                suspicion = torch.maximum(suspicion, begun * ramp((departure + unmet).abs(), *_CHANGED_LOG_VOLUME))
            suspect = lattice.next_door(suspicion * bright)
            # Any suspicion holds the whole mass, and its rim, where the pull comes from.
            held = torch.maximum(held, ramp(suspect, 0.002, 0.02) * ramp(lattice.next_door(bright), 0.01, 0.15))
        self._held = Image(held, self._held.grid)
        return held

    def _unmet_log_volume(self, shift_mm: Tensor) -> Tensor | None:
        """How much more the field would have to swell each mass, for it to match the moving scan's."""
        if not (term := self._both_masses):
            return None
        warped = term.at(self._placings[term.moving](shift_mm), self._bases)
        ours, theirs = (self._round_knots(x * warped.weight) + 1e-3 for x in (term.fixed.values, warped.values))
        return (theirs / ours).log()

    def _with_moving(self, at_knots: Tensor, moving: Image | None, shift_mm: Tensor) -> Tensor:
        if not moving:
            return at_knots
        return torch.maximum(at_knots, sample_roughly(moving.values, self._placings[moving](shift_mm)))


def _bright_masses(image: Image, weight: Tensor) -> Image | None:
    in_region = image.values[weight > 0.5]
    if not len(in_region) or (top := brightest(in_region)) <= 0:
        return None
    if (in_region > 0.75 * top).float().mean() > _MOST_BRIGHT_SHARE:
        return None
    bright = Image(ramp(image.values / top, *_BRIGHT), image.grid).blurred(image.grid, 2 * image.blur_mm)
    return Image(ramp(bright.values, 0, 1 / 3), image.grid)


def brightest(values: Tensor) -> Tensor:
    return values.topk(1 + len(values) // 2000, sorted=False).values.min()
