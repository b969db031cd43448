import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parent))

import scenes

from guidedmorph.phantom import breast_pair, scan_grid
from GuidedMorphSlicer import GuidedMorphSlicerLogic


@pytest.fixture(scope="session")
def logic():
    logic = GuidedMorphSlicerLogic()
    logic.warm()
    yield logic
    logic.worker.close()


@pytest.fixture
def scene(tmp_path):
    return scenes.new_scene(tmp_path / "cache")


@pytest.fixture(scope="session")
def an_oblique_pair():
    """On two grids, each tilted and anisotropic at once. The fixed one cuts through the breasts."""
    return breast_pair(
        3,
        fixed_grid=scan_grid((66, 52, 18), (4.6, 4.0, 6.0), (20, 0, 5)),
        moving_grid=scan_grid((60, 56, 26), (5.2, 3.9, 6.4), (-6, 9, 0)),
    )
