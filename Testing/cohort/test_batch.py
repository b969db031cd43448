"""Whole batches, with real processes. Each costs seconds, so a test asks many things of one."""

import json
import os
import shutil
import signal
import sys
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import SimpleITK as sitk
from Testing.cohort.batches import (
    broken_results,
    contents,
    engines_of,
    is_alive,
    start,
    table_in,
    wait_for,
    write_manifest,
)
from Testing.dicom_in.phantoms import as_stored, write_series

import guidedmorph
from guidedmorph import InputError
from guidedmorph.carrying import write_item
from guidedmorph.cohort import solving, store
from guidedmorph.cohort.types import Order
from guidedmorph.geometry.volume import Volume
from guidedmorph.prostate_phantom import prostate_pair
from guidedmorph.registration.device import one_thread

QUICK = ("--stop-after", "affine", "--device", "cpu")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


def finish(process):
    printed = process.communicate(timeout=300)[0]
    return process.returncode, printed


def results_in(out):
    return list(out.glob("*/report.json"))


@pytest.fixture(scope="module")
def plain(its_files, tmp_path_factory):
    """Six sound rows, and what an undisturbed batch makes of them."""
    home = tmp_path_factory.mktemp("plain")
    orders = [(its_files.fixed, its_files.moving), (its_files.moving, its_files.fixed)] * 3
    rows = [{"id": f"Doe {n}", "fixed": fixed, "moving": moving} for n, (fixed, moving) in enumerate(orders)]
    manifest = write_manifest(home / "pairs.csv", rows)
    assert finish(start(manifest, home / "out", *QUICK, "--workers", 1))[0] == 0
    return SimpleNamespace(manifest=manifest, out=home / "out", contents=contents(home / "out"))


def test_each_row_is_what_register_gives_and_a_bad_one_costs_only_itself(a_small_pair, its_files, a_command, tmp_path):
    scans = {"fixed": its_files.fixed, "moving": its_files.moving}
    checks = {"fixed_points": its_files.fixed_points, "moving_points": its_files.moving_points}
    checks |= {"labels": its_files.moving_dense, "fixed_labels": its_files.fixed_dense}
    (tmp_path / "Doe.nrrd").write_bytes(its_files.moving.read_bytes()[:5000])
    noise = np.random.default_rng(0).random(a_small_pair.moving.grid.shape, np.float32)
    write_item(tmp_path / "noise.nrrd", Volume(noise, a_small_pair.moving.grid))
    quick = {"stop_after": "Rigid", "outputs": "none"}
    rows = [
        {"id": "007", **scans, **checks},
        {"id": "=Doe+1", **scans, **quick, "outputs": "html"},
        {"id": "Results.csv", **scans, **quick},
        {"id": "../Doe", **scans},
        {"id": "missing", **scans, "moving": "Doe/none.nrrd"},
        {"id": "cut", **scans, "moving": "Doe.nrrd"},
        {"id": "preset", **scans, "preset": "knee"},
        {"id": "noise", **scans, **quick, "moving": "noise.nrrd"},
    ]
    out = tmp_path / "out"
    done = a_command("batch", write_manifest(tmp_path / "pairs.csv", rows), "--out", out, "--device", "cpu")
    assert done.status == 3 and "torch" not in done.imported
    assert "Doe" not in done.printed + "".join(done.notes) and any("left" in line for line in done.notes)
    assert "Row 6: The moving image does not exist; check its path." in done.notes

    *table, failed = table_in(out)
    assert (failed["status"], failed["verdict"], failed["error"]) == ("failed", "failed", "") and failed["reasons"]
    assert [row["id"] for row in table] == ["007", "'=Doe+1", "Results.csv", "../Doe", "missing", "cut", "preset"]
    assert [row["status"] for row in table] == ["done"] * 3 + ["error"] * 4
    for row, cause in zip(table[3:], ("name a folder", "not exist", "truncated", "cannot be 'knee'"), strict=True):
        assert cause in row["error"]
    assert set(os.listdir(tmp_path)) == {"Doe.nrrd", "noise.nrrd", "pairs.csv", "out"}
    assert set(os.listdir(out)) == {"007", "noise", "=Doe+1", "%52esults.csv", "results.csv", "cohort.html", ".batch"}
    assert set(os.listdir(out / "=Doe+1")) == {"report.json", "result.npz", "report.html"}
    assert set(os.listdir(out / "%52esults.csv")) == {"report.json", "result.npz"}
    assert (out / "cohort.html").read_text("utf-8").count("data:image/jpeg") == 4

    with one_thread():
        report = guidedmorph.register(**scans, **checks, device="cpu", out=tmp_path / "alone").report
    assert contents(out / "007") == contents(tmp_path / "alone")
    first = table[0]
    assert float(first["tre_after_mm"]) == report["tre_mm"]["after"]["mean"] < float(first["tre_before_mm"]) / 2
    assert float(first["dice_after"]) == report["labels"][0]["after"]["dice"]
    assert float(first["seconds"]) > 0 and 100 < float(first["peak_memory_mb"]) < 4000


