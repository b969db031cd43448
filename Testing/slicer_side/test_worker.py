"""The worker process: its life, its failures, and what it leaves behind."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
import scenes
import torch

from guidedmorph.errors import InputError
from guidedmorph.geometry.volume import Volume
from GuidedMorphSlicerLib import tasks, wire
from GuidedMorphSlicerLib.errors import Cancelled, WorkerError
from GuidedMorphSlicerLib.logic import Logic
from GuidedMorphSlicerLib.worker import Worker, default_command

MODULE_FOLDER = Path(__file__).parents[2] / "GuidedMorphSlicer"

# The real script's loop around tasks that misbehave. They load no torch, so the process starts at once.
UNRULY = """
import os, pathlib, shutil, sys, time, types
sys.path.insert(0, sys.argv[1])
from GuidedMorphSlicerLib import worker_main

def serve(task, folder, tell):
    print('{"done": true}', flush=True)
    os.write(2, b'\\xff\\xfe half a line')
    tell(step="start", share_done=0.1)
    if task == "crash":
        os._exit(9)
    if task == "raise":
        raise SystemExit
    if task != "echo":
        time.sleep(60)
    shutil.copy(folder / "request.json", folder / "answer.json")
    tell(done=True)

tasks = types.SimpleNamespace(warm=lambda: {"pid": os.getpid()}, serve=serve)
worker_main.main(pathlib.Path(sys.argv[2]), lambda: tasks)
"""
UNRULY_COMMAND = [sys.executable, "-c", UNRULY, str(MODULE_FOLDER)]
LAUNCHER = [sys.executable, "-c", "import subprocess, sys; subprocess.run([sys.executable, *sys.argv[1:]])"]


def until(condition, worker=None):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
        if worker:
            worker.poll()


def finished(worker, task, request):
    call = worker.submit(task, request)
    until(lambda: call.done, worker)
    return call


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False).stdout
    return state.strip()[:1] not in ("", "Z")


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    folder = tmp_path / "Ünï cödé"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture(params=["directly", "behind a launcher, as PythonSlicer is"])
def unruly(request, temporary):
    worker = Worker(UNRULY_COMMAND if request.param == "directly" else LAUNCHER + UNRULY_COMMAND[1:])
    yield worker
    worker.close()
    assert not list(temporary.iterdir())


def test_stray_prints_do_no_harm_and_the_process_stays_warm(unruly, temporary, an_oblique_pair):
    scan = an_oblique_pair.fixed
    first = finished(unruly, "echo", {"scan": scan, "points": an_oblique_pair.fixed_points})
    pid = unruly.ready["pid"]
    assert isinstance(first.answer["scan"], Volume) and np.array_equal(first.answer["scan"].values, scan.values)
    assert first.answer["scan"].grid.matches(scan.grid)
    assert first.answer["points"].names == an_oblique_pair.fixed_points.names
    assert list(first.progress) == [("start", 0.1)]
    assert finished(unruly, "echo", {"n": 2}).answer == {"n": 2} and unruly.ready["pid"] == pid
    (folder,) = temporary.iterdir()
    assert folder.stat().st_mode & 0o077 == 0 and [path.name for path in folder.iterdir()] == ["events.jsonl"]


def test_cancel_ends_the_process_and_the_next_call_works(unruly, temporary, an_oblique_pair):
    call = unruly.submit("sleep", {"scan": an_oblique_pair.fixed})
    until(lambda: call.progress, unruly)
    pid = unruly.ready["pid"]
    with pytest.raises(WorkerError, match="still running"):
        unruly.submit("echo", {})
    unruly.cancel(call)
    assert isinstance(call.error, Cancelled) and not is_running(pid) and not list(temporary.rglob("*.npy"))
    assert finished(unruly, "echo", {"n": 1}).answer == {"n": 1}


@pytest.mark.parametrize("task", ["crash", "raise"])
def test_a_crash_says_what_to_do_and_the_next_call_works(unruly, temporary, an_oblique_pair, task):
    error = finished(unruly, task, {"scan": an_oblique_pair.fixed}).error
    assert isinstance(error, WorkerError) and "close other programs" in str(error) and "half a line" in error.details
    assert not list(temporary.iterdir())
    assert finished(unruly, "echo", {"n": 1}).answer == {"n": 1}


def test_a_worker_that_was_killed_while_idle_is_replaced(temporary):
    worker = Worker(UNRULY_COMMAND)
    finished(worker, "echo", {})
    pid = worker.ready["pid"]
    os.kill(pid, signal.SIGKILL)
    until(lambda: worker.failure, worker)
    assert finished(worker, "echo", {"n": 1}).answer == {"n": 1} and worker.failure is None
    worker.close()


def test_a_worker_that_is_told_to_terminate_removes_the_scans_itself(temporary, an_oblique_pair):
    worker = Worker(UNRULY_COMMAND)
    call = worker.submit("sleep", {"scan": an_oblique_pair.fixed})
    until(lambda: call.progress, worker)
    os.kill(worker.ready["pid"], signal.SIGTERM)
    until(lambda: not list(temporary.iterdir()))
    until(lambda: call.error, worker)


@pytest.mark.parametrize("ending", ["sys.exit()", "os._exit(1)"])
def test_quitting_or_crashing_in_mid_job_leaves_no_process_or_file(temporary, ending):
    script = f"""
