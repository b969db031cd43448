"""Time and score the engine. From the repository's root: python -m Testing.benchmarks --help"""

import argparse
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from Testing.benchmarks import cases, tables

from guidedmorph.presets import PRESETS


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m Testing.benchmarks", description="Prints Markdown tables.")
    add = parser.add_argument
    add("--phantoms", nargs="+", default=[], choices=cases.PHANTOM_SIZES, help="small and medium if nothing is given")
    add("--cases", nargs="+", default=[], type=Path, metavar="DIR", help="case folders, or folders of them")
    add("--scans", nargs="+", default=[], type=Path, metavar="PATH", help="scans to deform, or folders of them")
    add("--seeds", nargs="+", default=[0], type=int, help="for phantoms and simulated deformations")
    add("--preset", default="breast-visits", choices=PRESETS)
    add("--device", default="auto")
    add("--repeats", default=1, type=int, help="report the median time of this many runs")
    add("--ablation", action="store_true", help="what each stage, guidance and way of warping labels adds")
    add("--peer-python", default=sys.executable, help="a Python that has picsl-greedy")
    add("--no-peer", action="store_true")
    found = parser.parse_args()
    for path in found.cases:
        if not cases.folders_in(path):
            parser.error(f"{path} holds no case; a case is a folder with fixed.nrrd and moving.nrrd.")
    for path in found.scans:
        if not cases.scans_in(path):
            parser.error(f"{path} holds no scan; give NRRD, NIfTI or MetaImage files.")
    if found.repeats < 1:
        parser.error("--repeats must be 1 or more.")
    if not (found.phantoms or found.cases or found.scans):
        found.phantoms = ["small", "medium"]
    return found


def each_case(options: argparse.Namespace) -> Iterator[cases.Case]:
    """Made cases last only until the next is asked for, so that they do not fill the disk."""
    yield from (cases.Case(folder.name, folder) for path in options.cases for folder in cases.folders_in(path))
    makers = [(f"phantom {size}", partial(cases.write_phantom, size)) for size in options.phantoms]
    makers += [
        (f"{scan.parent.name}/{scan.name}, simulated", partial(cases.write_simulated, scan, PRESETS[options.preset]))
        for path in options.scans
        for scan in cases.scans_in(path)
    ]
    for name, write in makers:
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as folder:
                write(seed, Path(folder))
                yield cases.Case(f"{name}, seed {seed}", Path(folder))


def print_table(rows: Iterator[tables.Row]) -> None:
    for number, row in enumerate(rows):
        if not number:
            print("\n|", " | ".join(row), "|\n" + "|---" * len(row) + "|")
        print("|", " | ".join(row.values()), "|", flush=True)


def main() -> None:
    options = arguments()
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    engine = {"preset": options.preset, "device": options.device}
    if options.ablation:
        print_table(row for case in each_case(options) for row in tables.stages(case, engine))
        print_table(row for case in each_case(options) for row in tables.label_warps(case, engine))
        return
    peer = None if options.no_peer else options.peer_python
    if peer and not tables.has_greedy(peer):
        print("Greedy is left out; to compare with it: pip install picsl-greedy")
        peer = None
    print_table(row for case in each_case(options) for row in tables.tools(case, engine, peer, options.repeats))


if __name__ == "__main__":
    main()
