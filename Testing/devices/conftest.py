import pytest
import torch
from Testing.devices.simulated import simulated_gpu

_REAL = pytest.param("real_gpu", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))


@pytest.fixture(params=["simulated_gpu", _REAL])
def on_a_gpu(request, monkeypatch):
    """Calls `work(device)`, and fails unless that put something on the GPU."""

    def simulated(work):
        # Or a CUDA build's optimisers would ask the driver for its stream.
        monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
        with simulated_gpu() as gpu:
            found = work("cuda")
        assert gpu.peak_bytes
        return found

    def real(work):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        found = work("cuda")
        assert torch.cuda.max_memory_allocated() > before
        return found

    return simulated if request.param == "simulated_gpu" else real
