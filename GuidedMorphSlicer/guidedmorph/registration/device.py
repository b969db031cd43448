"""Where the engine computes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from guidedmorph.errors import InputError


def choose_device(name: str) -> torch.device:
    """The device of that name; "auto" is the GPU where there is one."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"PyTorch finds no GPU called {name} on this computer; choose the device auto or cpu.")
    return device


@contextmanager
def one_thread() -> Iterator[None]:
    """For thousands of tiny operations. Threads save them little, and on a busy machine make them ten times slower."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
