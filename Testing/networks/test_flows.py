import numpy as np
import pytest
import torch
from scipy import ndimage

from guidedmorph.networks.flows import fused, resized, roughness, warped

SHAPE = (20, 28, 36)
INNER = (..., slice(7, -7), slice(7, -7), slice(7, -7))


def smooth(seed, channels, size, shape=SHAPE):
    values = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=(channels, *shape)), (0, 4, 4, 4), mode="wrap"
    )
    return torch.tensor(size * values / values.std(), dtype=torch.float32)[None]


def test_a_warp_reads_where_scipy_does():
    image, flow = smooth(0, 1, 1), smooth(1, 3, 2)
    expected = ndimage.map_coordinates(image[0, 0], np.indices(SHAPE) + flow[0].numpy(), order=1, mode="nearest")
    assert np.abs(warped(image, flow)[0, 0].numpy() - expected).max() < 1e-4


def test_a_coarse_flow_is_enlarged_as_torch_would():
    flow = smooth(1, 3, 2, (5, 7, 9))
    assert torch.allclose(
        resized(flow, SHAPE), torch.nn.functional.interpolate(flow, SHAPE, mode="trilinear"), atol=1e-5
    )


@pytest.mark.parametrize("cell", [1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_the_fused_flow_equals_two_warps_and_neither_the_other_order_nor_the_sum_does(seed, cell):
    first, second = (torch.nn.functional.avg_pool3d(smooth(10 * seed + n, 3, 1.5), cell) for n in (1, 2))
    places = torch.tensor(np.indices(SHAPE), dtype=torch.float32)[None]
    twice = warped(warped(places, first), second)

    def miss(flow):
        return (warped(places, flow) - twice)[INNER].abs().mean()

    assert miss(fused([first, second], SHAPE)) < (0.06 if cell > 1 else 1e-3)
    assert min(miss(fused([second, first], SHAPE)), miss(first + second)) > 0.15


def test_roughness_does_not_depend_on_the_cell():
    stretch = 0.3 * torch.tensor(np.indices(SHAPE), dtype=torch.float32)[None]
    for flow in (stretch, torch.nn.functional.avg_pool3d(stretch, 4)):
        assert roughness(flow, SHAPE) == pytest.approx(0.3**2 / 3, rel=1e-4)
