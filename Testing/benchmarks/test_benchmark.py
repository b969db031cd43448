import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from Testing.benchmarks import cases, scoring
from Testing.geometry.awkward import oblique_grid

from guidedmorph.presets import PRESETS


def benchmark(*options):
    command = [sys.executable, "-m", "Testing.benchmarks", *map(str, options)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)


def tables_of(done):
    assert done.returncode == 0, done.stderr
    found = []
    for block in done.stdout.strip().split("\n\n")[1:]:
        names, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in block.splitlines())
        found.append([dict(zip(names, row, strict=True)) for row in rows])
    return found


@pytest.fixture(scope="module")
def a_case(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a case")
    cases.write_phantom("tiny", 0, folder)
    return cases.Case("tiny", folder)


@pytest.mark.skipif(sys.platform == "win32", reason="peak memory is read with the resource module")
@pytest.mark.slow
def test_the_benchmark_times_and_scores_the_command_line():
    [(before, after)] = tables_of(benchmark("--phantoms", "tiny", "--no-peer"))
    assert float(after["Mean TRE, mm"]) < float(before["Mean TRE, mm"]) / 4
    assert float(after["Process, s"]) > 0
    assert float(after["Peak, MB"]) > 100
    assert after["Folded, %"] == "0"


@pytest.mark.slow
def test_the_ablation_never_scores_the_masks_that_drove_the_fit(a_case):
    stages, labels = tables_of(benchmark("--cases", a_case.folder, "--ablation"))
    assert [bool(row["Dice"]) for row in stages] == [True] * 5 + [False]
    assert float(stages[4]["Mean TRE, mm"]) < float(stages[0]["Mean TRE, mm"])
    assert labels[0]["Volume error, %"] == labels[-1]["Volume error, %"]


@pytest.mark.slow
def test_a_folder_without_cases_is_refused(tmp_path):
    done = benchmark("--cases", tmp_path)
    assert done.returncode == 2
    assert "holds no case" in done.stderr


def test_a_simulated_case_shows_the_same_tissue_at_its_paired_points(a_case, tmp_path):
    cases.write_simulated(a_case.scans[1], PRESETS["general"], 1, tmp_path)
    case = cases.Case("simulated", tmp_path)
    fixed, moving = (sitk.ReadImage(path) for path in case.scans)

    def read(image, points):
        return [image.EvaluateAtPhysicalPoint(point.tolist()) for point in points]

    fixed_points, moving_points = np.hsplit(case.points_lps, 2)
    assert np.corrcoef(read(fixed, fixed_points), read(moving, moving_points))[0, 1] > 0.9
    assert np.corrcoef(read(fixed, fixed_points), read(moving, fixed_points))[0, 1] < 0.7


@pytest.mark.parametrize(("stretch", "folded"), [(-0.9, 0), (-1.1, 1)])
def test_the_judge_sees_folding_on_an_oblique_grid(stretch, folded):
    grid = oblique_grid(np.random.default_rng(0))
    vectors_lps = grid.voxel_centres_ras() * (-stretch, 0, 0)
    assert scoring.folded_share(cases.as_image(vectors_lps, grid)) == folded
