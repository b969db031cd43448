"""3D-MReg: a vision transformer predicts the affine, and a LocalNet the rest.

Images are cubes (B, 1, K, J, I). Places are (B, ..., 3) in sampler units: (i, j, k), from -1 to 1 across the cube.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool3d, affine_grid, grid_sample

from guidedmorph.networks.monai_parts import LocalNet, ViT
from guidedmorph.networks.precision import quick_precision

_TOKEN_FEATURES, _HEAD_FEATURES = 16, 128
_AFFINE_GAIN, _SHIFT_GAIN = 0.1, 0.1  # so that an output of one is a usual change


class Answer(NamedTuple):
    """x -> affine(x + shift(x)), from the fixed cube to the moving one."""

    affine: Tensor  # (B, 3, 4)
    shift: Tensor | None  # (B, K, J, I, 3)

    def places(self, shape: torch.Size) -> Tensor:
        places = affine_grid(self.affine, list(shape), align_corners=False)
        return (
            places
            if self.shift is None
            else places + torch.einsum("bxy,bkjiy->bkjix", self.affine[..., :3], self.shift)
        )


def warped(cube: Tensor, places: Tensor) -> Tensor:
    return grid_sample(cube, places, align_corners=False)


class ProstateNetwork(nn.Module):
    def __init__(self, architecture: Mapping[str, Any]) -> None:
        super().__init__()
        stages = architecture["stages"]
        self.affine = _AffineViT(architecture) if "affine" in stages else None
        self.local = _LocalNet(architecture) if "local" in stages else None
        self.side_multiple: int = 2 ** architecture["levels"]

    def forward(self, fixed: Tensor, moving: Tensor) -> Answer:
        affine = torch.eye(3, 4, device=fixed.device).expand(len(fixed), 3, 4)
        if self.affine:
            affine = affine + _AFFINE_GAIN * self.affine(torch.cat([fixed, moving], 1)).float().view(-1, 3, 4)
        if not self.local:
            return Answer(affine, None)
        with torch.autocast(fixed.device.type, enabled=False):
            aligned = warped(moving, Answer(affine.detach(), None).places(fixed.shape))
        with quick_precision(not self.training):
            shift = self.local(torch.cat([fixed, aligned], 1).contiguous(memory_format=torch.channels_last_3d))
        return Answer(affine, _SHIFT_GAIN * shift.float().movedim(1, -1))


class _AffineViT(nn.Module):
    """The head reads every patch's token and not a class token, which has to learn first where each patch lies."""

    def __init__(self, architecture: Mapping[str, Any]) -> None:
        super().__init__()
        voxels, patch, hidden = (architecture[name] for name in ("vit_voxels", "patch", "hidden"))
        self._voxels = voxels
        self.vit = ViT(2, voxels, patch, hidden, 4 * hidden, architecture["layers"], architecture["heads"])
        for block in self.vit.blocks:  # older MONAI gives each block weights that it never uses
            block.cross_attn = nn.Identity()
        last = nn.Linear(_HEAD_FEATURES, 12)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.head = nn.Sequential(
            nn.Linear(hidden, _TOKEN_FEATURES),
            nn.Flatten(),
            nn.Linear(_TOKEN_FEATURES * (voxels // patch) ** 3, _HEAD_FEATURES),
            nn.GELU(),
            last,
        )

    def forward(self, pair: Tensor) -> Tensor:
        return self.head(
            self.vit(adaptive_avg_pool3d(pair, self._voxels) if pair.shape[-1] != self._voxels else pair)[0]
        )


class _LocalNet(LocalNet):
    """With a first kernel of any size, and fields that are enlarged linearly and not in blocks."""

    def __init__(self, architecture: Mapping[str, Any]) -> None:
        self._first_kernel = architecture["first_kernel"]
        levels: Any = tuple(range(architecture["finest_level"], architecture["levels"] + 1))
        super().__init__(3, 2, architecture["channels"], levels, "zeros", pooling=False, mode="trilinear")
        self.output_block.mode = "trilinear"  # type: ignore[assignment]

    def build_conv_block(self, in_channels: int, out_channels: int, kernel_size: int) -> nn.Module:
        return super().build_conv_block(in_channels, out_channels, min(kernel_size, self._first_kernel))
