"""Half precision on the CPU."""

import torch


def quick_precision(is_wanted: bool = True) -> torch.autocast:
    """bfloat16 halves a convolution's time on a CPU that has instructions for it, and is slow on any other."""
    capabilities: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()  # an older PyTorch does not say
    return torch.autocast("cpu", torch.bfloat16, enabled=is_wanted and bool(capabilities.get("avx512_bf16")))
