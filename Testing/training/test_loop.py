import csv
import os
import signal
import socket
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from PIL import Image
from Testing.training import tiny
from Testing.training.tiny import SteadyTask, TinyTask, trained, write_scans

from guidedmorph import InputError, read_model
from guidedmorph.errors import DivergedError
from guidedmorph.io.manifest import read_manifest
from guidedmorph.io.tensors import read_tensors
from guidedmorph.training.batches import made_ahead
from guidedmorph.training.curves import Curves
from guidedmorph.training.identity import seen_rows
from guidedmorph.training.run_folder import locked

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2] / "GuidedMorphSlicer")}
DRAW = Curves.draw


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    """A picture takes far longer than a run."""
    monkeypatch.setattr(Curves, "draw", lambda self, path, best_step: path.touch())


@pytest.fixture
def a_manifest(tmp_path):
    return write_scans(tmp_path)


def table(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def stopping_at(step):
    def listen(news):
        if news.kind == "step" and news.count == step:
            raise KeyboardInterrupt

    return listen


def test_it_learns_and_keeps_the_best_validation(a_manifest, tmp_path, monkeypatch):
    monkeypatch.setattr(Curves, "draw", DRAW)
    model = trained(a_manifest, tmp_path / "run", TinyTask(validations=20))
    rows = table(tmp_path / "run/curves.csv")
    errors = {int(row["step"]): float(row["validation_error"]) for row in rows if row["validation_error"]}
    assert list(errors) == list(range(0, 41, 2))
    assert model.training["step"] == min(errors, key=errors.get) < 40
    assert model.validation["error"] == pytest.approx(min(errors.values()))
    assert model.validation["error"] < errors[0] / 10
    assert [float(row["done"]) for row in rows[1:]] == pytest.approx(np.arange(40) / 40)
    assert np.ptp(Image.open(tmp_path / "run/curves.png").convert("L")) > 200


def test_a_killed_run_resumes_to_the_same_bytes(a_manifest, tmp_path):
    killed = subprocess.run([sys.executable, tiny.__file__, a_manifest, tmp_path / "killed", "27"], env=ENVIRONMENT)
    assert killed.returncode == -signal.SIGKILL
    heard = []
    trained(a_manifest, tmp_path / "killed", on_progress=heard.append)
    trained(a_manifest, tmp_path / "whole")
    assert [news.count for news in heard if news.kind == "step"] == list(range(27, 41))
    for name in ("model.safetensors", "last.safetensors", "curves.csv"):
        assert (tmp_path / "killed" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_two_processes_learn_what_one_does_from_twice_the_batch(a_manifest, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    command = [*torchrun, f"--master-port={port}", tiny.__file__, a_manifest, tmp_path / "two"]
    subprocess.run(command, env=ENVIRONMENT | loopback, check=True, timeout=300)
    one, two = trained(a_manifest, tmp_path / "one", SteadyTask()), read_model(tmp_path / "two/model.safetensors")
    half = trained(a_manifest, tmp_path / "half", SteadyTask(batch=1))
    for name, weight in one.weights.items():
        assert two.weights[name] == pytest.approx(weight, abs=1e-4)
    assert two.weights["0.weight"] != pytest.approx(half.weights["0.weight"], abs=1e-3)
    assert two.validation == pytest.approx(one.validation, abs=1e-4)


def test_the_seed_changes_the_model_and_the_order_of_rows_does_not(a_manifest, tmp_path):
    first = trained(a_manifest, tmp_path / "first")
    other = trained(a_manifest, tmp_path / "other", TinyTask(seed=1))
    header, *lines = a_manifest.read_text().splitlines()
    a_manifest.write_text("\n".join([header, *lines[::-1]]))
    turned = trained(a_manifest, tmp_path / "turned")
    assert np.array_equal(first.weights["0.weight"], turned.weights["0.weight"])
    assert not np.allclose(first.weights["0.weight"], other.weights["0.weight"])
    assert first.seen == other.seen


def test_a_run_with_other_settings_is_set_aside_and_fetched_back(a_manifest, tmp_path):
    out, heard = tmp_path / "run", []
    with pytest.raises(KeyboardInterrupt):
        trained(a_manifest, out, on_progress=stopping_at(25))
    before = (out / "model.safetensors").read_bytes()
    trained(a_manifest, out, TinyTask(rate=0.01), on_progress=heard.append)
    (aside,) = (news.folder for news in heard if news.kind == "set-aside")
    assert (out / aside / "model.safetensors").read_bytes() == before
    second, heard = (out / "model.safetensors").read_bytes(), []
    trained(a_manifest, out, on_progress=heard.append)
    assert [news.count for news in heard if news.kind == "resumed"] == [20]
    assert [path.read_bytes() for path in out.glob("earlier/*/model.safetensors")] == [second]


def test_a_finished_run_is_not_repeated_but_gives_a_lost_model_again(a_manifest, tmp_path):
    trained(a_manifest, tmp_path / "run")
    (tmp_path / "run/model.safetensors").unlink()
    heard = []
    assert trained(a_manifest, tmp_path / "run", on_progress=heard.append).training["step"] == 40
    assert "step" not in {news.kind for news in heard}


def test_a_folder_in_use_or_with_another_model_is_left_alone(a_manifest, tmp_path):
    with locked(tmp_path / "busy"), pytest.raises(InputError, match="Another run is training"):
        trained(a_manifest, tmp_path / "busy")
    (tmp_path / "model.safetensors").write_text("mine")
    with pytest.raises(InputError, match="choose another folder"):
        trained(a_manifest, tmp_path)
    assert (tmp_path / "model.safetensors").read_text() == "mine"


def test_a_damaged_checkpoint_is_named(a_manifest, tmp_path):
    trained(a_manifest, tmp_path / "run")
    os.truncate(tmp_path / "run/last.safetensors", 500)
    with pytest.raises(InputError, match=r"checkpoint is truncated or damaged; remove last\.safetensors"):
        trained(a_manifest, tmp_path / "run")


@pytest.mark.parametrize("spoil", [lambda loss: loss * torch.nan, lambda loss: (0 * loss).sqrt()])
def test_a_loss_or_gradient_that_is_not_finite_stops_the_run_and_keeps_what_was_good(a_manifest, tmp_path, spoil):
    class Spoilt(TinyTask):
        def loss(self, network, batch, done):
            loss = super().loss(network, batch, done)["loss"]
            return {"loss": spoil(loss) if done >= 0.6 else loss}

    with pytest.raises(DivergedError, match=r"not finite at step 25.* is kept"):
        trained(a_manifest, tmp_path / "run", Spoilt(save_seconds=0.0))
    arrays, state = read_tensors(tmp_path / "run/last.safetensors", "checkpoint", "training checkpoint", 1)
    assert state["step"] == 23  # the weights of step 24 gave the NaN
    assert all(np.isfinite(array).all() for array in arrays.values())
    assert read_model(tmp_path / "run/model.safetensors").training["step"] in (10, 20)


def test_a_validation_that_is_not_finite_for_one_pair_is_never_the_best(tmp_path):
    class Spoilt(TinyTask):
        def figures(self, network, sample):
            self.is_even = not getattr(self, "is_even", False)
            return {"error": np.nan} if self.is_even and network.calls > 10 else super().figures(network, sample)

    with pytest.raises(DivergedError, match="validation figure error is not finite at step 20"):
        trained(write_scans(tmp_path, 3, each=2), tmp_path / "run", Spoilt())
    assert read_model(tmp_path / "run/model.safetensors").training["step"] == 10


def test_a_network_that_loses_another_figure_is_not_kept(a_manifest, tmp_path):
    class Spoilt(TinyTask):
        def figures(self, network, sample):
            return super().figures(network, sample) | {"other": np.inf if network.calls else 1.0, "never": np.nan}

    with pytest.raises(DivergedError, match=r"figure other is not finite at step 10.* no model"):
        trained(a_manifest, tmp_path / "run", Spoilt())
    assert not (tmp_path / "run/model.safetensors").exists()


def test_a_bad_row_is_named_before_any_step(a_manifest, tmp_path):
    os.truncate(tmp_path / "Doe-6.nrrd", 400)
    with pytest.raises(InputError, match="Row 8 of the manifest: The fixed image is truncated") as refusal:
        trained(a_manifest, tmp_path / "run", on_progress=stopping_at(1))
    assert "Doe" not in str(refusal.value)


def test_the_cache_follows_content_and_preprocessing_alone(a_manifest, tmp_path):
    def prepared_rows(**settings):
        task = TinyTask(steps=1, **settings)
        trained(a_manifest, tmp_path / "run", task)
        return task.prepared_rows

    assert prepared_rows() == list(range(2, 10))
    assert prepared_rows(rate=0.1) == []
    scan = tmp_path / "Doe-3.nrrd"
    times = scan.stat()
    sitk.WriteImage(sitk.ReadImage(scan) + 1, scan)
    os.utime(scan, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert prepared_rows() == [5]
    for path in (tmp_path / "run/cache").iterdir():
        path.write_bytes(path.read_bytes()[:-1] + b"x")
    assert len(prepared_rows()) == len(prepared_rows(padding=1)) == 8


def test_the_cache_sees_a_change_behind_a_detached_header(a_manifest, tmp_path):
    scan = sitk.ReadImage(tmp_path / "Doe-0.nrrd")
    a_manifest.write_text(a_manifest.read_text().replace("Doe-0.nrrd", "Doe-0.mhd"))
    for shift in (0, 1):
        sitk.WriteImage(scan + shift, tmp_path / "Doe-0.mhd")
        trained(a_manifest, tmp_path / "run", task := TinyTask(steps=1))
    assert task.prepared_rows == [2]


def test_a_scan_under_two_patients_is_caught_in_another_format_and_orientation(a_manifest, tmp_path):
    sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(tmp_path / "Doe-1.nrrd"), "SRA"), tmp_path / "copy.nii.gz")
    a_manifest.write_text(a_manifest.read_text() + "\ncopy,Roe,copy.nii.gz")
    with pytest.raises(InputError, match=r"Row 10 .* row 3 gives to another patient"):
        trained(a_manifest, tmp_path / "run")


def test_a_model_knows_whom_it_saw_under_any_name_and_stores_no_name(tmp_path):
    manifest = write_scans(tmp_path, patients=5, each=2)
    model = trained(manifest, tmp_path / "run")
    expected = [row["split"] != "test" for row in table(tmp_path / "run/split.csv")]
    assert sum(expected) == 8
    assert seen_rows([model], read_manifest(manifest)) == expected
    for number in range(1, 10, 2):  # a scan that it never saw, of each patient
        sitk.WriteImage(sitk.ReadImage(tmp_path / f"Doe-{number}.nrrd") + 1, tmp_path / f"Doe-{number}.nrrd")
    assert not any(seen_rows([model], read_manifest(manifest)[1::2]))
    manifest.write_text(manifest.read_text().replace("Doe ", "Roe "))
    assert seen_rows([model], read_manifest(manifest)) == expected
    for path in (path for path in (tmp_path / "run").rglob("*") if path.is_file()):
        assert not any(name in path.read_bytes().lower() for name in (b"doe-", b"doe "))


def test_a_model_file_is_the_same_whatever_the_patients_are_called(tmp_path):
    header, *lines = write_scans(tmp_path, patients=3).read_text().splitlines()
    lines = [f"{line},{part}" for line, part in zip(lines, ("train", "validation", "test"), strict=True)]
    for name in ("Doe", "Roe"):
        (tmp_path / f"{name}.csv").write_text("\n".join([f"{header},split", *lines]).replace("Doe ", f"{name} "))
        trained(tmp_path / f"{name}.csv", tmp_path / name, TinyTask(steps=1))
    assert (tmp_path / "Doe/model.safetensors").read_bytes() == (tmp_path / "Roe/model.safetensors").read_bytes()


@pytest.mark.slow
def test_memory_does_not_grow_with_the_number_of_pairs(tmp_path):
    peaks = []
    for each in (1, 1, 8):  # the first run pays for imports
        tracemalloc.start()
        trained(write_scans(tmp_path, 4, each), tmp_path / f"run-{len(peaks)}", TinyTask(padding=10**6, steps=16))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 10**6


def test_batches_made_ahead_come_in_order():
    assert list(made_ahead(lambda step: step**2, range(3, 12), 4)) == [step**2 for step in range(3, 12)]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu_it_learns_in_mixed_precision(a_manifest, tmp_path):
    class Watched(TinyTask):
        def loss(self, network, batch, done):
            assert network(batch["features"]).dtype == torch.float16
            return super().loss(network, batch, done)

    assert trained(a_manifest, tmp_path / "run", Watched(steps=100), device="cuda").validation["error"] < 0.1
