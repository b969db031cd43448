"""TransMorph (Chen et al.): a Swin transformer as the encoder, and convolutions as the decoder."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from guidedmorph.networks.monai_parts import BasicLayer, Convolution, PatchEmbed, PatchMergingV2


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return Convolution(3, inputs, outputs, stride, act=("leakyrelu", {"negative_slope": 0.2}), norm=None)


class TransMorph(nn.Module):
    """From features to three channels on the same grid. Each of `depths` is a level, half as fine as the last."""

    def __init__(
        self,
        inputs: int,
        *,
        patch: int,
        embedding: int,
        depths: Sequence[int],
        heads: Sequence[int],
        window: int,
        final: Sequence[int],
    ) -> None:
        super().__init__()
        widths = [embedding * 2**level for level in range(len(depths))]
        if any(width % count for width, count in zip(widths, heads, strict=True)):
            raise ValueError("each level's heads must divide its width")
        self.embed = PatchEmbed(patch, inputs, embedding, nn.LayerNorm, 3)
        self.layers = nn.ModuleList(
            BasicLayer(width, depth, count, (window,) * 3, [0.0] * depth, qkv_bias=True)
            for width, depth, count in zip(widths, depths, heads, strict=True)
        )
        self.merges = nn.ModuleList(PatchMergingV2(width) for width in widths[:-1])
        self.norms = nn.ModuleList(nn.LayerNorm(width) for width in widths)
        # Each gives what the next finer level takes, and is narrowed before it is enlarged.
        given = [final[0], *(width // 2 for width in widths[1:])]
        self.ups = nn.ModuleList(
            convolution(width + below, out) for width, below, out in zip(widths, [*given[1:], 0], given, strict=True)
        )
        self.detail = convolution(inputs, final[0])
        self.final = nn.Sequential(
            *(convolution(a, b) for a, b in zip([2 * final[0], *final], final, strict=False)),
            nn.Conv3d(final[-1], 3, 3, padding=1),
        )

    def forward(self, features: Tensor) -> Tensor:
        tokens, skips = self.embed(features), []
        for level, (layer, norm) in enumerate(zip(self.layers, self.norms, strict=True)):
            if level:
                tokens = self.merges[level - 1](tokens.movedim(1, -1)).movedim(-1, 1)
            tokens = layer(tokens)
            skips.append(norm(tokens.movedim(1, -1)).movedim(-1, 1))
        found = skips.pop()
        for up, skip in zip(reversed(self.ups), reversed([self.detail(features), *skips]), strict=True):
            found = torch.cat([interpolate(up(found), skip.shape[-3:]), skip], 1)
        return self.final(found)
