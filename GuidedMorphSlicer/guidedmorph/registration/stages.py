"""The deformable stages, coarse to fine: stage 1 on the whole organ, stage 2 under guidance."""

from collections.abc import Iterator
from itertools import islice, repeat

import torch
from torch import Tensor

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array
from guidedmorph.presets import PRESETS, Level
from guidedmorph.registration import contrast, similarities
from guidedmorph.registration.comparison import Comparison
from guidedmorph.registration.deformable import FieldFit
from guidedmorph.registration.field import Field
from guidedmorph.registration.guidance import Guidance, alphas, automatic_guidance
from guidedmorph.registration.penalties import Stiffness
from guidedmorph.registration.points import PointTerm
from guidedmorph.registration.protection import Protection
from guidedmorph.registration.scan import Image
from guidedmorph.registration.similarity import ImageTerm, is_as_good
from guidedmorph.settings import Settings
from guidedmorph.threads import give_back_memory

_CLOSE_MM = 4.0  # levels finer than this start within a voxel or so of the answer
_LEAST_KNOT_VOXELS = 3
_CLEAR_GAIN = 0.05  # in correlation


class Stages:
    """Holds the one field that every level improves."""

    def __init__(
        self,
        comparison: Comparison,
        affine_ras: Array,
        settings: Settings,
        points: PointTerm | None,
        inverted: contrast.InvertedContrast | None = None,
    ) -> None:
        self._comparison, self._settings, self._points = comparison, settings, points
        self._preset = PRESETS[settings.preset]
        self._affine_ras, self.inverted = affine_ras, inverted
        self.region = comparison.automatic
        self.field = Field.zero(self.region.block, comparison.device)
        self._protection = Protection(
            comparison, affine_ras, watches_masses=not (self._preset.is_one_sitting or inverted)
        )
        self._is_needed = bool(points or inverted)

    def whole_organ(self, levels: tuple[Level, ...]) -> float:
        """Returns the correlation that it reached."""
        for level in levels:
            term = self._solve(level, Guidance(None), repeat(0.0))
        return term.through(self._affine_ras, self.field).correlation

    def guided(self, guidance: Guidance | None) -> None:
        levels = self._preset.stage2
        schedule = iter(alphas(self._settings, sum(level.iterations for level in levels)))
        if not guidance:
            voxel_mm = self._comparison.voxel_mm(levels[0].voxel_mm)
            guidance = (
                Guidance(None) if self.inverted else automatic_guidance(self._comparison, voxel_mm, self._settings)
            )
        for level in levels:
            if level is levels[-1]:
                give_back_memory()
            self._solve(level, guidance, schedule)

    def knots(self, level: Level, block: Grid) -> Grid:
        least_mm = _LEAST_KNOT_VOXELS * self._voxel_mm(level)
        return block.covering(block.corners_ras, max(level.knot_mm * self._comparison.scale, least_mm), beyond=1)

    def _voxel_mm(self, level: Level) -> float:
        return self._comparison.voxel_mm(max(level.voxel_mm, contrast.FINEST_MM if self.inverted else 0))

    def _solve(self, level: Level, guidance: Guidance, schedule: Iterator[float]) -> ImageTerm:
        voxel_mm, inverted = self._voxel_mm(level), self.inverted
        self.region = self._comparison.region(voxel_mm)
        self.field = self.field.refitted(self.knots(level, self.region.block))
        compared = term = self._term(voxel_mm)
        self._drop_if_idle(term)
        mask, guides = self._guides(term, guidance)
        outlines = [inverted.outlines(voxel_mm, self.region)] if inverted else []
        terms = [each for each in (term, *outlines, guides) if each]
        fit = FieldFit(self.field.knots, terms, self._affine_ras, self._stiffness(level))
        self._protection.begin_level(self.field.knots, fit.lattice)
        # Guidance shares the weight out anew and adds none, so that it does not act as a loss of smoothness.
        covered = 0.0 if mask is None else mask.flatten() @ term.weight.flatten() / term.weight.sum().clamp(min=1e-9)
        for number, alpha in enumerate(islice(schedule, level.iterations)):
            if number % 2 == 0:
                if inverted and inverted.is_signed(voxel_mm):
                    term = inverted.with_local_signs(compared, compared.through(self._affine_ras, self.field))
                held = self._protection.held(self.field.shift_mm)
            weight = Image((1 - held) / (1 + alpha * covered), self.field.knots).on_parallel(term.fixed.grid)
            weight *= term.weight
            if mask is not None:
                weight.addcmul_(weight, mask, value=alpha)
            terms = [term.reweighted(weight), *outlines]
            if guides:
                terms.append(guides.reweighted(guides.weight * alpha))
            is_close = level.voxel_mm < _CLOSE_MM and not inverted
            self.field = fit.stepped(self.field, terms, self._points, held, level.outlier, is_close=is_close)
            del weight, terms  # before the next ones are made, at what is the job's peak of memory
        return term

    def _term(self, voxel_mm: float) -> ImageTerm:
        if self.inverted:
            return self.inverted.texture(voxel_mm, self.region)
        return similarities.term(self._settings.similarity, self._comparison, voxel_mm, self.region, self._affine_ras)

    def _stiffness(self, level: Level) -> Stiffness:
        scale, voxel_mm, smoothness = self._comparison.scale, self._voxel_mm(level), self._settings.smoothness
        # A scan coarser than the level holds less evidence, so it gets a stiffer field.
        coarser = voxel_mm / (level.voxel_mm * scale)
        return Stiffness(
            bending_mm2=smoothness * self._preset.bending_mm2 * scale**2 * coarser**0.5,
            volume=smoothness * self._preset.volume_stiffness_mm * scale / voxel_mm,
            barrier=(scale / voxel_mm) ** 2,
            scale=scale,
            may_swell=not self._preset.is_one_sitting,
        )

    def _drop_if_idle(self, term: ImageTerm) -> None:
        """A coarse level also fits its own aliasing, by sliding along edges where no finer level could undo it."""
        if self._is_needed or not self.field.shift_mm.any():
            return
        still = Field(torch.zeros_like(self.field.shift_mm), self.field.knots)
        without, with_ = (1 - term.through(self._affine_ras, field).correlation for field in (still, self.field))
        self._is_needed = without - with_ > _CLEAR_GAIN or without > 1.5 * with_ + 0.01
        if is_as_good(without, with_):
            self.field = still

    def _guides(self, term: ImageTerm, guidance: Guidance) -> tuple[Tensor | None, ImageTerm | None]:
        """The guidance mask on the term's fixed grid, and the term that matches outlines if there are two."""
        fixed, moving = (
            Image(mask.on_parallel(image.grid), image.grid) if mask else None
            for mask, image in ((guidance.fixed, term.fixed), (guidance.moving, term.moving))
        )
        if fixed:
            return fixed.values, self._comparison.term(fixed, moving, self.region) if moving else None
        if not moving:
            return None, None
        carried = ImageTerm(term.fixed, moving, torch.ones_like(term.weight)).through(self._affine_ras, self.field)
        return carried.values * carried.weight, None
