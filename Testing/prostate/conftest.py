import pytest
from Testing.prostate.known import true_solution

import guidedmorph
from guidedmorph.prostate_phantom import prostate_pair


@pytest.fixture(scope="session")
def a_prostate():
    return prostate_pair(2, small=True)


@pytest.fixture
def fuse(a_prostate, monkeypatch):
    """`register` on the phantom, with the true deformation in the solver's place."""
    monkeypatch.setattr("guidedmorph.running.solve", lambda pair, settings, steps: true_solution(pair, a_prostate))

    def run(fixed=a_prostate.fixed, moving=a_prostate.moving, **options):
        outlines = {"fixed_mask": a_prostate.fixed_gland, "moving_mask": a_prostate.moving_gland}
        return guidedmorph.register(fixed, moving, **{"preset": "prostate", **outlines, **options})

    return run
