import subprocess
import sys

import numpy as np
import pytest
from Testing.geometry.awkward import CENTRE_RAS, bent, itk_mapped, oblique_grid

from guidedmorph.errors import InputError
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.sampling import unmoved
from guidedmorph.geometry.transform import Registration
from guidedmorph.quality.tre import target_errors


@pytest.fixture
def a_registration():
    rng = np.random.default_rng(0)
    return Registration(bent(rng, oblique_grid(rng)), unmoved(oblique_grid(rng, (60, 60, 30))))


def test_known_misses_are_measured_in_millimetres(a_registration):
    fixed = CENTRE_RAS + np.diag([5.0, -4, 6])
    moving = itk_mapped(a_registration.forward, fixed) + np.array([(1, 0, 0), (0, -2, 0), (0, 3.6, 4.8)])
    found = target_errors(a_registration, Points(fixed, ("Doe-1", "Doe-2", "Doe-3")), Points(moving))
    assert found["after"] == pytest.approx({"mean": 3, "median": 2, "rms": (41 / 3) ** 0.5, "worst": 6}, abs=1e-3)
    assert [point["after"] for point in found["points"]] == pytest.approx([1, 2, 6], abs=1e-3)
    assert found["before"]["mean"] == pytest.approx(np.linalg.norm(fixed - moving, axis=1).mean(), abs=1e-3)
    assert "Doe" not in str(found)


def test_a_point_outside_its_scan_is_flagged_and_left_out(a_registration):
    here, away = CENTRE_RAS, CENTRE_RAS + 200
    fixed = Points.from_ras([here, away, here, away, here * np.nan])
    found = target_errors(a_registration, fixed, Points.from_ras([np.add(here, (0, 0, 2)), here, away, away, here]))
    assert [point["outside"] for point in found["points"]] == [None, "fixed", "moving", "both", "fixed"]
    assert [point["before"] for point in found["points"]] == [2, None, None, None, None]
    assert [point["after"] is None for point in found["points"]] == [False, True, True, True, True]
    assert (found["used"], found["before"]["worst"]) == (1, 2)


def test_no_points_give_no_figures(a_registration):
    none = Points(np.empty((0, 3)))
    unknown = {"before": None, "after": None, "after_by_axis": dict.fromkeys("ras")}
    assert target_errors(a_registration, none, none) == unknown | {"used": 0, "points": []}


def test_unequal_lists_are_refused(a_registration):
    with pytest.raises(InputError, match="1 fixed points and 2 moving"):
        target_errors(a_registration, Points.from_ras(CENTRE_RAS), Points.from_ras([CENTRE_RAS] * 2))


@pytest.mark.parametrize(("module", "library"), [("tre", "torch"), ("verdict", "torch"), ("checks", "scipy")])
@pytest.mark.slow
def test_slow_libraries_are_not_loaded_without_need(module, library):
    code = f"import sys, guidedmorph.quality.{module}; sys.exit({library!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