import os, sys, time, numpy
sys.path.append({str(MODULE_FOLDER)!r})
from GuidedMorphSlicerLib.worker import Worker
worker = Worker({UNRULY_COMMAND!r})
call = worker.submit("sleep", dict(scan=numpy.ones(9)))
while not call.progress:
    worker.poll()
print(worker.ready["pid"], flush=True)
{ending}
"""
    environment = os.environ | {"TMPDIR": str(temporary)}
    pid = int(subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=False).stdout)
    until(lambda: not is_running(pid))
    assert not list(temporary.iterdir())


@pytest.mark.parametrize("event", ["cancel", "delete a scan", "close the scene", "interrupt"])
def test_a_job_that_is_stopped_adds_nothing(scene, an_oblique_pair, temporary, event):
    def on_progress(*_):
        if event == "interrupt":
            raise KeyboardInterrupt

    logic, scans = Logic(Worker(UNRULY_COMMAND)), scenes.add_scans(scene, an_oblique_pair)
    job = logic.start(*scans, on_progress=on_progress)
    if event != "interrupt":
        assert not job.poll()
        {"cancel": job.cancel, "delete a scan": lambda: scene.RemoveNode(scans[1]), "close the scene": scene.Clear}[
            event
        ]()
        assert job.poll()
    before = scenes.contents(scene)
    with pytest.raises(KeyboardInterrupt if event == "interrupt" else Cancelled):
        job.result()
    assert scenes.contents(scene) == before and not list(temporary.rglob("*.npy"))
    logic.worker.close()


def test_a_polled_job_reports_its_steps_and_adds_its_nodes_once(logic, scene, an_oblique_pair):
    scans, steps = scenes.add_scans(scene, an_oblique_pair), []
    before = scenes.contents(scene)
    job = logic.start(*scans, on_progress=lambda *step: steps.append(step))
    until(job.poll)
    assert scenes.contents(scene) == before
    names, shares = zip(*steps, strict=True)
    assert {"affine", "stage1", "stage2", "warp", "check"} <= set(names) and job.step == names[-1]
    assert shares[0] < shares[-1] < 1
    node, after = job.result(), scenes.contents(scene)
    job.cancel()
    assert job.result() is node and scenes.contents(scene) == after and job.share_done == 1


def test_a_refusal_keeps_the_worker_warm(logic, scene, an_oblique_pair):
    with pytest.raises(InputError, match=r"^The setting stop_after cannot be 'never'; choose one of"):
        logic.register(*scenes.add_scans(scene, an_oblique_pair), stop_after="never")
    assert logic.worker.ready["torch"] == torch.__version__


def test_a_broken_torch_is_explained_and_a_repair_is_noticed(temporary, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise ImportError('built for NumPy 1')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    worker = Worker()
    error = finished(worker, "register", {}).error
    assert "reinstall PyTorch" in str(error) and "built for NumPy 1" in error.details and not list(temporary.iterdir())
    worker.warm()
    assert worker.failure is None
    until(lambda: worker.failure, worker)


def test_a_python_that_cannot_start_is_explained(temporary):
    with pytest.raises(WorkerError, match="could not be started"):
        Worker([str(temporary / "absent")]).warm()
    assert not list(temporary.iterdir())


def test_the_application_starts_the_worker_with_python_slicer(tmp_path, monkeypatch):
    (tmp_path / "PythonSlicer").touch(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert default_command()[0] == sys.executable
    monkeypatch.setattr("slicer.app", object(), raising=False)
    assert default_command()[0] == str(tmp_path / "PythonSlicer")


def served(folder, monkeypatch, task):
    events = []
    monkeypatch.setitem(tasks.TASKS, "register", task)
    wire.write(folder / "request.json", {"device": "cuda"})
    tasks.serve("register", folder, lambda **event: events.append(event))
    return events[-1]


@pytest.mark.parametrize(
    ("task", "words"),
    [
        (lambda *_: np.empty(2**60, np.uint8), "not enough memory"),
        (lambda *_: torch.empty(2**60, dtype=torch.uint8), "not enough memory"),
        (lambda *_: 1 / 0, "fault of its own"),
    ],
)
def test_a_failure_in_the_engine_becomes_one_sentence(tmp_path, monkeypatch, task, words):
    event = served(tmp_path, monkeypatch, task)
    assert words in event["failed"] and "Traceback" in event["details"]


def test_lack_of_gpu_memory_continues_on_the_cpu_and_says_so(tmp_path, monkeypatch):
    def task(request, _):
        if request["device"] != "cpu":
            raise torch.cuda.OutOfMemoryError
        return request

    assert served(tmp_path, monkeypatch, task) == {"done": True}
    answer = wire.read(tmp_path / "answer.json")
    assert answer["device"] == "cpu" and "the CPU was used" in answer["notes"][0]


def test_an_installed_extension_needs_no_torch_in_slicer_and_prefers_its_own_engine(temporary, tmp_path):
    """In a folder with accents, in a locale that is not English, with two scans of the same awkward name."""
    extension, installed = temporary / "extension", tmp_path / "site-packages" / "guidedmorph"
    shutil.copytree(MODULE_FOLDER, extension)
    installed.mkdir(parents=True)
    (installed / "__init__.py").write_text("__version__ = 'another copy'")
    script = """
