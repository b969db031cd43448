"""Running batches as a user does, and comparing what they leave. The benchmark uses these too."""

import csv
import json
import subprocess
import sys
import time
from contextlib import suppress

import psutil

VARYING = ("seconds", "peak_memory_mb")


def write_manifest(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def start(manifest, out, *options, **how):
    command = [sys.executable, "-m", "guidedmorph", "batch", manifest, "--out", out, *options]
    return psutil.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **how)


def table_in(out):
    with (out / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def contents(out):
    """All that is in a batch's folder, but for what depends on the clock."""
    found = {}
    for path in out.rglob("*"):
        name = path.relative_to(out).as_posix()
        if name == "results.csv":
            found[name] = [{key: row[key] for key in row if key not in VARYING} for row in table_in(out)]
        elif path.name == "report.json":
            found[name] = json.loads(path.read_text()) | {"seconds": None}
        elif path.suffix == ".h5":
            found[name] = path.stat().st_size  # HDF5 stamps its objects with the time
        else:
            found[name] = path.read_bytes() if path.suffix in (".nrrd", ".npz") else None
    return found


def broken_results(out, undisturbed):
    """The folders that have a report, and so pass for a result, but differ from the undisturbed run's."""
    found = contents(out)
    reports = [name for name in found if name.count("/") == 1 and name.endswith("/report.json")]
    files = [f"{report.split('/')[0]}/{name}" for report in reports for name in found[report]["files"]]
    return [name for name in files if name not in found or found[name] != undisturbed[name]]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.01)
    return found


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def engines_of(process):
    found = []
    for child in process.children(recursive=True):
        with suppress(psutil.Error):
            found += [child] * ("guidedmorph.cohort.engine" in child.cmdline())
    return found
