"""Finding the breasts in an MRI, so that the heart and the chest do not drive the fit."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from guidedmorph.registration.scan import Image

# The chest is the skin's height map without what a surface this flat cannot enter: (radius, reach) in millimetres.
_ACROSS_MM = (100.0, 75.0)
_HEAD_TO_FOOT_MM = (600.0, 120.0)
_AIR_MM = 22.0  # kept before the skin, where the other scan's skin may lie
_WALL_MM = 14.0  # from the skin over the chest to the ribs
_BRIGHTEST_AIR = 0.2
_LEAST_BREAST_MM = 15.0


def breast_weight(image: Image) -> Image | None:
    """1 from the air before the skin to the chest wall, fading to 0 behind it; None if the scan shows no breast.

    The chest wall is only estimated, and a missed part of the breast costs more than a strip of muscle.
    """
    axes, (front, height_mm) = image.grid.axes_ras, _front_axis(image)
    across, up = sorted({0, 1, 2} - {front}, key=lambda axis: -abs(axes[0, axis]))
    spacing_mm = image.grid.spacing_mm[::-1]
    values = image.values.permute(across, up, front)
    body = values > tissue_level(image)
    skin_mm = torch.where(body, height_mm, -torch.inf).amax(2)
    has_body = body.sum(2) * spacing_mm[front] > 20
    # A patient has air in front, and goes on past the top or the bottom of the scan.
    end = max(1, has_body.shape[1] // 10)
    if air_level(image) > _BRIGHTEST_AIR or not (has_body[:, :end].any() or has_body[:, -end:].any()):
        return None

    def swept(surface: Tensor) -> Tensor:
        surface = _dilated(surface, *_HEAD_TO_FOOT_MM, spacing_mm[up])
        return _dilated(surface.T, *_ACROSS_MM, spacing_mm[across]).T

    # Dark fat and gaps in the skin leave pits, which the chest must not sink into.
    skin_mm = -max_pool2d(-max_pool2d(skin_mm[None], 5, 1, 2), 5, 1, 2)[0]
    lowered = -swept(torch.where(has_body, -skin_mm, -torch.inf))
    chest_mm = swept(torch.where(has_body, lowered, -torch.inf))
    breast_mm = float((skin_mm - chest_mm)[has_body].quantile(0.95))
    if breast_mm < _LEAST_BREAST_MM:
        return None
    wall_mm = torch.minimum(chest_mm, skin_mm.where(has_body, torch.inf)) - _WALL_MM
    fade = ((height_mm - wall_mm[..., None]) / (5 + min(0.3 * breast_mm, 25)) + 1).clamp(0, 1)
    window = [2 * round(_AIR_MM / spacing_mm[axis]) + 1 for axis in (across, up)]
    front_mm = max_pool2d(skin_mm[None], window, 1, [size // 2 for size in window])[0] + _AIR_MM
    weight = fade * (height_mm <= front_mm[..., None])
    return Image(weight.permute(*np.argsort([across, up, front]).tolist()).contiguous(), image.grid)


def air_level(image: Image) -> Tensor:
    front, height_mm = _front_axis(image)
    return image.values.movedim(front, -1)[..., height_mm >= 0.96 * height_mm.max()].quantile(0.6)


def tissue_level(image: Image) -> float:
    """Tissue is brighter than this, and the noise in the air is not."""
    air = float(air_level(image))
    return 0.05 + (1.5 * air if air <= _BRIGHTEST_AIR else 0)


def behind_skin(body: Image) -> Tensor:
    """The body, filled from the first of it that is met from the front."""
    front, height_mm = _front_axis(body)
    if height_mm[0] > 0:
        return body.values.cummax(front).values
    return body.values.flip(front).cummax(front).values.flip(front)


def _front_axis(image: Image) -> tuple[int, Tensor]:
    """The array axis that points most nearly forward, and how far forward each of its voxels lies."""
    forward = image.grid.axes_ras[1]
    axis = int(np.abs(forward).argmax())
    height_mm = torch.arange(image.grid.shape[axis], device=image.values.device) * float(
        image.grid.spacing_mm[2 - axis]
    )
    return axis, height_mm if forward[axis] > 0 else height_mm.flip(0)


def _dilated(surface: Tensor, radius_mm: float, reach_mm: float, step_mm: float) -> Tensor:
    """Along the last axis, the upper envelope of parabolas hung from each point."""
    along_mm = torch.arange(surface.shape[-1], device=surface.device) * float(step_mm)
    apart_mm = (along_mm[:, None] - along_mm).abs()
    drop_mm = torch.where(apart_mm <= reach_mm, apart_mm**2 / (2 * radius_mm), torch.inf)
    return (surface[..., None, :] - drop_mm).amax(-1)
