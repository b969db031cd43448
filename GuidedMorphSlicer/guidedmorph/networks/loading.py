"""From a model's data to a network that runs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from guidedmorph.errors import InputError
from guidedmorph.networks.model import Model

_MISFIT = "The model's weights do not fit its architecture; copy the file again, or train the model again."


def load_network[Network: nn.Module](
    build: Callable[[dict[str, Any]], Network], model: Model, device: torch.device | str
) -> Network:
    """`build` takes the architecture. The network comes back in evaluation mode, and needs no gradients."""
    # Layers may register a parameter twice, or drop one.
    allowance = 4 * sum(weight.size for weight in model.weights.values()) + 10**6

    def count(_module: nn.Module, _name: str, parameter: nn.Parameter) -> None:
        """A parameter is registered before it is filled, so an absurd one has not taken any memory yet."""
        nonlocal allowance
        allowance -= max(parameter.numel(), 100)
        if allowance < 0:
            raise InputError(_MISFIT)

    # A transformer that was trained with an older MONAI may hold cross-attention that never ran.
    used = {name: weight for name, weight in model.weights.items() if ".cross_attn." not in name}
    try:
        with register_module_parameter_registration_hook(count), torch.random.fork_rng(devices=()):
            network = build(model.architecture)
        network.load_state_dict({name: torch.tensor(weight) for name, weight in used.items()})
    except (ArithmeticError, AssertionError, LookupError, MemoryError, RuntimeError, TypeError, ValueError):
        raise InputError(_MISFIT) from None
    return network.to(device).eval().requires_grad_(False)
