"""The deformable stages, coarse to fine: stage 1 on the whole organ, stage 2 under guidance."""

from collections.abc import Iterator
from itertools import islice, repeat

import torch
from torch import Tensor

from guidedmorph.geometry.separable import cubic
from guidedmorph.geometry.space import Array
from guidedmorph.presets import PRESETS, Level
from guidedmorph.registration.comparison import Comparison
from guidedmorph.registration.deformable import FieldFit
from guidedmorph.registration.field import Field
from guidedmorph.registration.guidance import Guidance, alphas, automatic_guidance
from guidedmorph.registration.penalties import Stiffness
from guidedmorph.registration.scan import Image
from guidedmorph.registration.similarity import ImageTerm, is_as_good
from guidedmorph.settings import Settings

_CLOSE_MM = 4.0  # levels finer than this start within a voxel or so of the answer
_LEAST_KNOT_VOXELS = 3
_CLEAR_GAIN = 0.05  # in correlation


class Stages:
    """Holds the one field that every level improves."""

    def __init__(self, comparison: Comparison, affine_ras: Array, settings: Settings) -> None:
        self._comparison, self._affine_ras, self._settings = comparison, affine_ras, settings
        self._preset = PRESETS[settings.preset]
        self.region = comparison.automatic
        self.field = Field.zero(self.region.block, comparison.device)
        self._is_needed = False

    def whole_organ(self) -> None:
        for level in self._preset.stage1:
            self._solve(level, Guidance(None), repeat(0.0))

    def guided(self, guidance: Guidance | None) -> None:
        levels = self._preset.stage2
        schedule = iter(alphas(self._settings, sum(level.iterations for level in levels)))
        voxel_mm = self._comparison.voxel_mm(levels[0].voxel_mm)
        guidance = guidance or automatic_guidance(self._comparison, voxel_mm, self._settings)
        for level in levels:
            self._solve(level, guidance, schedule)

    def _term(self, voxel_mm: float) -> ImageTerm:
        if self._settings.similarity == "correlation":
            return self._comparison.correlation(voxel_mm, self.region)
        return self._comparison.squared_error(voxel_mm, self.region, self._affine_ras)

    def _solve(self, level: Level, guidance: Guidance, schedule: Iterator[float]) -> None:
        comparison, smoothness = self._comparison, self._settings.smoothness
        scale, voxel_mm = comparison.scale, comparison.voxel_mm(level.voxel_mm)
        self.region = comparison.region(voxel_mm)
        block = self.region.block
        # A scan coarser than the level holds less evidence, so it gets fewer knots and a stiffer field.
        coarser = voxel_mm / (level.voxel_mm * scale)
        knots = block.covering(block.corners_ras, max(level.knot_mm * scale, _LEAST_KNOT_VOXELS * voxel_mm), beyond=1)
        stiffness = Stiffness(
            bending_mm2=smoothness * self._preset.bending_mm2 * scale**2 * coarser**0.5,
            volume=smoothness * self._preset.volume_stiffness_mm * scale / voxel_mm,
            barrier=(scale / voxel_mm) ** 2,
            scale=scale,
        )
        term = self._term(voxel_mm)
        fit = FieldFit(knots, term.fixed.grid, self._affine_ras, stiffness, comparison.device)
        self.field = self.field.refitted(knots)
        self._drop_if_idle(term)
        mask, outlines = self._guides(term, guidance)
        # Guidance shares the weight out anew and adds none, so that it does not act as a loss of smoothness.
        covered = 0.0 if mask is None else (mask * term.weight).sum() / term.weight.sum().clamp(min=1e-9)
        for alpha in islice(schedule, level.iterations):
            terms = [term]
            if mask is not None:
                terms = [term.reweighted((mask * alpha).add_(1).mul_(term.weight).div_(1 + alpha * covered))]
            if outlines:
                terms.append(outlines.reweighted(outlines.weight * alpha))
            self.field = fit.stepped(self.field, terms, level.outlier, is_close=level.voxel_mm < _CLOSE_MM)

    def _drop_if_idle(self, term: ImageTerm) -> None:
        """A coarse level also fits its own aliasing, by sliding along edges where no finer level could undo it."""
        if self._is_needed or not self.field.shift_mm.any():
            return
        still = Field(torch.zeros_like(self.field.shift_mm), self.field.knots)
        bases = cubic(still.knots, term.fixed.grid, self._comparison.device)
        without, with_ = (
            1 - term.agreement(field.places(self._affine_ras, term.moving.grid), bases)[0]
            for field in (still, self.field)
        )
        self._is_needed = without - with_ > _CLEAR_GAIN
        if is_as_good(without, with_):
            self.field = still

    def _guides(self, term: ImageTerm, guidance: Guidance) -> tuple[Tensor | None, ImageTerm | None]:
        """The guidance mask on the term's fixed grid, and the term that matches outlines if there are two."""
        fixed, moving = (
            mask and Image(mask.on_parallel(image.grid), image.grid)
            for mask, image in ((guidance.fixed, term.fixed), (guidance.moving, term.moving))
        )
        if fixed:
            return fixed.values, self._comparison.term(fixed, moving, self.region) if moving else None
        if not moving:
            return None, None
        grid, device = term.fixed.grid, self._comparison.device
        carrier = ImageTerm(term.fixed, moving, torch.ones_like(term.weight))
        carried, is_inside = carrier.warped(
            self.field.places(self._affine_ras, moving.grid), cubic(self.field.knots, grid, device)
        )
        return carried * is_inside, None
