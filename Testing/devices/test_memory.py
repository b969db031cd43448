import pytest
import torch
from Testing.devices.simulated import simulated_gpu

from guidedmorph.cli.main import main
from guidedmorph.geometry.sampling import sample


@pytest.fixture
def register_meets(its_files, tmp_path, monkeypatch):
    def register(error):
        def fail(*_):
            raise error

        monkeypatch.setattr("guidedmorph.running.solve", fail)
        return main(["register", str(its_files.fixed), str(its_files.moving), "--out", str(tmp_path / "result")])

    return register


def test_a_command_that_runs_out_of_device_memory_says_what_to_do(register_meets, capsys):
    assert register_meets(torch.cuda.OutOfMemoryError("CUDA out of memory.")) == 2
    assert "--device cpu" in capsys.readouterr().err


def test_any_other_fault_is_still_raised(register_meets):
    with pytest.raises(RuntimeError, match="our own"):
        register_meets(RuntimeError("our own"))


def test_sampling_on_a_device_copies_nothing_for_the_hosts_threads(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)
    with simulated_gpu() as gpu:
        values, where = torch.ones(2, 4, 4, 4, device="cuda"), torch.zeros(50_001, 3, device="cuda")
        found = sample(values, where)
    assert gpu.peak_bytes == values.nbytes + where.nbytes + found.nbytes
