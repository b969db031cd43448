import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import SimpleITK as sitk
from Testing.geometry.awkward import itk_image
from Testing.registration.solving import known_solution

from guidedmorph.io.points import write_points
from guidedmorph.phantom import breast_pair, scan_grid

HAS_SLICER = find_spec("slicer") is not None
SLICER_FOLDERS = ["panel", "slicer_side"]
collect_ignore = [] if HAS_SLICER else SLICER_FOLDERS


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.relative_to(Path(__file__).parent).parts[0] in SLICER_FOLDERS:
            item.add_marker("slicer")
        if item.get_closest_marker("slicer") and not HAS_SLICER:
            item.add_marker(pytest.mark.skip(reason="needs slicer-core, which is in .venv-slicer"))


@pytest.fixture(scope="session")
def a_small_pair():
    """On two grids, each tilted and anisotropic at once."""
    return breast_pair(
        1,
        fixed_grid=scan_grid((56, 44, 20), (5.6, 5.0, 8.0), (12, 0, 5)),
        moving_grid=scan_grid((54, 48, 22), (6.0, 4.8, 7.6), (-6, 9, 0)),
    )


@pytest.fixture(scope="session")
def its_files(a_small_pair, tmp_path_factory):
    """The small pair's paths, under the names of its fields. The folder's name stands for a patient's."""
    folder = tmp_path_factory.mktemp("Ünï cödé Doe")
    paths = {}
    for name in ("fixed", "moving", "fixed_dense", "moving_dense"):
        volume, paths[name] = getattr(a_small_pair, name), folder / f"{name}.nrrd"
        sitk.WriteImage(itk_image(volume.values, volume.grid), paths[name])
    for name in ("fixed_points", "moving_points"):
        paths[name] = folder / f"{name}.csv"
        write_points(paths[name], getattr(a_small_pair, name))
    return SimpleNamespace(**paths)


@pytest.fixture
def the_solver_finds(monkeypatch):
    """Replaces the solver by a known answer: an affine from fixed to moving points, and the match that it reports."""

    def answer(affine_ras, correlation=0.95):
        def solve(pair, settings, steps):
            return known_solution(pair, affine_ras, correlation)

        monkeypatch.setattr("guidedmorph.running.solve", solve)

    return answer


@pytest.fixture(scope="session")
def a_command():
    """Runs `guidedmorph` as its own process. `imported` is every module that it loaded."""

    def run(*arguments, cwd=None):
        command = [sys.executable, "-X", "importtime", "-m", "guidedmorph", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
        lines = done.stderr.splitlines()
        return SimpleNamespace(
            status=done.returncode,
            printed=done.stdout,
            notes=[line for line in lines if not line.startswith("import time:")],
            imported={line.split("|")[-1].strip() for line in lines if line.startswith("import time:")},
        )

    return run
