"""Cancelling, crashes, lack of memory and a missing or broken PyTorch, as the panel's user meets them."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import scenes
from desktop import MODULE_FILE

from GuidedMorphSlicerLib import install
from GuidedMorphSlicerLib.worker import Worker

# The real worker, whose solver first raises whatever a file names.
FAILING = """
import pathlib, sys, time
sys.path.insert(0, sys.argv[1])
from GuidedMorphSlicerLib import worker_main

def load_tasks():
    tasks = worker_main.load_tasks()
    solve, order = tasks.running.solve, pathlib.Path(sys.argv[2])

    def failing(pair, settings, steps):
        if order.exists():
            kind = order.read_text()
            order.unlink()
            if kind == "hang":
                with steps("stage1"):
                    time.sleep(60)
            raise {"gpu": tasks.torch.cuda.OutOfMemoryError, "memory": MemoryError}[kind]
        return solve(pair, settings, steps)

    tasks.running.solve = failing
    return tasks

worker_main.main(pathlib.Path(sys.argv[3]), load_tasks)
"""


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    return tmp_path / "temporary"


@pytest.fixture
def order(tmp_path, temporary, monkeypatch):
    """Gives the panel a worker of its own, whose next solve does what this file says."""
    worker = Worker([sys.executable, "-c", FAILING, str(MODULE_FILE.parent), str(tmp_path / "order")])
    monkeypatch.setattr("GuidedMorphSlicerLib.logic.shared_worker", worker)
    yield tmp_path / "order"
    worker.close()


def hanging(panel, scans, order):
    """Click Register, and return the ID of the process once it is solving."""
    order.write_text("hang")
    panel.choose(fixedSelector=scans[0], movingSelector=scans[1])
    panel.click("registerButton")
    panel.until(lambda: panel.text("progressText").startswith("Deforming"))
    return panel.logic.worker._process.pid


def has_ended(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


@pytest.mark.slow
def test_after_cancel_a_crash_or_lack_of_memory_the_scene_is_as_it_was_and_the_next_click_works(order, panel, scans):
    pid = hanging(panel, scans, order)
    before = scenes.contents(panel.scene)
    panel.click("cancelButton")
    assert "Cancelled" in panel.text("registerMessage") and has_ended(pid)

    os.kill(hanging(panel, scans, order), signal.SIGKILL)
    panel.wait()
    assert "stopped unexpectedly" in panel.text("registerMessage") and not panel.text("engineMessage")

    order.write_text("memory")
    assert panel.register() is None and "close other programs or crop" in panel.text("registerMessage")
    assert scenes.contents(panel.scene) == before

    order.write_text("gpu")
    assert panel.register() and not panel.text("registerMessage")
    assert "on the CPU.\nThe GPU ran out of memory" in panel.text("verdictDetails")


@pytest.mark.parametrize(
    "event", [pytest.param("delete", marks=pytest.mark.slow), pytest.param("close", marks=pytest.mark.slow), "quit"]
)
def test_leaving_in_mid_run_leaves_no_process_or_scan_behind(order, panel, scans, temporary, event):
    pid = hanging(panel, scans, order)
    assert list(temporary.rglob("*.npy"))
    actions = {"delete": lambda: panel.scene.RemoveNode(scans[1]), "close": panel.scene.Clear}
    panel.settle(actions.get(event, panel.widget.cleanup))
    panel.until(lambda: not panel.session.task)
    assert has_ended(pid) and not list(temporary.rglob("*.npy"))
    assert not any(node.GetAttribute("GuidedMorph.Result") for node in panel.scene.GetNodes())
    if event == "quit":
        panel.click("cancelButton")  # the widgets can outlive the module
        assert not list(temporary.iterdir()) and not panel.session.task
    else:
        assert panel["progressBox"].isHidden() and panel.text("registerHint").startswith("Choose")


def test_bad_input_gets_its_sentence(panel, scans):
    empty = panel.scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode")
    assert panel.register(scans[0], empty) is None and "holds no voxels" in panel.text("registerMessage")
    panel.choose(movingSelector=scans[1])
    assert not panel.text("registerMessage")


@pytest.fixture
def installer(monkeypatch):
    """In place of pip, which has tests of its own. An install ends with the next of `outcomes`."""
    fake = SimpleNamespace(is_missing=True, outcomes=[], is_done=True)
    real_plan = install.plan

    def plan(extra=None, repair=False):
        python = install.Python(paths=()) if fake.is_missing else None
        return real_plan(extra, repair=repair, python=python)

    def result():
        if isinstance(outcome := fake.outcomes.pop(0), Exception):
            raise outcome
        outcome()
        return "PyTorch is installed."

    job = SimpleNamespace(poll=lambda: fake.is_done, cancel=lambda: None, result=result, last_line="Downloading")
    monkeypatch.setattr(install, "plan", plan)
    monkeypatch.setattr(install, "start", lambda _plan: job)
    return fake


def test_first_use_asks_survives_a_no_and_a_failure_and_then_registers(order, installer, panel, scans, temporary):
    panel.until(lambda: "one-time download" in panel.text("engineMessage"))
    assert not list(temporary.iterdir()), "no worker is started before it can load"
    panel.agrees = False
    assert panel.register(*scans) is None and panel.text("installMessage") == install.DECLINED
    assert "PyTorch" in panel.questions[0] and any(unit in panel.questions[0] for unit in (" MB", " GB"))

    panel.agrees, installer.is_done = True, False
    panel.click("installButton")
    assert panel.text("progressText") == "Downloading" and not panel["registerButton"].isEnabled()
    installer.is_done, installer.outcomes = True, [install.InstallError("No network; try again."), lambda: None]
    panel.wait()
    assert panel.text("installMessage") == "No network; try again." and panel.usable("installButton")
    assert panel.register() and not panel.text("engineMessage")


@pytest.mark.slow
def test_a_broken_torch_leaves_a_panel_that_explains_and_repairs(order, installer, slicer_app, tmp_path, monkeypatch):
    installer.is_missing = False
    (tmp_path / "torch.py").write_text("raise ImportError('built for <NumPy 1>')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    panel = slicer_app.open()
    panel.until(lambda: "does not load" in panel.text("engineMessage"))
    assert "built for &lt;NumPy 1&gt;" in panel["engineMessage"].toolTip()
    installer.outcomes = [(tmp_path / "torch.py").unlink]
    panel.click("installButton")
    panel.until(lambda: "ready on" in panel["engineDetails"].text())
    assert "fresh PyTorch" in panel.questions[0] and not panel.text("engineMessage")


@pytest.mark.slow
def test_slicer_never_imports_torch(tmp_path):
    script = """
import pathlib, sys
sys.path[:0] = sys.argv[2:]
import pytest, scenes
from desktop import Desktop
from guidedmorph.phantom import breast_pair, scan_grid

panel = Desktop(pytest.MonkeyPatch(), pathlib.Path(sys.argv[1])).open()
pair = breast_pair(fixed_grid=scan_grid((48, 40, 20)))
panel.register(*scenes.add_scans(panel.scene, pair))
panel.unfold()
for mode in ("Subtraction", "Volume change (Jacobian)"):
    panel.choose(modeChoice=mode)
panel.click("placeButton")
print(bool(panel.text("verdictText")), "torch" in sys.modules)
panel.quit()
"""
    here = Path(__file__).parent
    paths = MODULE_FILE.parent, here, here.parent / "slicer_side"
    done = subprocess.run([sys.executable, "-c", script, tmp_path, *paths], capture_output=True, text=True)
    assert done.stdout.split() == ["True", "False"], done.stderr
