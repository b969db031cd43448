"""Starting a network from weights that others have published."""

import os

import torch
from torch import nn

from guidedmorph.errors import InputError

_WITHOUT = 'or start from nothing with --set training.pretrained=""'


def pretrained_weights(source: str, network: nn.Module) -> None:
    """`source` is a safetensors file, or the name of a model on the Hugging Face hub. Layers are matched by name."""
    from huggingface_hub import hf_hub_download
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        weights = load_file(source if os.path.isfile(source) else hf_hub_download(source, "model.safetensors"))
    except (OSError, ValueError, SafetensorError):
        raise InputError(
            f"The pretrained weights could not be fetched or read; give a file as training.pretrained, {_WITHOUT}."
        ) from None
    own = network.state_dict()
    shared: dict[str, torch.Tensor] = {name: weight for name, weight in weights.items() if name in own}
    if not shared or any(weight.shape != own[name].shape for name, weight in shared.items()):
        raise InputError(f"The pretrained weights do not fit this architecture; restore its sizes, {_WITHOUT}.")
    network.load_state_dict(shared, strict=False)
