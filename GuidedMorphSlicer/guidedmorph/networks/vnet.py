"""V-Net (Milletari et al.) from MONAI's blocks, in any width and depth."""

from typing import Any

import torch
from torch import Tensor, nn

from guidedmorph.networks.monai_parts import DownTransition, InputTransition, UpTransition
from guidedmorph.networks.precision import quick_precision

TISSUES = ("breast", "dense")

_USUAL_SHARES = (0.15, 0.01)  # of a scan
_ACTIVATION = ("elu", {"inplace": True})


class VNet(nn.Module):
    """From (batch, 1, K, J, I) to a logit for each of `TISSUES`."""

    def __init__(self, architecture: dict[str, Any]) -> None:
        super().__init__()
        down, up = architecture["down_convolutions"], architecture["up_convolutions"]
        widths = [architecture["channels"] * 2**level for level in range(len(down) + 1)]
        self.side_multiple: int = 2 ** len(down)
        self.first = InputTransition(3, 1, widths[0], _ACTIVATION)
        self.downs = nn.ModuleList(
            DownTransition(3, width, count, _ACTIVATION) for width, count in zip(widths[:-1], down, strict=True)
        )
        outputs = widths[:0:-1]
        self.ups = nn.ModuleList(
            UpTransition(3, given, made, count, _ACTIVATION, (None, 0.0))
            for given, made, count in zip([widths[-1], *outputs[:-1]], outputs, up, strict=True)
        )
        # MONAI's own last block squeezes to two normalised channels, through which a rare tissue is learnt very slowly.
        self.last = nn.Conv3d(widths[1], len(TISSUES), 1)
        self.last.bias = nn.Parameter(torch.tensor(_USUAL_SHARES).logit())
        self.to(memory_format=torch.channels_last_3d)

    def forward(self, image: Tensor) -> Tensor:
        skips = [self.first(image).contiguous(memory_format=torch.channels_last_3d)]
        with quick_precision(not self.training):  # the first and last layers cost little, and rounding them shows
            for down in self.downs:
                skips.append(down(skips[-1]))
            found = skips.pop()
            for up in self.ups:
                found = up(found, skips.pop())
        return self.last(found.float())
