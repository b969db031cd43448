"""The simulated GPU refuses and counts what it should, so the tests that rest on it can fail."""

import numpy as np
import pytest
import torch
from Testing.devices.simulated import SYNCHRONISATIONS, DeviceError, simulated_gpu
from Testing.registration.solving import solve

from guidedmorph.registration import deformable
from guidedmorph.registration.field import Field

_FAULTS = {
    "sum": lambda x: x + torch.ones(3),
    "array": lambda x: x[1:].numpy(),
    "asarray": lambda x: np.asarray(x * 2),
    "stack": lambda x: torch.stack([x.sum(), torch.tensor(1.0)]),
    "into a host scalar": lambda x: torch.zeros(()).add_(x.sum()),
    "index": lambda x: torch.ones(3)[x > 0],
    "indexed value": lambda x: x.__setitem__(x > 0, torch.ones(3)),
    "network": lambda x: torch.nn.Linear(3, 1)(x),
    "whole numbers": lambda x: x.long()[None] @ x.long()[:, None],
}
_WAITS = {
    "item": (lambda x: x.sum().item(), "read"),
    "if": (lambda x: bool(x.any()), "read"),
    "cpu": (lambda x: x.cpu().numpy(), "download"),
    "nonzero": (lambda x: x.nonzero(), "shape"),
    "mask": (lambda x: x[x > 0], "shape"),
    "to": (lambda x: torch.ones(3).to(x.device), "upload"),
    "tensor": (lambda x: torch.tensor([1.0], device=x.device), "upload"),
    "list": (lambda x: x[[0, 2]], "upload"),
}


@pytest.mark.parametrize("fault", _FAULTS)
def test_it_refuses_what_cuda_refuses(fault):
    with simulated_gpu(), pytest.raises(DeviceError):
        _FAULTS[fault](torch.ones(3, device="cuda"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("fault", _FAULTS)
def test_a_real_gpu_refuses_the_same(fault):
    with pytest.raises((RuntimeError, TypeError)):
        _FAULTS[fault](torch.ones(3, device="cuda"))


@pytest.mark.parametrize("name", _WAITS)
def test_it_counts_each_kind_of_wait(name):
    work, kind = _WAITS[name]
    with simulated_gpu() as gpu:
        work(torch.ones(3, device="cuda"))
    assert gpu.count(kind) == gpu.count(*SYNCHRONISATIONS) == 1


def test_it_counts_kernels_and_memory_but_no_views():
    with simulated_gpu(counts_launches=True) as gpu, torch.inference_mode():
        x = torch.ones(10, 10, device="cuda")
        for _ in range(2):
            (x.T @ x).reshape(-1)[5:].mul_(torch.tensor(2.0))
    assert (gpu.count("launch"), gpu.count(*SYNCHRONISATIONS)) == (5, 0)
    assert (gpu.bytes, gpu.peak_bytes) == (400, 800)


@pytest.mark.parametrize(
    ("owner", "name", "planted"),
    [
        (deformable, "_conjugate_gradients", lambda apply, precondition, rest: torch.zeros(rest.shape) + rest),
        (Field, "refitted", lambda field, knots: field.shift_mm.numpy()),
    ],
    ids=["no device", "no copy to the host"],
)
def test_a_fault_planted_in_the_solver_is_found(a_small_pair, monkeypatch, owner, name, planted):
    monkeypatch.setattr(owner, name, planted)
    with simulated_gpu(), pytest.raises(DeviceError):
        solve(a_small_pair.fixed, a_small_pair.moving)
