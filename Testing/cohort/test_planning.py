"""All that a batch decides before it starts a worker."""

import ntpath
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path, PureWindowsPath

import dask
import distributed  # noqa: F401 (or leaving dask.config.set would remove the defaults that it loads)
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from Testing.cohort.batches import engines_of, write_manifest

import guidedmorph
from guidedmorph import InputError
from guidedmorph.cli.main import main
from guidedmorph.cohort import sizing, store, table
from guidedmorph.cohort.records import THUMBNAIL
from guidedmorph.cohort.types import Order
from guidedmorph.io.fingerprints import files_behind, stamp_digest
from guidedmorph.io.manifest import Row, folded, read_batch_manifest, read_manifest

AWKWARD_IDS = st.lists(
    st.sampled_from([*'aA.%3Cc <>"|?*~/\\:é', "con", "NUL", "results.csv", ".batch", "x" * 70]), min_size=1, max_size=4
).map("".join)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(AWKWARD_IDS, AWKWARD_IDS)
def test_every_id_gets_a_folder_of_its_own_that_any_system_takes(one, other):
    name = store.folder_name(one)
    assert PureWindowsPath(name).parts == (name,) and not ntpath.isreserved(name)
    assert not re.search(r'[<>:"|?*]|^\.|[. ]$', name) and len(name.encode()) <= 120
    assert name.lower() not in (store.TABLE, store.PAGE, store.STATE)
    assert folded(name) != folded(store.folder_name(other)) or folded(one) == folded(other)


@pytest.mark.parametrize("name", ["007", "1.10", "Zoë 3", "a+b=c", "console"])
def test_an_ordinary_id_is_its_folders_name(name):
    assert store.folder_name(name) == name


def rows_of(tmp_path, text, read=read_batch_manifest):
    (tmp_path / "pairs.csv").write_text(text, "utf-8", newline="")
    return read(tmp_path / "pairs.csv")


def test_a_manifest_holds_the_options_of_register_as_people_write_them(tmp_path):
    (row,) = rows_of(
        tmp_path,
        "\ufeffOur pairs\r\n\r\nID;Fixed;Moving;Labels 2;Labels;Fixed spacing;Refine;Stop-after;Fixed drive points;"
        "Moving drive points;Fixed segments;Fixed date\r\n;;;\r\n"
        "007;dicom\\Zoë::series=5;b;d;c;0,5 x 0,5 x 1;NO;Affine;e;f;PZ;1.2.2024\r\n",
    )
    assert (row.id, row.fault) == ("007", None)
    assert row.arguments == {
        "fixed": tmp_path / "dicom/Zoë::series=5",
        "moving": tmp_path / "b",
        "labels": [tmp_path / "c", tmp_path / "d"],
        "drive_points": [tmp_path / "e", tmp_path / "f"],
        "fixed_spacing": [0.5, 0.5, 1],
        "refine": False,
        "stop_after": "affine",
        "fixed_segments": "PZ",
        "point_space": None,
    }


def test_training_still_takes_a_batchs_columns_for_the_labs_own(tmp_path):
    (row,) = rows_of(tmp_path, "id,fixed,model,device\n1,pairs.csv,Skyra,MR 2\n", read_manifest)
    assert row.arguments == {"fixed": tmp_path / "pairs.csv", "point_space": None}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,fixed,moving\nZoë,a,b\nZOE\u0308,a,b\n", "Row 3 .* id is that of row 2"),
        ("id,fixed,moving,no-refine\n1,a,b,yes\n", "name it refine"),
        ("id,fixed,moving,drive_points\n1,a,b,c\n", "name it fixed_drive_points"),
        ("id,fixed,moving,labels,labels2\n1,a,b,c,d\n", "labels, labels_2"),
        ("id,fixed,moving,moving_seg\n1,a,b\n2,a,b,c.NII.gz\n", "moving_seg holds files"),
        ("id,fixed\n1,a\n", "nothing in a column named moving"),
        ("id,fixed,moving\n" + "1,a,b\n" * 100_001, "over the limit"),
    ],
    ids=range(7),
)
def test_a_manifest_that_is_wrong_as_a_whole_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        rows_of(tmp_path, text)