@pytest.mark.slow
def test_a_rerun_repeats_just_the_rows_that_changed(a_small_pair, its_files, tmp_path):
    names = {name: f"{name}.nrrd" for name in ("same", "touched", "swapped", "setting", "cut", "lost", "no-report")}
    names |= {"nhdr": "nhdr.nhdr", "mhd": "mhd.mhd"}
    for name in names.values():
        sitk.WriteImage(sitk.ReadImage(its_files.moving), tmp_path / name)
    slices = write_series(tmp_path / "series", [as_stored(a_small_pair.moving)] * 2, times_s=(0, 60))
    names["dicom"] = "series::phase=1"
    (tmp_path / "settings.json").write_text("{}")
    rows = [{"id": name, "fixed": its_files.fixed, "moving": moving} for name, moving in names.items()]
    rows[3]["settings"] = "settings.json"
    manifest, out = write_manifest(tmp_path / "pairs.csv", rows), tmp_path / "out"
    options = {"stop_after": "rigid", "device": "cpu", "workers": 1}

    def to_run(**changes):
        rows = guidedmorph.batch(manifest, out, dry_run=True, **options | changes).rows
        return {row["id"] for row in rows if row["status"] == "pending"}

    def stamps():
        return {path.parent.name: path.stat().st_mtime_ns for path in out.glob("*/result.npz")}

    assert not guidedmorph.batch(manifest, out, **options).failed
    before, table = stamps(), (out / "results.csv").read_bytes()
    assert guidedmorph.batch(manifest, out, **options).skipped == len(rows)
    assert stamps() == before and (out / "results.csv").read_bytes() == table and not to_run()
    for change in ({"stop_after": "affine"}, {"outputs": ["warped"]}, {"preset": "general"}):
        assert to_run(**change) == set(names)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("guidedmorph.cohort.orders.code_digest", lambda: "another release")
        assert to_run() == set(names)

    os.utime(tmp_path / "touched.nrrd")
    for path in (tmp_path / "swapped.nrrd", tmp_path / "nhdr.raw", tmp_path / "mhd.raw", slices[-1]):
        found, data = path.stat(), path.read_bytes()
        path.write_bytes(data[:-4] + bytes([data[-4] ^ 1]) + data[-3:])
        os.utime(path, ns=(found.st_atime_ns, found.st_mtime_ns))
    (tmp_path / "settings.json").write_text('{"smoothness": 2}')
    os.truncate(out / "cut/displacement.nrrd", 1000)
    (out / "lost/warped.nrrd").unlink()
    (out / "no-report/report.json").unlink()
    (out / "results.csv").write_bytes(table + b"my notes\n")
    cohort = guidedmorph.batch(manifest, out, **options)
    assert not cohort.failed and cohort.skipped == 2 and not to_run()
    assert {name for name, stamp in stamps().items() if stamp == before[name]} == {"same", "touched"}
    assert contents(out / "cut") == contents(out / "no-report") == contents(out / "same")
    assert (out / "results-edited-1.csv").read_bytes() == table + b"my notes\n"


