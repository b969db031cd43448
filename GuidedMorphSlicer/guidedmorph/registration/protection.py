"""Where the images have no say, and tissue is carried with its surroundings so that a lesion's change stays visible.

A large change protects itself, by its mismatch. A small one would be absorbed without a trace, so a bright mass is
watched: once its volume departs from that of the tissue round it, it is held for the rest of the fit. A slight
departure is enough where the mass plainly has another size in the other scan.
"""

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry.blur import Blur
from guidedmorph.geometry.sampling import sample
from guidedmorph.geometry.space import Array
from guidedmorph.registration.comparison import Comparison
from guidedmorph.registration.field import Field, cofactors, jacobians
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
        self._held: Image | None = None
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

    def held(self, field: Field, lattice: Lattice) -> Tensor:
        """From 0 to 1 at each knot. What was held before stays held."""
        held = self._at_knots(field, *self._excluded)
        if self._held:
            same = self._held.grid is field.knots
            held = torch.maximum(held, self._held.values if same else self._held.on_parallel(field.knots))
        if any(self._masses):
            bright = self._at_knots(field, *self._masses)
            log_volume = cofactors(jacobians(field))[1].clamp(min=0.2).log()
            around = lattice.near(log_volume * (1 - bright)) / (lattice.near(1 - bright) + 0.01)
            core = lattice.next_door(bright**2)
            departure = (lattice.next_door(log_volume * bright**2) - around * core) / (core + 0.05)
            suspicion = ramp(departure.abs(), *_SUSPECT_LOG_VOLUME)
            if (unmet := self._unmet_log_volume(field, lattice)) is not None:
                begun = ramp(departure * unmet.sign(), *_BEGUN_LOG_VOLUME)
                suspicion = torch.maximum(suspicion, begun * ramp((departure + unmet).abs(), *_CHANGED_LOG_VOLUME))
            suspect = lattice.next_door(suspicion * bright)
            # Any suspicion holds the whole mass, and its rim, where the pull comes from.
            held = torch.maximum(held, ramp(suspect, 0.002, 0.02) * ramp(lattice.next_door(bright), 0.01, 0.15))
        self._held = Image(held, field.knots)
        return held

    def _unmet_log_volume(self, field: Field, lattice: Lattice) -> Tensor | None:
        """How much more the field would have to swell each mass, for it to match the moving scan's."""
        if not (term := self._both_masses):
            return None
        warped = term.through(self._affine_ras, field)
        near = Blur(term.fixed.grid, field.knots, _MASS_REACH_MM * lattice.stiffness.scale, term.weight.device)
        ours, theirs = (near(values * warped.weight) + 1e-3 for values in (term.fixed.values, warped.values))
        return (theirs / ours).log()

    def _at_knots(self, field: Field, fixed: Image | None, moving: Image | None) -> Tensor:
        found = fixed.on_parallel(field.knots) if fixed else torch.zeros_like(field.shift_mm[0])
        if moving:
            found = torch.maximum(found, sample(moving.values[None], field.places(self._affine_ras, moving.grid))[0])
        return found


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
