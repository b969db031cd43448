"""A prostate model's view of a pair, and its answer as a transform."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry.blur import Blur
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.sampling import ras_to_sampler
from guidedmorph.geometry.separable import tensor
from guidedmorph.geometry.space import Array, translation
from guidedmorph.geometry.volume import Volume
from guidedmorph.registration.scan import Image, Scan


def cube_round(scan: Grid, view: Volume | None, voxels: int, preprocessing: Mapping[str, Any]) -> Grid:
    """A cube along R, A and S, at the centre of what the scan shows."""
    centre_ras = view.grid.to_ras(np.argwhere(view.values).mean(0)[::-1]) if view else scan.centre_ras
    steps = np.diag([*[preprocessing["voxel_mm"]] * 3, 1.0])
    return Grid((voxels,) * 3, translation(centre_ras) @ steps @ translation([(1 - voxels) / 2] * 3))


def standardised(scan: Volume, view: Volume | None, cube: Grid, device: torch.device) -> Tensor:
    """With mean zero and variance one where the scan has data, and zero elsewhere."""
    level = Scan(scan, device).level(float(cube.spacing_mm[0]), scan.grid.cropped_around(cube.corners_ras))
    shown = Image(tensor(view.values, device), view.grid) if view else level.known_share()
    values, known = level.on_any(cube), (shown.on_any(cube) > 0.5).float()
    values = (values - (values * known).sum() / known.sum().clamp(min=1)) * known
    return values / (values.square().sum() / known.sum().clamp(min=1)).sqrt().clamp(min=1e-6)
