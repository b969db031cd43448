import numpy as np
import pytest
from numpy.testing import assert_allclose
from Testing.geometry.awkward import bent, itk_mapped, itk_slopes, oblique_grid, points_in

from guidedmorph.geometry.transform import Registration, Transform

pytestmark = pytest.mark.parametrize("seed", range(4))


def test_points_go_where_itk_sends_them_inside_and_far_outside_the_knots(seed):
    rng = np.random.default_rng(seed)
    transform = bent(rng, oblique_grid(rng), 2)
    points = transform.grid.centre_ras + rng.normal(0, 25, (400, 3))
    assert_allclose(transform(points), itk_mapped(transform, points), atol=1e-5, rtol=0)


def test_the_derivative_agrees_with_differences_of_itk(seed):
    rng = np.random.default_rng(seed)
    transform = bent(rng, oblique_grid(rng), 2)
    points = points_in(rng, transform.grid)
    assert_allclose(transform.linearised(points)[1], itk_slopes(transform, points), atol=1e-5)


def test_the_exact_inverse_is_found_from_a_rough_one(seed):
    rng = np.random.default_rng(seed)
    forward = bent(rng, oblique_grid(rng), 1.5)
    registration = Registration(forward, Transform(np.linalg.inv(forward.affine_ras), None, forward.grid))
    points = points_in(rng, forward.grid)
    assert_allclose(registration.moving_to_fixed(itk_mapped(forward, points)), points, atol=1e-3, rtol=0)


def test_through_a_folded_field_a_point_is_mapped_rightly_or_not_at_all(seed):
    rng = np.random.default_rng(seed)
    forward = bent(rng, oblique_grid(rng), 15)
    registration = Registration(forward, Transform(np.eye(4), None, forward.grid))
    points = points_in(rng, forward.grid, 200)
    found = registration.moving_to_fixed(points)
    mapped = np.isfinite(found).all(1)
    assert 0 < mapped.sum() < len(points)
    assert_allclose(forward(found[mapped]), points[mapped], atol=1e-3, rtol=0)