def test_a_dry_run_names_each_rows_cause_and_writes_nothing(its_files, a_command, tmp_path):
    scans = {"fixed": its_files.fixed, "moving": its_files.moving}
    (tmp_path / "cut.nrrd").write_bytes(its_files.moving.read_bytes()[:5000])
    far = re.sub(rb"space origin: .*", b"space origin: (9000,0,0)", its_files.fixed_dense.read_bytes(), count=1)
    (tmp_path / "far.nrrd").write_bytes(far)
    (tmp_path / "far.csv").write_text("l,p,s\n9000,0,0\n")
    bad = {
        "moving is empty": {"moving": ""},
        "does not exist": {"fixed": "Doe.nrrd"},
        "truncated": {"moving": "cut.nrrd"},
        "not understood": {"moving": "cut.nrrd::frame=2"},
        "fixed mask lies outside": {"fixed_mask": "far.nrrd"},
        "Only one point list": {"fixed_points": its_files.fixed_points},
        "No point of the moving": {"fixed_points": its_files.fixed_points, "moving_points": "far.csv"},
        "leave a gap": {"labels_2": its_files.moving_dense},
        "not valid JSON": {"settings": "far.csv"},
        "gland is not outlined": {"preset": "prostate"},
        "is for the preset prostate": {"fixed_spacing": "1"},
        "initial transform does not exist": {"initial": "Doe.tfm"},
    }
    rows = [{"id": f"Doe {number}", **scans, **cells} for number, cells in enumerate([{}, *bad.values()])]
    done = a_command("batch", write_manifest(tmp_path / "pairs.csv", rows), "--out", tmp_path / "out", "--dry-run")
    assert done.status == 3 and not {"torch", "distributed"} & done.imported and not (tmp_path / "out").exists()
    assert f"1 to run, 0 unchanged, {len(bad)} refused" in done.printed and "Doe" not in "".join(done.notes)
    for number, cause in enumerate(bad, 3):
        assert any(re.match(f"Row {number}: .*{cause}", line) for line in done.notes), cause


def test_a_dry_run_that_is_shared_among_processes_finds_the_same(its_files, tmp_path, monkeypatch):
    rows = [{"fixed": its_files.fixed, "moving": moving} for moving in (its_files.moving, "none.nrrd") * 3]
    manifest = write_manifest(tmp_path / "pairs.csv", rows)
    alone = guidedmorph.batch(manifest, tmp_path / "out", dry_run=True)
    monkeypatch.setattr("guidedmorph.cohort.dry_run._ALONE_SECONDS", 0)
    shared = guidedmorph.batch(manifest, tmp_path / "out", dry_run=True, workers=2)
    assert (shared.rows, shared.needed_bytes) == (alone.rows, alone.needed_bytes)
    assert [row["status"] for row in shared.rows] == ["pending", "error"] * 3 and not engines_of(psutil.Process())


@pytest.mark.parametrize(("outputs", "most"), [(None, 2.5), ("none", 4)])  # a spline covers only the organ
def test_a_dry_run_estimates_what_register_writes(its_files, tmp_path, outputs, most, monkeypatch, capsys):
    row = {"fixed": its_files.fixed, "moving": its_files.moving, "labels": its_files.moving_dense}
    manifest = write_manifest(tmp_path / "pairs.csv", [{"id": number, **row} for number in range(10)])
    needed = guidedmorph.batch(manifest, tmp_path / "out", outputs=outputs, dry_run=True).needed_bytes
    guidedmorph.register(**row, outputs=outputs, out=tmp_path / "one")
    assert 0.8 < needed / (10 * sum(path.stat().st_size for path in (tmp_path / "one").iterdir())) < most

    monkeypatch.setattr("shutil.disk_usage", lambda path: shutil._ntuple_diskusage(10**9, 10**9, 10**6))
    assert main(["batch", str(manifest), "--out", str(tmp_path / "out"), "--dry-run"]) == 2
    assert "disk is too small" in capsys.readouterr().err


def test_no_rows_result_may_replace_or_join_another_rows_input(its_files, tmp_path):
    scans = {"fixed": its_files.fixed, "moving": its_files.moving}
    for name in ("a/warped.nrrd", "c/scan.nrrd"):
        (tmp_path / name).parent.mkdir()
        shutil.copy(its_files.moving, tmp_path / name)
    (tmp_path / "b").mkdir()
    (tmp_path / "link.nrrd").symlink_to(tmp_path / "a/warped.nrrd")
    rows = [{"id": "a", **scans}, {"id": "b", **scans}, {"id": "c", "fixed": "link.nrrd", "moving": "c/scan.nrrd"}]
    manifest = write_manifest(tmp_path / "pairs.csv", [*rows, {"id": "d", **scans, "moving": "b::series=1"}])
    errors = [row["error"] for row in guidedmorph.batch(manifest, tmp_path, dry_run=True).rows]
    assert "input of row 4" in errors[0] and "input of row 5" in errors[1] and errors[2] is None


