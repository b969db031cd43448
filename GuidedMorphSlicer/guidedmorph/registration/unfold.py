"""Making a field one-to-one everywhere, with a proof.

A smooth map that is the identity far away, and whose Jacobian determinant is positive everywhere, is a
diffeomorphism. So the field is faded to zero beyond its lattice, and each cell of the spline is either proved to have
a positive determinant at all of its points or smoothed until it is.
"""

from collections.abc import Callable
from itertools import count
from math import comb

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from guidedmorph.geometry import spline
from guidedmorph.geometry.blur import Blur
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.separable import Matrices, along, tensor
from guidedmorph.registration.field import Field, cofactors, with_identity

_LEAST_DETERMINANT = 0.02
_LOCAL_ROUNDS = 30
_CELLS_AT_ONCE = 128
_MOST_CELLS = 10_000  # a field with more in doubt is a wreck, and is shrunk whole instead of examined

# In a cell the determinant has degree 8 along each axis, so nine values fix its Bernstein coefficients.
_NODES = (1 - np.cos(np.linspace(0, np.pi, 9))) / 2
_TO_BERNSTEIN = np.linalg.inv([[comb(8, n) * t**n * (1 - t) ** (8 - n) for n in range(9)] for t in _NODES])
_TO_BEZIER = np.array([[1, 4, 1, 0], [0, 4, 2, 0], [0, 2, 4, 0], [0, 1, 4, 1]]) / 6
_OFFSETS = _NODES[:, None] - np.arange(-1, 3)


def faded(field: Field, scan: Grid) -> Field:
    """The same field inside its lattice, falling to zero on a wider one. The lattice is parallel to the scan."""
    shift, knots = field.shift_mm, field.knots
    matrices, first = [], []
    for axis, (at, size) in enumerate(zip(scan.indices_in(knots), knots.shape, strict=True)):
        widths = []
        for end, outward, room in ((0, -1, -at[0]), (-1, 1, at[-1] - size + 1)):
            face = shift.select(axis + 1, end) / float(knots.spacing_mm[2 - axis])
            longest, pushed_out = float(face.square().sum(0).max().sqrt()), float((outward * face[axis]).max())
            # Fading squeezes what was pushed outward and shears the rest. It is gentler where the scan shows it.
            widths.append(int(max(1.8 * pushed_out, 0.8 * longest, min(4 * longest, room))) + 1)
        ramp = np.pad(np.ones(size), widths, mode="linear_ramp")
        matrix = ramp[:, None] * np.pad(np.eye(size), [widths, (0, 0)], mode="edge")
        matrices.append(tensor(np.pad(matrix, [(spline.ZERO_LAYERS - 1,) * 2, (0, 0)]), shift.device))
        first.append(1 - widths[0] - spline.ZERO_LAYERS)
    wider = along(shift, matrices)
    return Field(wider, knots.parallel(first[::-1], wider.shape[:0:-1]))


def unfolded(field: Field) -> Field:
    """A field whose outer layers are zero, changed only where it cannot be proved free of folds."""
    knots, shift = field.knots, field.shift_mm
    blur = Blur(knots, knots, 0.7 * knots.spacing_mm.min(), shift.device)
    layers = spline.ZERO_LAYERS
    free = pad(torch.ones([size - 2 * layers for size in knots.shape], device=shift.device), [layers] * 6)
    spacing_mm = tensor(knots.spacing_mm[::-1], shift.device)[:, None, None, None]
    changed = None
    for attempt in count():
        cells = _doubtful_cells(shift / spacing_mm, changed)
        if not len(cells):
            break
        smooth = torch.stack([blur(component) for component in shift])
        if attempt < _LOCAL_ROUNDS and len(cells) <= _MOST_CELLS:
            touched = torch.zeros_like(free)
            touched[_knots_of(cells)] = 1
            share = (blur(touched) * (1 + attempt)).clamp(max=1) * free
            shift = torch.lerp(shift, smooth, share)
            changed = share > 0
        else:
            shift, changed = 0.9 * free * smooth, None  # a zero field passes, so this ends
    return Field(shift, knots)


def _doubtful_cells(shift: Tensor, changed: Tensor | None) -> Tensor:
    """Indices (N, 3) of the cells with no proof. `shift` is in knot spacings; a cell is named by its first knot."""
    doubtful = ~_proved_by_range(shift)
    if changed is not None:
        doubtful &= _over_cells(changed, torch.logical_or)
    cells = doubtful.nonzero()
    # A cell's Bezier points hug the spline more closely than its knots do, and lie three times as close together.
    bezier = _within_cells(3 * shift[:, *_knots_of(cells)], [tensor(_TO_BEZIER, shift.device)] * 3)
    cells = cells[~_proved_by_range(bezier.movedim(-1, 1)).flatten()]
    if len(cells) > _MOST_CELLS:
        return cells
    least = torch.cat([_least_determinant(shift, part) for part in cells.split(_CELLS_AT_ONCE)])
    return cells[least <= _LEAST_DETERMINANT]


def _proved_by_range(shift: Tensor) -> Tensor:
    """The quick proof. Each derivative is an average of the differences between the cell's knots.

    So the Jacobian is J (1 + E), with J the middle of their ranges, and no determinant is under |J| (1 - norm E)^3.
    """
    differences = [shift.diff(dim=axis - 3) for axis in range(3)]
    low, high = (
        torch.stack([_over_cells(difference, extreme, axis) for axis, difference in enumerate(differences)])
        for extreme in (torch.minimum, torch.maximum)
    )
    cofactor, determinant = cofactors(with_identity((low + high) / 2))
    norm = (cofactor.abs_() * (high - low).sum(1, keepdim=True)).sum(0).amax(0) / (2 * determinant)
    return (determinant > 0) & (determinant * (1 - norm) ** 3 > _LEAST_DETERMINANT)


def _over_cells(values: Tensor, combine: Callable[[Tensor, Tensor], Tensor], short_axis: int | None = None) -> Tensor:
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
    slopes = [_within_cells(blocks, [slope if a == axis else value for a in range(3)]) for axis in range(3)]
    determinant = cofactors(with_identity(torch.stack(slopes)))[1]
    return _within_cells(determinant, [to_bernstein] * 3).amin((0, 1, 2))


def _within_cells(blocks: Tensor, matrices: Matrices) -> Tensor:
    """As `along`, for (..., K, J, I, cells). With the cells last, each product is one long one and not many tiny."""
    for after, matrix in zip((-3, -2, -1), matrices, strict=True):
        blocks = (matrix @ blocks.flatten(after)).unflatten(-1, blocks.shape[after:])
    return blocks


def _knots_of(cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Indices that pick (4, 4, 4, cells)."""
    k, j, i = cells.T.contiguous()[:, None] + torch.arange(4, device=cells.device)[:, None]
    return k[:, None, None], j[:, None], i
