import itertools
import json
import os
import shutil
import subprocess
import sys

import pytest

from guidedmorph.errors import InputError
from guidedmorph.io import folder

OLD = ("result.npz", "warped.nrrd", "warped-labels-1.nrrd")
NEW = ("result.npz", "warped.nrrd", "transform.h5")


def write_result(place, names, mark):
    with folder.replacing_result(place) as draft:
        for name in names:
            (draft / name).write_text(mark)
        report = {"format": folder.REPORT_FORMAT, "format_version": 1, "files": names, "mark": mark}
        folder.write_report(draft, report)


def marks(place):
    """Which result each visible file belongs to."""
    texts = {path.name: path.read_text() for path in place.iterdir() if not path.name.startswith(".")}
    return {name: json.loads(text)["mark"] if name == "report.json" else text for name, text in texts.items()}


def whole(names, mark):
    return dict.fromkeys(("report.json", *names), mark) | {"notes.txt": "mine"}


@pytest.fixture
def an_earlier_result(tmp_path):
    write_result(tmp_path / "out", OLD, "old")
    (tmp_path / "out/notes.txt").write_text("mine")
    return tmp_path / "out"


def test_a_new_result_removes_stale_files_and_keeps_the_users(an_earlier_result):
    write_result(an_earlier_result, NEW, "new")
    assert marks(an_earlier_result) == whole(NEW, "new")
    assert len(os.listdir(an_earlier_result)) == len(whole(NEW, "new"))


def test_a_full_disk_leaves_the_earlier_result_and_no_litter(an_earlier_result):
    with pytest.raises(InputError, match="No space left"), folder.replacing_result(an_earlier_result) as draft:
        (draft / "result.npz").write_text("new")
        raise OSError(28, "No space left on device")
    assert marks(an_earlier_result) == whole(OLD, "old")
    assert len(os.listdir(an_earlier_result)) == len(whole(OLD, "old"))


DIES_AT_A_STEP = f"""
import itertools, os, sys
from pathlib import Path
from guidedmorph.io import folder

place, steps = Path(sys.argv[1]), itertools.count()
def die(event, arguments):
    if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir") and next(steps) == int(sys.argv[2]):
        os._exit(9)
sys.addaudithook(die)
with folder.replacing_result(place) as draft:
    for name in {NEW}:
        (draft / name).write_text("new")
    folder.write_report(draft, dict(format=folder.REPORT_FORMAT, format_version=1, files={NEW}, mark="new"))
"""


def test_a_kill_at_any_step_leaves_one_whole_result(an_earlier_result, tmp_path):
    survivors = set()
    for step in itertools.count():
        place = shutil.copytree(an_earlier_result, tmp_path / str(step))
        status = subprocess.run([sys.executable, "-c", DIES_AT_A_STEP, place, str(step)]).returncode
        seen = marks(place)
        assert not {"old", "new"} <= set(seen.values())
        assert "report.json" not in seen or seen in (whole(OLD, "old"), whole(NEW, "new"))

        survivor = folder.read_report(place)["mark"]
        assert marks(place) == whole(OLD if survivor == "old" else NEW, survivor)
        write_result(place, OLD, "next")
        assert sorted(os.listdir(place)) == sorted(whole(OLD, "next"))
        if status != 9:
            break
        survivors.add(survivor)
    assert (status, survivors) == (0, {"old", "new"})


@pytest.mark.parametrize("name", ["report.json", "warped.nrrd"])
def test_a_file_of_the_same_name_that_is_not_ours_is_never_replaced(name, tmp_path):
    (tmp_path / name).write_text('{"files": ["warped.nrrd"]}')
    with pytest.raises(InputError, match="no earlier result lists"):
        write_result(tmp_path, NEW, "new")
    assert os.listdir(tmp_path) == [name]


def test_a_report_cannot_have_a_file_outside_its_folder_removed(tmp_path):
    (tmp_path / "scan.nrrd").write_text("mine")
    (tmp_path / "out").mkdir()
    report = {"format": folder.REPORT_FORMAT, "format_version": 1, "files": ["../scan.nrrd"]}
    folder.write_report(tmp_path / "out", report)
    write_result(tmp_path / "out", NEW, "new")
    assert (tmp_path / "scan.nrrd").read_text() == "mine"


def test_a_disk_without_room_is_refused_beforehand(tmp_path):
    with pytest.raises(InputError, match="free some space"):
        folder.check_output_folder(tmp_path, NEW, (), needed_bytes=10**18)
