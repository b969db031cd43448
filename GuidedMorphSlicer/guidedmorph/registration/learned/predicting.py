"""From a trained GuidedMorph to the field that the solver's own stages would have given."""

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.sampling import ras_to_sampler, sample
from guidedmorph.geometry.separable import along, tensor
from guidedmorph.geometry.space import Array
from guidedmorph.networks.flows import fused
from guidedmorph.networks.guidedmorph import GuidedMorph
from guidedmorph.networks.loading import load_network
from guidedmorph.networks.model import Model
from guidedmorph.registration.comparison import Comparison
from guidedmorph.registration.field import Field, interpolating, knot_places
from guidedmorph.registration.learned.checking import check_answer, check_views
from guidedmorph.registration.learned.views import views
from guidedmorph.registration.pair import Pair

_LEAST_KNOT_MM = 5.0


def predicted_field(model: Model, pair: Pair, comparison: Comparison, affine_ras: Array, last_stage: int) -> Field:
    network = load_network(GuidedMorph, model, comparison.device)
    check_views(model.preprocessing, network.side_multiple)
    seen = views(pair, comparison, affine_ras, model.preprocessing)
    flow = fused(network(seen.fixed[None], seen.moving[None], last_stage), seen.grid.shape)[0]
    check_answer(flow, max(seen.grid.shape))
    block = comparison.automatic.block
    cell_mm = float(seen.grid.extent_mm.prod() / flow[0].numel()) ** (1 / 3)
    return as_field(
        flow, seen.grid, block.covering(block.corners_ras, max(cell_mm, _LEAST_KNOT_MM * comparison.scale), 1)
    )


def as_field(flow: Tensor, grid: Grid, knots: Grid) -> Field:
    """The spline through a flow (3, ...) in voxels of the grid, which is continued level beyond it."""
    device = flow.device
    at_knots = sample(flow, knot_places(knots, ras_to_sampler(grid), device))
    to_knots_mm = np.linalg.solve(knots.axes_ras, grid.ijk_to_ras[:3, 2::-1])
    shift_mm = torch.tensordot(tensor(to_knots_mm, device), at_knots, 1)
    return Field(along(shift_mm, [tensor(interpolating(count), device) for count in knots.shape]), knots)
