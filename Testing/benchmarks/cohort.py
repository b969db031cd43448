"""Measure `guidedmorph batch`. From the repository's root: python -m Testing.benchmarks.cohort --help"""

import argparse
import itertools
import json
import random
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from dask.system import CPU_COUNT
from Testing.benchmarks import cases
from Testing.cohort import batches
from Testing.dicom_in.phantoms import write_series

from guidedmorph.geometry.volume import Volume
from guidedmorph.phantom import scan_grid


def throughput(options, home):
    """Pairs an hour with every default output, start-up included, and Greedy's on the same pairs and cores."""
    folders = [folder for path in options.cases for folder in cases.folders_in(path)] or [phantom("small", home)]
    pairs = list(itertools.islice(itertools.cycle(folders), options.rows or max(4 * CPU_COUNT, len(folders))))
    seconds = timed(manifest_of(pairs, home), home / "out")
    in_rows = sum(float(row["seconds"]) for row in batches.table_in(home / "out"))
    in_steps = sum(sum(json.loads(path.read_text())["seconds"].values()) for path in home.glob("out/*/report.json"))
    print(
        f"Batch: {len(pairs)} pairs in {seconds:.1f} s on {CPU_COUNT} cores, {3600 * len(pairs) / seconds:.0f} an hour"
    )
    print(
        f"  Added to each row: {1000 * (in_rows - in_steps) / len(pairs):.0f} ms of {1000 * in_rows / len(pairs):.0f}"
    )
    print(f"  Start-up, ending and idle workers: {seconds - in_rows / min(CPU_COUNT, len(pairs)):.1f} s")
    if not options.peer_python:
        return
    for at_once in sorted({1, CPU_COUNT}):

        def greedy(folder, threads=CPU_COUNT // at_once):
            with tempfile.TemporaryDirectory() as out:
                scans, script = cases.Case("", folder).scans, Path(__file__).with_name("greedy.py")
                command = [options.peer_python, script, *scans, Path(out, "field.nii"), str(threads)]
                subprocess.run(command, stdout=subprocess.DEVNULL, check=True)

        began = time.perf_counter()
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(greedy, pairs))
        theirs = time.perf_counter() - began
        print(f"Greedy, {at_once} at once: {3600 * len(pairs) / theirs:.0f} an hour; ours is {theirs / seconds:.1f}x")


def memory(options, home):
    """The resident memory of the batch and all its workers, in each fifth of the run."""
    folders = [phantom("tiny", home, seed) for seed in range(5)]
    count = options.rows or 500
    process = batches.start(manifest_of([folders[n % 5] for n in range(count)], home), home / "out")
    samples = []
    with ThreadPoolExecutor(1) as pool:
        ended = pool.submit(process.communicate)
        while not ended.done():
            with suppress(psutil.Error):
                sizes = [each.memory_info().rss / 1e6 for each in (process, *process.children(recursive=True))]
                samples.append((sizes[0], sum(sizes)))
            time.sleep(0.2)
    assert not process.returncode, ended.result()[0]
    peaks = [float(row["peak_memory_mb"]) for row in batches.table_in(home / "out")]
    for name, values in (
        ("Client", [own for own, _ in samples]),
        ("All", [every for _, every in samples]),
        ("A row's peak", peaks),
    ):
        fifths = (values[len(values) * n // 5 : len(values) * (n + 1) // 5] for n in range(5))
        print(f"{name}, median MB over {count} pairs: {', '.join(f'{median(fifth):.0f}' for fifth in fifths)}")


def dry_run(options, home):
    """Every row has its own names, so that no header is remembered. A DICOM row has 2 x 128 files."""
    scans = cases.Case("", phantom("small", home)).scans
    series = [home / side for side in ("fixed", "moving")]
    for folder in series:
        write_series(folder, Volume(np.ones((128, 64, 64), np.int16), scan_grid((64, 64, 128), (1, 1, 1), (0, 0, 0))))
    for kind, sources, count in (("NRRD", scans, 10_000), ("DICOM", series, 1000)):
        rows = []
        for number in range(options.rows or count):
            (folder := home / kind / str(number)).mkdir(parents=True)
            for source in sources:
                (folder / source.name).symlink_to(source)
            rows.append({"fixed": folder / sources[0].name, "moving": folder / sources[1].name})
        manifest, began = batches.write_manifest(home / "pairs.csv", rows), time.perf_counter()
        printed = batches.start(manifest, home / "out", "--dry-run").communicate()[0]  # the disk may well be too small
        assert f"{len(rows)} to run" in printed, printed
        print(f"Dry run of {len(rows)} {kind} rows: {time.perf_counter() - began:.1f} s on {CPU_COUNT} cores")


def kills(options, home):
    """Kill the batch, alone or with its workers, at 20 moments. Half are in a write. Then let it finish."""
    rng, folders = random.Random(0), [phantom("tiny", home, seed) for seed in range(3)]
    count = options.rows or 40
    manifest, out = manifest_of([folders[n % 3] for n in range(count)], home), home / "out"
    seconds = timed(manifest, home / "undisturbed")
    undisturbed = batches.contents(home / "undisturbed")
    for number in range(20):
        drafts = set(out.glob("*/.guidedmorph-draft-*"))
        process = batches.start(manifest, out)
        if number % 2:
            while process.poll() is None and not set(out.glob("*/.guidedmorph-draft-*")) - drafts:
                time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.05 if number % 2 else 1.5 + 4 * seconds / count))
        assert process.poll() is None, "The batch finished before its kill; give more --rows."
        workers = process.children(recursive=True)
        for victim in (process, *workers * (rng.random() < 0.5)):
            with suppress(psutil.NoSuchProcess):
                victim.kill()
        process.communicate()
        batches.wait_for(lambda workers=workers: not any(map(batches.is_alive, workers)), 10)
        assert not batches.broken_results(out, undisturbed)
        print(f"Kill {number + 1}: {len(list(out.glob('*/report.json')))} whole results", flush=True)
    timed(manifest, out)
    assert batches.contents(out) == undisturbed
    print("After 20 kills the folder equals the undisturbed run's, with no other file in it")


def phantom(size, home, seed=0):
    (folder := home / f"{size}-{seed}").mkdir()
    cases.write_phantom(size, seed, folder)
    return folder


def manifest_of(folders, home):
    scans = (cases.Case("", folder.absolute()).scans for folder in folders)
    rows = [{"id": n, "fixed": fixed, "moving": moving} for n, (fixed, moving) in enumerate(scans)]
    return batches.write_manifest(home / "pairs.csv", rows)


def timed(manifest, out, *options):
    began = time.perf_counter()
    process = batches.start(manifest, out, *options)
    printed = process.communicate()[0]
    assert not process.returncode, printed
    return time.perf_counter() - began


if __name__ == "__main__":
    parts = {part.__name__.replace("_", "-"): part for part in (throughput, memory, dry_run, kills)}
    parser = argparse.ArgumentParser(prog="python -m Testing.benchmarks.cohort")
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--cases", nargs="+", default=[], type=Path, metavar="DIR", help="for throughput")
    parser.add_argument("--rows", type=int, help="in place of each part's own number")
    parser.add_argument("--peer-python", help="a Python that has picsl-greedy")
    chosen = parser.parse_args()
    for name in chosen.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](chosen, Path(scratch))
