"""What the engine takes from MONAI. Import it from here, since MONAI 1.6 does not load by itself on PyTorch 2.16."""

# ruff: noqa: E402, TID251

import torch

# PyTorch has dropped this decorator, which MONAI applies on import to a network that the engine never uses.
vars(torch.jit).setdefault("interface", lambda interface: interface)

from monai.inferers.utils import sliding_window_inference
from monai.networks.blocks.convolutions import Convolution
from monai.networks.blocks.patchembedding import PatchEmbed
from monai.networks.nets.regunet import LocalNet
from monai.networks.nets.swin_unetr import BasicLayer, PatchMergingV2
from monai.networks.nets.vit import ViT
from monai.networks.nets.vnet import DownTransition, InputTransition, UpTransition
from monai.networks.nets.voxelmorph import VoxelMorph, VoxelMorphUNet

__all__ = [
    "BasicLayer",
    "Convolution",
    "DownTransition",
    "InputTransition",
    "LocalNet",
    "PatchEmbed",
    "PatchMergingV2",
    "UpTransition",
    "ViT",
    "VoxelMorph",
    "VoxelMorphUNet",
    "sliding_window_inference",
]
