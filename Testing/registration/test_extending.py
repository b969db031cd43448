"""A preset or a similarity is added in one file."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import guidedmorph

BY_SQUARES = """
from guidedmorph.registration.scan import Image

def term(comparison, voxel_mm, region, affine_ras):
    print("by squares at", voxel_mm)
    levels = comparison.fixed.level(voxel_mm, region.block), comparison.moving.level(voxel_mm)
    return comparison.term(*(Image(x.values**2, x.grid).textured(2 * voxel_mm) for x in levels), region)
"""
USE = """
import guidedmorph
from guidedmorph.phantom import breast_pair

pair = breast_pair(0)
settings = guidedmorph.Settings(preset="quick", similarity="by-squares", stop_after="stage1")
result = guidedmorph.register(
    pair.fixed, pair.moving, settings=settings, fixed_points=pair.fixed_points, moving_points=pair.moving_points
)
print(result.report["tre_mm"]["after"]["mean"])
"""


@pytest.mark.slow
def test_a_new_preset_and_a_new_similarity_each_take_one_file(tmp_path):
    copy = tmp_path / "guidedmorph"
    shutil.copytree(Path(guidedmorph.__file__).parent, copy, ignore=shutil.ignore_patterns("*.safetensors"))
    (copy / "registration/similarities/by_squares.py").write_text(BY_SQUARES)
    with (copy / "presets.py").open("a") as presets:
        presets.write('PRESETS["quick"] = Preset(stage1=(Level(8, 24, 6, 2.0), Level(4, 14, 6, 2.0)))\n')
    done = subprocess.run([sys.executable, "-c", USE], cwd=tmp_path, capture_output=True, text=True, check=True)
    *levels, error_mm = done.stdout.splitlines()
    assert len(levels) == 2
    assert float(error_mm) < 1.5
