"""Two transforms as one, so that a scan which must pass through both is resampled once."""

import numpy as np

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import apply_matrix
from guidedmorph.geometry.spline import ZERO_LAYERS, SplineField
from guidedmorph.geometry.transform import Registration, Transform

_TOLERANCE_MM = 0.1
_MOST_REFINED = 3
_CHECKED_POINTS = 2000
_MARGIN_KNOTS = 3  # the ripple from the lattice's edge dies out before it reaches the scan


def is_unmoved(transform: Transform) -> bool:
    return transform.field is None and np.array_equal(transform.affine_ras, np.eye(4))


def chained(outer: Registration, inner: Registration) -> Registration:
    """From the fixed scan of `outer` to the moving scan of `inner`. They meet in the scan that they share."""
    return Registration(composed(outer.forward, inner.forward), composed(inner.inverse, outer.inverse))


def composed(first: Transform, second: Transform) -> Transform:
    """x -> second(first(x)) on the grid of `first`: one affine, and a spline that is refined until it is close."""
    affine_ras = second.affine_ras @ first.affine_ras
    if not second.field:
        return Transform(affine_ras, first.field, first.grid)
    grid = first.grid
    probes_ras = grid.to_ras(np.random.default_rng(0).random((_CHECKED_POINTS, 3)) * (grid.size - 1))
    exact_ras = second(first(probes_ras))
    # Dividing the first spline's own lattice keeps that spline exact.
    base = first.field.knots if first.field else grid.covering(grid.corners_ras, second.field.knots.spacing_mm.min())
    for parts in range(1, _MOST_REFINED + 1):
        found = Transform(affine_ras, _fitted(first, second.field, _lattice(base, parts, grid)), grid)
        if np.linalg.norm(found(probes_ras) - exact_ras, axis=1).max() <= _TOLERANCE_MM:
            break
    return found


def _lattice(base: Grid, parts: int, grid: Grid) -> Grid:
    """The knots of `base`, each step divided into parts, as far as they are needed to cover the grid."""
    corners = base.to_ijk(grid.corners_ras) * parts
    first, last = np.floor(corners.min(0)) - _MARGIN_KNOTS, np.ceil(corners.max(0)) + _MARGIN_KNOTS
    return base.parallel(first / parts, last - first + 1, 1 / parts)


def _fitted(first: Transform, second: SplineField, lattice: Grid) -> SplineField:
    """The spline that passes through the composed displacement at each knot."""
    from scipy import ndimage  # SciPy takes a quarter of a second to load

    shift_mm = first.field.on(lattice) if first.field else np.zeros((*lattice.shape, 3))
    reached_ras = apply_matrix(first.affine_ras, lattice.voxel_centres_ras() + shift_mm).reshape(-1, 3)
    shift_mm += (second.shifts_mm(reached_ras) @ np.linalg.inv(first.affine_ras[:3, :3]).T).reshape(shift_mm.shape)
    coefficients_mm = [np.pad(ndimage.spline_filter(shift_mm[..., axis]), ZERO_LAYERS) for axis in range(3)]
    knots = lattice.parallel([-ZERO_LAYERS] * 3, lattice.size + 2 * ZERO_LAYERS)
    return SplineField(np.array(coefficients_mm, np.float32), knots)