@pytest.mark.slow
def test_a_prostate_rows_decision_outlasts_a_rerun(tmp_path):
    pair = prostate_pair(2, small=True)
    row = {"fixed": "us.nrrd", "moving": "t2.nrrd", "fixed_mask": "a.nrrd", "moving_mask": "b.nrrd", "targets": "t.csv"}
    items = (pair.fixed, pair.moving, pair.fixed_gland, pair.moving_gland, pair.moving_targets)
    for name, item in zip(row.values(), items, strict=True):
        write_item(tmp_path / name, item)
    manifest = write_manifest(tmp_path / "pairs.csv", [{"id": "1", "preset": "prostate", **row}])
    out, options = tmp_path / "out", {"stop_after": "rigid", "device": "cpu", "outputs": "html"}
    assert not guidedmorph.batch(manifest, out, dry_run=True, **options).failed
    (first,) = guidedmorph.batch(manifest, out, **options).rows
    assert (first["decision"], first["targets"]) == ("undecided", len(pair.moving_targets.ras))
    assert first["gland_dice"] > 0.8
    for decision in ("accepted", "rejected"):
        guidedmorph.decide(out / "1", decision)
        again = guidedmorph.batch(manifest, out, **options)
        assert (again.skipped, again.rows[0]["decision"]) == (1, decision)
        assert f"Decision: {decision}" in (out / "cohort.html").read_text("utf-8")
    assert not (out / "1/targets.csv").exists()


@posix_only
def test_a_row_that_hangs_is_stopped(its_files, tmp_path):
    os.mkfifo(tmp_path / "never.nrrd")
    manifest = write_manifest(tmp_path / "pairs.csv", [{"fixed": its_files.fixed, "moving": "never.nrrd"}])
    (row,) = guidedmorph.batch(manifest, tmp_path / "out", time_limit=0.01).rows
    assert "stopped after 0.01 minutes" in row["error"] and not engines_of(psutil.Process())


@posix_only
def test_a_killed_batch_leaves_no_process_and_its_rerun_equals_an_undisturbed_run(plain, tmp_path):
    out = tmp_path / "out"
    first = start(plain.manifest, out, *QUICK, "--workers", 1)
    try:
        wait_for(lambda: results_in(out) and list(out.glob("*/.guidedmorph-draft-*/new/result.npz")))
        (engine,) = engines_of(first)
        first.suspend()
        assert {link.laddr.ip for link in first.net_connections()} <= {"127.0.0.1"} and not engine.net_connections()
        with pytest.raises(InputError, match="Another batch"):
            guidedmorph.batch(plain.manifest, out)
    finally:
        first.kill()
        finish(first)
    wait_for(lambda: not is_alive(engine), 10)
    assert not broken_results(out, plain.contents) and len(results_in(out)) < 6
    assert {row["status"] for row in table_in(out)} == {"pending"}
    (out / "Doe 0/.guidedmorph-draft-of-another-kill").mkdir()

    # The rerun loses its worker in turn, which costs it nothing.
    done = len(results_in(out))
    second = start(plain.manifest, out, *QUICK, "--workers", 1)
    wait_for(lambda: engines_of(second))[0].kill()
    status, printed = finish(second)
    assert status == 0 and int(printed.split("; ")[-1].split()[0]) >= done
    assert contents(out) == plain.contents


