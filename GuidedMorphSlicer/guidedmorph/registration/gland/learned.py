"""A prostate model's view of a pair, and its answer as a transform."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.masks import centre_ras
from guidedmorph.geometry.sampling import ras_to_sampler, sample
from guidedmorph.geometry.separable import tensor
from guidedmorph.geometry.space import Array, apply_matrix, translation
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Volume
from guidedmorph.networks.loading import load_network
from guidedmorph.networks.model import Model
from guidedmorph.networks.prostate import ProstateNetwork
from guidedmorph.registration.field import Field
from guidedmorph.registration.learned.checking import check_answer, check_cubes
from guidedmorph.registration.pair import Pair
from guidedmorph.registration.scan import Image, Scan
from guidedmorph.registration.unfold import faded
from guidedmorph.settings import Settings

_KNOT_MM = 5.0
_CUBE_WIDTH = 2.0  # in sampler units


class Cube(NamedTuple):
    """A scan as the network sees it: with mean zero and variance one where it has data, and zero elsewhere."""

    values: Tensor
    shown: Tensor
    grid: Grid


def cubes(pair: Pair, view: Volume, preprocessing: Mapping[str, Any], device: torch.device) -> tuple[Cube, Cube]:
    """Along R, A and S, each in the middle of what its scan shows. The user's start places the ultrasound's."""
    voxels = preprocessing["voxels"]
    centred = Grid(
        (voxels,) * 3, np.diag([*[preprocessing["voxel_mm"]] * 3, 1.0]) @ translation([(1 - voxels) / 2] * 3)
    )
    fixed = centred.moved(translation(centre_ras(view)))
    moving = centred.moved(translation(pair.moving.grid.centre_ras))
    if pair.initial_ras is not None:
        fixed = centred.moved(translation(centre_ras(view)) @ _without_shift(np.linalg.inv(pair.initial_ras)))
        if pair.moving.grid.contains(landed_ras := apply_matrix(pair.initial_ras, fixed.centre_ras)):
            moving = centred.moved(translation(landed_ras))
    return _standardised(pair.fixed, view, fixed, device), _standardised(pair.moving, None, moving, device)


def answer(pair: Pair, model: Model, view: Volume, settings: Settings, device: torch.device) -> Transform:
    network = load_network(ProstateNetwork, model, device)
    check_cubes(model.preprocessing, network.side_multiple)
    fixed, moving = cubes(pair, view, model.preprocessing, device)
    affine, shift = network(fixed.values[None, None], moving.values[None, None])
    for part in (affine,) if shift is None else (affine, shift):
        check_answer(part, _CUBE_WIDTH)
    to_fixed, matrix = ras_to_sampler(fixed.grid), np.vstack([affine[0].cpu().numpy(), (0, 0, 0, 1)])
    affine_ras = np.linalg.inv(ras_to_sampler(moving.grid)) @ matrix @ to_fixed
    if shift is None or not settings.runs("stage1"):
        return Transform(affine_ras, None, pair.fixed.grid)

    def shifts_ras(points_ras: Array) -> Array:
        found = sample(shift[0].movedim(-1, 0), tensor(apply_matrix(to_fixed, points_ras), device))
        return np.linalg.solve(to_fixed[:3, :3], found.cpu().numpy()).T

    field = Field.through(shifts_ras, pair.fixed.grid.covering(fixed.grid.corners_ras, _KNOT_MM), device)
    return Transform(affine_ras, faded(field, pair.fixed.grid).in_ras(), pair.fixed.grid)


def _standardised(scan: Volume, view: Volume | None, cube: Grid, device: torch.device) -> Cube:
    level = Scan(scan, device).level(float(cube.spacing_mm[0]), scan.grid.cropped_around(cube.corners_ras))
    shown = (
        (Image(tensor(view.values, device), view.grid) if view else level.known_share()).on_any(cube) > 0.5
    ).float()
    values, count = level.on_any(cube), shown.sum().clamp(min=1)
    values = (values - (values * shown).sum() / count) * shown
    return Cube(values / (values.square().sum() / count).sqrt().clamp(min=1e-6), shown, cube)


def _without_shift(matrix: Array) -> Array:
    return translation(-matrix[:3, 3]) @ matrix
