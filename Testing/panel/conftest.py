import sys
from pathlib import Path

import pytest

sys.path += [str(Path(__file__).parent), str(Path(__file__).parents[1] / "slicer_side")]

import scenes
from desktop import Desktop

from GuidedMorphSlicerLib.worker import shared_worker


@pytest.fixture(scope="session", autouse=True)
def _no_worker_is_left():
    yield
    shared_worker.close()


@pytest.fixture
def slicer_app(monkeypatch, tmp_path):
    """Before the module is opened."""
    desktop = Desktop(monkeypatch, tmp_path)
    yield desktop
    if desktop.widget:
        desktop.session.cancel()
        monkeypatch.setattr(shared_worker, "close", lambda: None)  # it stays warm for the next test
        desktop.quit()


@pytest.fixture
def panel(slicer_app):
    return slicer_app.open()


@pytest.fixture
def scans(slicer_app, a_small_pair):
    return scenes.add_scans(slicer_app.scene, a_small_pair)