@posix_only
@pytest.mark.slow
def test_a_row_that_always_kills_its_worker_is_one_error(plain, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "sys.addaudithook(lambda event, given: event == 'os.mkdir' and 'Doe 5' in str(given[0]) and os._exit(9))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    out = shutil.copytree(plain.out, tmp_path / "out")
    for name in ("Doe 4", "Doe 5"):
        shutil.rmtree(out / name)
    cohort = guidedmorph.batch(plain.manifest, out, stop_after="affine", device="cpu", workers=1)
    assert [row["status"] for row in cohort.rows] == ["done"] * 5 + ["error"] and cohort.skipped == 4
    assert "died twice" in cohort.rows[5]["error"] and not engines_of(psutil.Process())


@posix_only
def test_a_full_disk_fails_its_rows_and_leaves_nothing_that_passes_for_a_result(plain, tmp_path):
    import resource

    def full_at(size):
        return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}

    out = shutil.copytree(plain.out, tmp_path / "out")
    shutil.rmtree(out / "Doe 5")
    status, printed = finish(start(plain.manifest, out, *QUICK, **full_at(200_000)))
    assert status == 3 and "Row 7: The output folder cannot be written" in printed
    assert table_in(out)[5]["status"] == "error" and not (out / "Doe 5").exists()
    status, printed = finish(start(plain.manifest, out, *QUICK, **full_at(100)))
    assert status == 2 and printed.count("\n") == 1 and not (out / "results.csv").exists()
    assert finish(start(plain.manifest, out, *QUICK))[0] == 0
    assert contents(out) == plain.contents


@posix_only
@pytest.mark.slow
def test_terminating_a_batch_brings_its_table_up_to_date(plain, tmp_path):
    process = start(plain.manifest, tmp_path, *QUICK, "--workers", 1)
    wait_for(lambda: len(results_in(tmp_path)) > 1)
    (engine,) = engines_of(process)
    process.send_signal(signal.SIGTERM)
    status, printed = finish(process)
    assert status == 130 and printed.endswith("Interrupted.\n") and not is_alive(engine)
    assert {row["status"] for row in table_in(tmp_path)} == {"done", "pending"}
    assert not list(tmp_path.glob("*/.guidedmorph-*"))


def test_a_worker_of_another_batch_or_release_writes_nothing(its_files, tmp_path):
    order = Order(2, {"fixed": its_files.fixed, "moving": its_files.moving}, tmp_path / "1", "")
    with store.claimed(tmp_path) as token:
        assert "output folder" in solving.register(order, "an earlier token", solving._RELEASE, 0).error
        assert "install the same" in solving.register(order, token, "other code of this version", 0).error
    assert os.listdir(tmp_path) == [store.STATE]


@pytest.fixture
def a_cluster(tmp_path):
    """A scheduler that gives up on a task at its worker's first death, and two workers without nannies."""
    place, log = tmp_path / "scheduler.json", tmp_path / "dask.log"
    private = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", place]
    worker = ["worker", "--nthreads", "1", "--no-nanny", "--local-directory", tmp_path]
    environment = os.environ | {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}
    with log.open("w") as file:
        processes = [
            psutil.Popen([sys.executable, "-m", "dask", *words, *private], stderr=file, stdout=file, env=environment)
            for words in (["scheduler", "--port", "0"], worker, worker)
        ]
    try:
        wait_for(lambda: log.read_text().count("Registered to") == 2)
        yield SimpleNamespace(file=place, log=log, workers=processes[1:])
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
            process.wait()


def test_an_existing_cluster_gives_the_same_results_though_a_worker_is_killed(plain, a_cluster, tmp_path):
    out, address = tmp_path / "out", json.loads(a_cluster.file.read_text())["address"]
    process = start(plain.manifest, out, *QUICK, "--scheduler", address)
    wait_for(lambda: results_in(out) and all(map(engines_of, a_cluster.workers)))
    (engine,) = engines_of(a_cluster.workers[0])
    a_cluster.workers[0].kill()
    status, printed = finish(process)
    assert status == 0 and not is_alive(engine), printed
    assert contents(out) == plain.contents

    shutil.rmtree(out / "Doe 0")
    cohort = guidedmorph.batch(plain.manifest, out, stop_after="affine", device="cpu", scheduler=a_cluster.file)
    assert cohort.skipped == 5 and contents(out) == plain.contents
    assert "guidedmorph-" in a_cluster.log.read_text() and "Doe" not in a_cluster.log.read_text()
