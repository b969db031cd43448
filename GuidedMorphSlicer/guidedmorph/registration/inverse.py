"""The inverse of a deformable transform, as a spline of the same kind on the moving scan's axes."""

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.sampling import sample
from guidedmorph.geometry.separable import along, tensor
from guidedmorph.geometry.space import Array, apply_matrix
from guidedmorph.geometry.spline import ZERO_LAYERS
from guidedmorph.geometry.transform import Registration, Transform
from guidedmorph.registration.field import Field, cofactors, interpolating, jacobians, knot_places
from guidedmorph.registration.unfold import faded, unfolded

_CHEAP_KNOTS = 10_000
_ROUGH_STEPS, _EXACT_STEPS = 30, 8
_ROUGH_MISS, _EXACT_MISS = 0.02, 0.001  # in knot spacings


def both_ways(affine_ras: Array, field: Field | None, fixed: Grid, moving: Grid) -> Registration:
    """The field, faded out and free of folds, with its inverse."""
    back = None
    if field:
        field = unfolded(faded(field, fixed))
        back = unfolded(faded(inverse_field(field, affine_ras, moving), moving))
    return Registration(
        Transform(affine_ras, field.in_ras() if field else None, fixed),
        Transform(np.linalg.inv(affine_ras), back.in_ras() if back else None, moving),
    )


def inverse_field(field: Field, affine_ras: Array, moving: Grid) -> Field:
    """w, such that y -> affine^-1(y + w(y)) undoes x -> affine(x + field(x)) within the moving scan."""
    device, knot_mm = field.shift_mm.device, float(field.knots.spacing_mm[0])
    moves = field.knots.parallel([ZERO_LAYERS - 1] * 3, field.knots.size - 2 * ZERO_LAYERS + 2)
    block = moving.cropped_around(apply_matrix(affine_ras, moves.corners_ras))
    # The inverse of a spline is no spline, so it gets closer knots where that is cheap.
    step_mm = np.clip((block.extent_mm.prod() / _CHEAP_KNOTS) ** (1 / 3), knot_mm / 2, knot_mm)
    knots = moving.covering(block.corners_ras, step_mm, beyond=1)
    # In the field's own knot indices, ordered (k, j, i) like its components.
    to_index = (field.knots.ras_to_ijk @ np.linalg.inv(affine_ras))[[2, 1, 0, 3]]
    targets = knot_places(knots, to_index, device).flatten(0, 2).T.contiguous()
    back = _solved(field, targets) - targets
    to_moving_mm = np.linalg.solve(knots.axes_ras, affine_ras[:3, :3] @ field.knots.axes_ras) * knot_mm
    shift = (tensor(to_moving_mm, device) @ back).unflatten(1, knots.shape)
    shift = along(shift, [tensor(interpolating(count), device) for count in knots.shape])
    return Field(shift, knots)


def _solved(field: Field, targets: Tensor) -> Tensor:
    """Newton's method for x + field(x) = target, first on the field read linearly, then on the spline itself."""
    shift = field.shift_mm / float(field.knots.spacing_mm[0])
    cofactor, determinant = cofactors(jacobians(field))
    undo = (cofactor / determinant.clamp(min=0.2)).flatten(2)
    found = targets.clone()
    last = tensor(np.array(field.knots.shape)[:, None] - 1, shift.device)
    moved = ((targets > 0) & (targets < last)).all(0).nonzero()[:, 0]
    for read, steps, solved in ((_linear, _ROUGH_STEPS, _ROUGH_MISS), (_cubic, _EXACT_STEPS, _EXACT_MISS)):
        open_ = moved
        for number in range(steps):
            at = found[:, open_]
            miss = at + read(shift, at) - targets[:, open_]
            k, j, i = at.round().clamp_(min=0).minimum(last).long()
            step = (undo[:, :, (k * shift.shape[2] + j) * shift.shape[3] + i] * miss).sum(1)
            length = step.abs().amax(0)
            found[:, open_] = at - step / (length * (1 + number) / 2).clamp(min=1 if number < 5 else 2)
            open_ = open_[length > (solved if number else 4 * solved)]
            if not len(open_):
                break
    return found


def _linear(shift: Tensor, at: Tensor) -> Tensor:
    return sample(shift, _in_sampler_units(at, shift).flip(0).T)


def _in_sampler_units(at: Tensor, shift: Tensor) -> Tensor:
    return (2 * at + 1) / tensor(np.array(shift.shape[1:])[:, None], shift.device) - 1


def _cubic(shift: Tensor, at: Tensor) -> Tensor:
    """The spline from eight linear readings: each pair of knots along an axis is one weighted reading between them."""
    cell = at.floor()
    t = at - cell
    first, last = (1 - t) ** 3 / 6, t**3 / 6
    lower = first + 2 / 3 - t * t + 3 * last
    places = torch.stack([cell - first / lower, cell + 1 + last / (1 - lower)])
    k, j, i = _in_sampler_units(places, shift).unbind(1)
    found = sample(shift, torch.stack(torch.broadcast_tensors(i, j[:, None], k[:, None, None]), -1))
    for share in lower:
        found = torch.lerp(found[:, 1], found[:, 0], share)
    return found
