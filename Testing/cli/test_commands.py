import inspect
import json
import os

import numpy as np
import pytest
from numpy.testing import assert_allclose

import guidedmorph
from guidedmorph.cli.arguments import parser
from guidedmorph.cli.main import main
from guidedmorph.cli.series import OPTIONS
from guidedmorph.geometry.space import translation
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.io.points import read_points
from guidedmorph.io.segmentations import write_segmentation


def command(*arguments):
    return main([str(argument) for argument in arguments])


def test_the_command_line_has_every_option_of_the_python_interface():
    options = vars(parser().parse_args(["register", "a", "b", "--out", "c"])).keys() - {"command", "html", *OPTIONS}
    assert options == inspect.signature(guidedmorph.register).parameters.keys() - {"warp", "on_progress"}


def test_a_failed_verdict_exits_with_3_and_still_writes_its_report(its_files, the_solver_finds, tmp_path, capsys):
    the_solver_finds(np.eye(4), correlation=0.0)
    assert command("register", its_files.fixed, its_files.moving, "--out", tmp_path) == 3
    report = json.loads((tmp_path / "report.json").read_text())
    printed = capsys.readouterr().out
    assert "Verdict: failed" in printed and report["reasons"][0] in printed


def test_a_fault_of_ours_is_not_passed_off_as_bad_input(its_files, monkeypatch, tmp_path):
    monkeypatch.setattr("guidedmorph.running.solve", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        command("register", its_files.fixed, its_files.moving, "--out", tmp_path / "out")
    assert not os.listdir(tmp_path)


def test_several_moving_images_get_a_subfolder_each(its_files, the_solver_finds, tmp_path):
    the_solver_finds(np.eye(4))
    assert command("register", its_files.fixed, its_files.moving, its_files.fixed, "--out", tmp_path / "a") == 0
    assert command("register", its_files.fixed, its_files.moving, its_files.moving, "--out", tmp_path / "b") == 0
    assert sorted(os.listdir(tmp_path / "b")) == ["1-moving", "2-moving"]
    shapes = [guidedmorph.load(tmp_path / "a" / name).registration.inverse.grid.shape for name in ("moving", "fixed")]
    assert shapes == [(22, 48, 54), (20, 44, 56)]


def test_an_earlier_output_used_as_an_input_is_not_overwritten(its_files, the_solver_finds, tmp_path, capsys):
    the_solver_finds(np.eye(4))
    command("register", its_files.fixed, its_files.moving, "--out", tmp_path / "moving")
    warped = tmp_path / "moving/warped.nrrd"
    assert command("register", its_files.fixed, warped, "--out", tmp_path / "moving") == 2
    assert command("register", its_files.fixed, its_files.moving, warped, "--out", tmp_path) == 2
    assert capsys.readouterr().err.count("warped.nrrd is an input") == 2


def test_apply_says_what_it_took_the_input_for(its_files, a_small_pair, the_solver_finds, tmp_path, capsys):
    the_solver_finds(translation((3, -5, 7)))
    command("register", its_files.fixed, its_files.moving, "--out", tmp_path)
    for source, name, said in (
        (its_files.fixed, "scan.mha", "as a scan"),
        (its_files.fixed_dense, "dense.seg.nrrd", "as labels"),
        (its_files.fixed_points, "points.mrk.json", "points"),
    ):
        capsys.readouterr()
        assert command("apply", tmp_path, source, "--out", tmp_path / name, "--inverse") == 0
        assert said in capsys.readouterr().out.splitlines()[0]
    carried = read_points(tmp_path / "points.mrk.json", "list")
    assert_allclose(carried.ras - a_small_pair.fixed_points.ras - (3, -5, 7), 0, atol=1e-4)


def test_the_lesion_table_is_printed_without_the_segments_names(
    a_small_pair, its_files, the_solver_finds, tmp_path, capsys
):
    the_solver_finds(np.eye(4))
    grid = a_small_pair.fixed.grid
    for name, slices in (("now", 2), ("before", 4)):
        values = np.zeros(grid.shape, np.uint8)
        values[8 : 8 + slices, 20:25, 20:25] = 1
        outline = Segmentation((Volume(values, grid),), (Segment(0, 1, "Doe"),))
        write_segmentation(tmp_path / f"{name}.seg.nrrd", outline)
    lesions = ("--fixed-lesions", tmp_path / "now.seg.nrrd", "--moving-lesions", tmp_path / "before.seg.nrrd")
    assert command("register", its_files.fixed, its_files.fixed, *lesions, "--out", tmp_path / "out") == 0
    printed = capsys.readouterr().out
    (volumes,) = (line.split()[2:] for line in printed.splitlines() if "Volume, mm3" in line)
    assert volumes == ["22400", "11200", "-11200", "(-50%)"] and "Doe" not in printed
