"""Making a field one-to-one everywhere, with a proof.

A smooth map that is the identity far away, and whose Jacobian determinant is positive everywhere, is a
diffeomorphism. So the field is faded to zero beyond its lattice, and each cell of the spline is either proved to have
a positive determinant at all of its points or smoothed until it is.
"""

from itertools import count
from math import comb

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from guidedmorph.geometry import spline
from guidedmorph.geometry.separable import along, gaussian, tensor
from guidedmorph.registration.field import Field, cofactors, with_identity

_LEAST_DETERMINANT = 0.02
_FADE_WIDTH = 2.0  # times the largest shift at the lattice's face, so that fading squeezes by no more than half
_LOCAL_ROUNDS = 30
_CELLS_AT_ONCE = 512

# In a cell the determinant has degree 8 along each axis, so nine values fix its Bernstein coefficients.
_NODES = (1 - np.cos(np.linspace(0, np.pi, 9))) / 2
_TO_BERNSTEIN = np.linalg.inv([[comb(8, n) * t**n * (1 - t) ** (8 - n) for n in range(9)] for t in _NODES])
_OFFSETS = _NODES[:, None] - np.arange(-1, 3)


def faded(field: Field) -> Field:
    """The same field inside its lattice, falling to zero on a wider one."""
    shift, device = field.shift_mm, field.shift_mm.device
    matrices, first = [], []
    for axis, knot_mm in enumerate(field.knots.spacing_mm[::-1]):
        size = shift.shape[axis + 1]
        faces = (shift.select(axis + 1, end).square().sum(0).max().sqrt() for end in (0, -1))
        before, after = (int(_FADE_WIDTH * float(face) / knot_mm) + 1 for face in faces)
        ramp = np.pad(np.ones(size), (before + 1, after + 1), mode="linear_ramp")
        matrix = ramp[:, None] * np.pad(np.eye(size), [(before + 1, after + 1), (0, 0)], mode="edge")
        matrices.append(tensor(np.pad(matrix, [(spline.ZERO_LAYERS - 1,) * 2, (0, 0)]), device))
        first.append(-before - spline.ZERO_LAYERS)
    wider = along(shift, matrices)
    return Field(wider, field.knots.parallel(first[::-1], wider.shape[:0:-1]))


def unfolded(field: Field) -> Field:
    """A field whose outer layers are zero, changed only where it cannot be proved free of folds."""
    knots, shift = field.knots, field.shift_mm
    blur = gaussian(knots, knots, 0.7 * knots.spacing_mm.min(), shift.device)
    layers = spline.ZERO_LAYERS
    free = pad(torch.ones([size - 2 * layers for size in knots.shape], device=shift.device), [layers] * 6)
    spacing_mm = tensor(knots.spacing_mm[::-1], shift.device)[:, None, None, None]
    changed = None
    for attempt in count():
        cells = _doubtful_cells(shift / spacing_mm, changed)
        if not len(cells):
            break
        if attempt < _LOCAL_ROUNDS:
            touched = torch.zeros_like(free)
            touched[_knots_of(cells)] = 1
            share = (along(touched, blur) * (1 + attempt)).clamp(max=1) * free
            shift = torch.lerp(shift, along(shift, blur), share)
            changed = share > 0
        else:
            shift, changed = 0.8 * free * along(shift, blur), None  # a zero field passes, so this ends
    return Field(shift, knots)


def _doubtful_cells(shift: Tensor, changed: Tensor | None) -> Tensor:
    """Indices (N, 3) of the cells with no proof. `shift` is in knot spacings; a cell is named by its first knot."""
    doubtful = ~_proved_by_range(shift)
    if changed is not None:
        doubtful &= _over_cells(changed, torch.logical_or)
    cells = doubtful.nonzero()
    return torch.cat([part[~(_least_determinant(shift, part) > _LEAST_DETERMINANT)] for part in cells.split(_CELLS_AT_ONCE)])


def _proved_by_range(shift: Tensor) -> Tensor:
    """The quick proof. Each derivative is an average of the differences between the cell's knots.

    So the Jacobian is J (1 + E), with J the middle of their ranges, and no determinant is under |J| (1 - norm E)^3.
    """
    differences = [shift.diff(dim=axis + 1) for axis in range(3)]
    low, high = (
        torch.stack([_over_cells(difference, extreme, axis) for axis, difference in enumerate(differences)])
        for extreme in (torch.minimum, torch.maximum)
    )
    cofactor, determinant = cofactors(with_identity((low + high) / 2))
    norm = (cofactor.abs_() * (high - low).sum(1, keepdim=True)).sum(0).amax(0) / (2 * determinant)
    return (determinant > 0) & (determinant * (1 - norm) ** 3 > _LEAST_DETERMINANT)


def _over_cells(values, combine, short_axis=None):
    """Combine the 4x4x4 knots of each cell, or the three differences along `short_axis`."""
    for axis in range(3):
        for reach in (1, 1 if axis == short_axis else 2):
            length = values.shape[axis - 3] - reach
            values = combine(values.narrow(axis - 3, 0, length), values.narrow(axis - 3, reach, length))
    return values


def _least_determinant(shift: Tensor, cells: Tensor) -> Tensor:
    """The tight proof: a polynomial is nowhere less than its least Bernstein coefficient."""
    value, slope, to_bernstein = (
        torch.from_numpy(matrix).to(shift.device)
        for matrix in (spline.basis(_OFFSETS), spline.basis_slope(_OFFSETS), _TO_BERNSTEIN)
    )
    blocks = shift[:, *_knots_of(cells)].double()
    jacobian = torch.stack([along(blocks, [slope if a == axis else value for a in range(3)]) for axis in range(3)])
    return along(cofactors(with_identity(jacobian))[1], [to_bernstein] * 3).amin((1, 2, 3))


def _knots_of(cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    k, j, i = (cells[..., None] + torch.arange(4, device=cells.device)).unbind(1)
    return k[:, :, None, None], j[:, None, :, None], i[:, None, None, :]
