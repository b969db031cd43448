"""One level of a deformable stage: Gauss-Newton on the knots, each step solved by conjugate gradients."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from guidedmorph.geometry import spline
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.separable import Matrices, Separable, tensor
from guidedmorph.geometry.space import Array
from guidedmorph.registration.field import Field, Placing
from guidedmorph.registration.penalties import Lattice, Penalties, Stiffness
from guidedmorph.registration.points import PointTerm
from guidedmorph.registration.similarity import ImageTerm

_USUAL_VARIANCE, _LEAST_VARIANCE = 0.17, 0.06  # of the residual, in local contrasts squared
_UNDERESTIMATE = 0.75  # noise inflates the images' Hessian; steps diverge at 0.5
_DAMPING = 0.003
_LONGEST_STEP_VOXELS = 1.5
_INNER_STEPS = 8
_MOST_MOMENTUM = 0.5  # lumping the Hessian on to the knots makes fine detail converge slowly


class FieldFit:
    """Improves a field on one lattice.

    A step changes the field that the earlier stages left, so the stages are always fused into one.
    """

    def __init__(self, knots: Grid, terms: Sequence[ImageTerm], affine_ras: Array, stiffness: Stiffness) -> None:
        """Each step must be given terms on the grids of these, in this order."""
        device = terms[0].weight.device
        self.lattice = Lattice(knots, stiffness, device)
        self._operators = [
            (Placing(knots, affine_ras, term.moving.grid, device), *_bases_and_means(knots, term.fixed.grid, device))
            for term in terms
        ]
        self._last_step: Tensor | None = None
        self._longest_mm = _LONGEST_STEP_VOXELS * float(terms[0].fixed.grid.spacing_mm.min())

    def stepped(
        self,
        field: Field,
        terms: Sequence[ImageTerm],
        points: PointTerm | None,
        held: Tensor,
        outlier: float,
        *,
        is_close: bool,
    ) -> Field:
        """Once the scans are close, a place where they still differ has changed or is noise, and counts for less."""
        pull, stiffness, misfit = self._linearised(field, terms, outlier, is_close)
        evidence = stiffness.diagonal().mean(-1)
        penalties = Penalties(self.lattice, field.shift_mm, evidence, misfit, held)

        # The gradients were taken on the warped image. The coefficients move the unwarped one.
        undo = penalties.inverse_jacobian
        pull = _times(undo.transpose(0, 1), pull)
        stiffness = (undo[:, :, None] * (stiffness[:, :, None] * undo).sum(1)[:, None]).sum(0) * _UNDERESTIMATE
        if points:
            points_pull, points_stiffness = points.linearised(field)
            pull += points_pull
            stiffness.diagonal().add_(points_stiffness[..., None])
        usual = evidence.mean() + 1e-9
        stiffness.diagonal().add_(_DAMPING * usual)
        gain_of_modes = 1 / (usual / 4 + penalties.of_modes())
        gain_of_knots = (evidence + 2 * usual).rsqrt_()  # the modes know nothing of where the images are firm
        step = _conjugate_gradients(
            lambda step: penalties.resisting(step).add_(_times(stiffness, step)),
            lambda force: self.lattice.filtered(force * gain_of_knots, gain_of_modes).mul_(gain_of_knots),
            -(pull + penalties.gradient),
        )
        if (last := self._last_step) is not None:
            # Only where the field is still on its way, or a motion that one step found would be overshot.
            onward, before = (self.lattice.near((moved * last).sum(0)) for moved in (step, last))
            step.addcmul_(last, onward.div_(before + 1e-12).clamp_(0, _MOST_MOMENTUM))
        self._last_step = step.div_((step.square().sum(0).sqrt() / self._longest_mm).clamp(min=1))
        return Field(field.shift_mm + step, field.knots)

    def _linearised(
        self, field: Field, terms: Sequence[ImageTerm], outlier: float, is_close: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The pull and the Hessian of all terms, lumped on to the knots, and the first term's misfit."""
        pulls, stiffnesses, misfits = [], [], []
        for term, (placing, bases, means) in zip(terms, self._operators, strict=True):
            sums = term.linearised(placing(field.shift_mm), bases, means, outlier)
            variance = sums.misfit / sums.weight.clamp(min=1e-4)
            trust = (_USUAL_VARIANCE + _LEAST_VARIANCE) / (variance + _LEAST_VARIANCE) if is_close else 1.0
            pulls.append(sums.pull * trust)
            stiffnesses.append(sums.stiffness * trust)
            misfits.append(sums.misfit)
        return sum(pulls[1:], pulls[0]), sum(stiffnesses[1:], stiffnesses[0]), misfits[0]


def _bases_and_means(knots: Grid, grid: Grid, device: torch.device) -> tuple[Matrices, Separable]:
    """What spreads the knots' values over the voxels, and what averages the voxels' on to the knots."""
    bases = [spline.basis(offsets) for offsets in spline.offsets_from(knots, grid)]
    shares = grid.spacing_mm[::-1] / knots.spacing_mm[::-1]
    means = Separable([basis.T * share for basis, share in zip(bases, shares, strict=True)], device)
    return [tensor(basis, device) for basis in bases], means


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices[:, 0] * vectors[0]).addcmul_(matrices[:, 1], vectors[1]).addcmul_(matrices[:, 2], vectors[2])


def _conjugate_gradients(
    apply: Callable[[Tensor], Tensor], precondition: Callable[[Tensor], Tensor], rest: Tensor
) -> Tensor:
    """A fixed number of steps, so that a GPU never waits for the host."""
    solution, direction, size = torch.zeros_like(rest), torch.zeros_like(rest), rest.new_ones(())
    for _ in range(_INNER_STEPS):
        fresh = precondition(rest)
        size, before = rest.flatten() @ fresh.flatten(), size
        direction = fresh.addcmul_(direction, size / before.clamp(min=1e-30))
        image = apply(direction)
        length = size / (direction.flatten() @ image.flatten()).clamp(min=1e-30)
        solution.addcmul_(direction, length)
        rest.addcmul_(image, length, value=-1)
    return solution