import json, pathlib, sys
import guidedmorph
extension, tests, saved = sys.argv[1:]
sys.path = [path for path in sys.path if not path.endswith("GuidedMorphSlicer")] + [extension, tests]
from GuidedMorphSlicer import GuidedMorphSlicerLogic
logic = GuidedMorphSlicerLogic()
logic.warm()
import scenes
from guidedmorph import phantom
scene = scenes.new_scene(pathlib.Path(saved))
scans = scenes.add_scans(scene, phantom.breast_pair(fixed_grid=phantom.scan_grid((48, 36, 20))))
for scan in scans:
    scan.SetName("T1 [post]*")
logic.register(*scans, stop_after="stage1")
scene = scenes.reopened(scene, pathlib.Path(saved))
result = logic.result(scenes.result_node(scene))
assert result.fixed is not result.moving and result.report and logic.carry(result.node, result.moving)
print(json.dumps(dict(here=phantom.__file__, there=logic.worker.ready["engine"], torch="torch" in sys.modules)))
"""
    environment = {"PYTHONPATH": str(installed.parent), "TMPDIR": str(temporary), "LC_ALL": "de_DE.UTF-8"}
    command = [sys.executable, "-c", script, extension, Path(__file__).parent, temporary / "scène"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert Path(found["here"]).parent == Path(found["there"]) == extension / "guidedmorph"
    assert found["torch"] is False
    assert sorted(path.name for path in temporary.iterdir()) == ["extension", "scène"]


def test_arrays_of_any_layout_cross_whole_and_a_large_one_in_many_steps(tmp_path):
    frames = np.random.default_rng(0).integers(0, 4000, (40, 200, 200, 2), np.int16)
    small = frames[:3, :4, :5, 0]
    arrays = {"frame": frames[..., 1], "turned": np.asfortranarray(small), "mask": small > 99, "none": np.empty((0, 3))}
    assert len(list(wire.writing(tmp_path / "request.json", arrays))) > len(arrays)
    for name, found in wire.read(tmp_path / "request.json").items():
        assert found.dtype == arrays[name].dtype and np.array_equal(found, arrays[name])
