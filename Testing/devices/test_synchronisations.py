"""How often the host waits for the GPU in the solver's loops. Each wait empties the queue of kernels."""

from collections import Counter

import pytest
from Testing.devices.simulated import SYNCHRONISATIONS, simulated_gpu
from Testing.registration.solving import solve

from guidedmorph.registration import deformable
from guidedmorph.registration.affine import AffineFit
from guidedmorph.registration.protection import Protection
from guidedmorph.registration.similarity import ImageTerm

_LOOPS = {
    "conjugate gradients": (deformable, "_conjugate_gradients"),
    "field step": (deformable.FieldFit, "stepped"),
    "protection": (Protection, "held"),
    "affine fit": (AffineFit, "refined"),
    "linearisation": (ImageTerm, "linearised"),
}


@pytest.fixture(scope="module")
def waits(a_small_pair):
    """For each loop, what each of its calls added to the counts, and how many linearisations it made."""
    calls = {name: [] for name in _LOOPS}

    def counts():
        return Counter({kind: gpu.count(kind) for kind in SYNCHRONISATIONS}, steps=len(calls["linearisation"]))

    def watched(name, function):
        def call(*args, **kwargs):
            before = counts()
            found = function(*args, **kwargs)
            calls[name].append(counts() - before)
            return found

        return call

    with simulated_gpu() as gpu, pytest.MonkeyPatch.context() as patches:
        for name, (owner, attribute) in _LOOPS.items():
            patches.setattr(owner, attribute, watched(name, getattr(owner, attribute)))
        solve(a_small_pair.fixed, a_small_pair.moving)
    assert all(calls.values())
    return calls


@pytest.mark.parametrize("loop", ["conjugate gradients", "linearisation", "field step", "protection"])
def test_the_deformable_loops_never_wait(waits, loop):
    assert not any(call[kind] for call in waits[loop] for kind in SYNCHRONISATIONS)


def test_a_step_of_the_affine_fit_waits_once_for_its_sums(waits):
    for call in waits["affine fit"]:
        assert sum(call[kind] for kind in SYNCHRONISATIONS) == call["steps"]
