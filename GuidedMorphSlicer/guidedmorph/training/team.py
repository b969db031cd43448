"""The processes that `torchrun` starts, or this one alone."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from guidedmorph.errors import InputError
from guidedmorph.registration.device import choose_device

_PATIENCE = timedelta(hours=12)  # one process may take far longer than another to prepare its rows


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def shared[Item, Answer](self, work: Callable[[Item], Answer], items: Sequence[Item]) -> list[Answer]:
        """Divide the items, the leader's first. Every process gets every answer, or the first refusal."""
        if self.size == 1:
            return [work(item) for item in items]
        own: dict[int, Any] = {}
        for index in range(self.rank, len(items), self.size):
            try:
                own[index] = work(items[index])
            except InputError as error:
                own[index] = error
                break
        parts: list[Any] = [None] * self.size
        distributed.all_gather_object(parts, own)
        answers = [answer for _, answer in sorted(entry for part in parts for entry in part.items())]
        for refusal in (answer for answer in answers if isinstance(answer, InputError)):
            raise refusal
        return answers

    def led[Answer](self, work: Callable[[], Answer]) -> Answer:
        """The leader does it while the others wait."""
        return self.shared(lambda _: work(), [None])[0]

    def mean(self, values: torch.Tensor) -> torch.Tensor:
        if self.size > 1:
            distributed.all_reduce(values)
        return values / self.size

    def follow_leader(self, tensors: Iterator[torch.Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            distributed.broadcast(tensor, 0)


@contextmanager
def joined(device_name: str) -> Iterator[Team]:
    device = choose_device(device_name)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team(device)
        return
    if device.type == "cuda":
        if device.index is not None:
            raise InputError("Under torchrun each process takes its own GPU; choose the device cuda or auto.")
        device = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    is_ours = not distributed.is_initialized()
    if is_ours:
        backend = "nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo"
        distributed.init_process_group(backend, timeout=_PATIENCE)
    try:
        yield Team(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        if is_ours:
            distributed.destroy_process_group()