def test_a_folder_or_an_option_that_would_fail_every_row_is_refused(its_files, tmp_path):
    manifest = write_manifest(tmp_path / "results.csv", [{"fixed": its_files.fixed, "moving": its_files.moving}])
    other = shutil.copy(manifest, tmp_path / "pairs.csv")
    with socket.socket() as unheard, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        unheard.bind(("127.0.0.1", 0))
        for cause, arguments in {
            "manifest is the output": {"manifest": manifest, "out": tmp_path},
            "no batch wrote": {"out": tmp_path},
            "is a file": {"out": manifest},
            "no output 'field'": {"outputs": ["field"]},
            "give 1 or more": {"workers": 0},
            "above 0": {"time_limit": 0},
            "does not exist": {"model": "none.safetensors"},
            "No Dask scheduler": {"scheduler": f"tcp://127.0.0.1:{unheard.getsockname()[1]}"},
            "its scheduler file": {"scheduler": tmp_path / "none.json"},
        }.items():
            with pytest.raises(InputError, match=cause):
                guidedmorph.batch(**{"manifest": other, "out": tmp_path / "out"} | arguments)


@pytest.mark.parametrize(
    ("name", "header", "data"),
    [
        ("a.nhdr", "NRRD0004\r\ndatafile: s 1.raw\r\n", ["s 1.raw"]),
        ("a.nrrd", "NRRD0004\ndata file: s%03d.raw 1 2 1\n", ["s001.raw", "s002.raw"]),
        ("a.nhdr", "NRRD0004\ndata file: LIST\ns002.raw\ns 1.raw\n", ["s002.raw", "s 1.raw"]),
        ("a.nrrd", "NRRD0004\nencoding: raw\n\ndata file: s001.raw\n", []),
        ("a.mhd", "NDims = 3\nElementDataFile = LIST 2D\ns001.raw\n", ["s001.raw"]),
        ("a.mha", "NDims = 3\nElementDataFile = LOCAL\ns001.raw\n", []),
    ],
)
def test_a_headers_data_files_count_among_its_inputs(tmp_path, name, header, data):
    for number in "12":
        (tmp_path / f"s00{number}.raw").touch()
    (tmp_path / name).write_text(header, newline="")
    assert files_behind(tmp_path / name) == [tmp_path / file for file in (name, *data)]


def test_swapped_folders_are_noticed_where_files_have_one_size_and_time(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "scan.nii").write_text(name)
    timeless = {"st_mtime_ns": 0, "st_ctime_ns": 0}
    with monkeypatch.context() as patch:
        patch.setattr(Path, "stat", lambda path, **how: os.stat_result(tuple(os.stat(path, **how)), timeless))
        before = stamp_digest(tmp_path / "a/scan.nii")
        (tmp_path / "a").rename(tmp_path / "c")
        (tmp_path / "b").rename(tmp_path / "a")
        assert stamp_digest(tmp_path / "a/scan.nii") != before


@pytest.mark.parametrize(
    ("gpus", "free_gb", "device", "expected"),
    [
        (0, 99, "auto", 8),
        (0, 2.6, "auto", 3),
        (0, 0.1, "cpu", 1),
        (2, 99, "auto", 2),
        (2, 99, "cpu", 8),
        (2, 99, "cuda:1", 1),
    ],
)
def test_there_is_a_worker_to_a_gpu_or_core_within_the_memory(its_files, monkeypatch, gpus, free_gb, device, expected):
    monkeypatch.setattr("dask.system.CPU_COUNT", 8)
    monkeypatch.setattr(sizing, "gpu_count", lambda: gpus)
    monkeypatch.setattr(sizing, "_free_bytes", lambda available: free_gb * 1e9)
    orders = [Order(2, {"fixed": its_files.fixed, "moving": its_files.moving}, Path(), "")] * 20
    assert sizing.worker_count(orders, device) == expected


def test_the_page_puts_the_worst_first_and_keeps_text_as_text_in_a_browser(tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    hostile = "<img src=x onerror=\"document.title='run'\"> & {{ 7 * 7 }}"
    rows = [table.pending_row(Row(n, f"id{n}", "", {})) for n in range(3000)]
    (tmp_path / store.STATE).mkdir()
    for n, row in enumerate(rows[:-1]):
        row |= {"status": "done", "verdict": "good", "tre_after_mm": n % 1000 / 100, "folder": row["id"]}
        store.row_file(tmp_path / row["id"], THUMBNAIL).write_text("data:image/jpeg;base64,")
    rows[5] |= {"verdict": "review", "reasons": hostile}
    rows[7] |= {"verdict": "failed", "id": hostile}
    rows[-1] |= table.error_cells(hostile)
    (tmp_path / "page.html").write_text(table.render_page(tmp_path, rows), "utf-8")
    command = [chromium, "--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path / 'profile'}"]
    command += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom"]
    page = subprocess.check_output(
        [*command, (tmp_path / "page.html").as_uri()], stderr=subprocess.DEVNULL, timeout=120
    )
    shown = hostile.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    ids = re.findall("<bdi>(.*?)</bdi>", page := page.decode())
    assert ids[:5] == ["id2999", shown, "id5", "id999", "id1999"] and len(ids) == 3000
    assert page.count(shown) == 3 and page.count("<img") == table.MOST_PICTURED
    assert os.fspath(tmp_path) not in page
