"""How often the verdict is right: python -m Testing.benchmarks.verdicts CASES...

Each case folder is registered as it is, and once spoiled in a way that should never be called good.
"""

import sys
from collections import Counter
from itertools import cycle
from pathlib import Path

import numpy as np
from Testing.benchmarks.cases import folders_in

import guidedmorph
from guidedmorph.geometry.space import rotation, swap_ras_lps, translation
from guidedmorph.geometry.volume import Volume
from guidedmorph.inputs import as_scan
from guidedmorph.phantom import breast_pair


def about_its_centre(volume, matrix_ras):
    centre = volume.grid.centre_ras
    return Volume(volume.values, volume.grid.moved(translation(centre) @ matrix_ras @ translation(-centre)))


SPOILERS = {
    "mirrored": lambda moving, other: {"moving": about_its_centre(moving, np.diag([-1.0, 1, 1, 1]))},
    "another patient": lambda moving, other: {"moving": other},
    "upside down": lambda moving, other: {"moving": about_its_centre(moving, rotation((0, 180, 0)))},
    "a wrong start": lambda moving, other: {
        "moving": moving,
        "initial": rotation((0, 70, 0)) @ translation((0, 0, 40)),
    },
    "a phantom": lambda moving, other: {"moving": breast_pair().moving},
    "too stiff": lambda moving, other: {"moving": moving, "stop_after": "rigid"},
}


def patient(folder):
    """Case folders are named PATIENT-KIND."""
    return folder.name.rsplit("-", 1)[0]


def main(paths):
    folders = [folder for path in paths for folder in folders_in(Path(path))]
    counts = Counter()
    for number, (folder, spoiler) in enumerate(zip(folders, cycle(SPOILERS), strict=False)):
        fixed, moving = (as_scan(folder / f"{side}.nrrd", side) for side in ("fixed", "moving"))
        others = [other for other in folders[number:] + folders if patient(other) != patient(folder)]
        other = as_scan(others[0] / "moving.nrrd", "other") if others else breast_pair().moving
        pairs = swap_ras_lps(np.loadtxt(folder / "points.csv", delimiter=",").reshape(-1, 2, 3))
        for kind, options in (("as it is", {"moving": moving}), (spoiler, SPOILERS[spoiler](moving, other))):
            result = guidedmorph.register(fixed, **options, warp=False)
            error_mm = np.linalg.norm(result.registration.fixed_to_moving(pairs[:, 0]) - pairs[:, 1], axis=1).mean()
            # Only an unchanged moving scan has a right answer.
            error_mm = error_mm if options["moving"] is moving else np.inf
            counts["under 2 mm" if error_mm < 2 else "2 to 5 mm" if error_mm <= 5 else "wrong", result.verdict] += 1
            print(
                f"{folder.name}, {kind}: {error_mm:.2f} mm, {result.verdict}",
                *result.report["match"].values(),
                flush=True,
            )
    print("\n| Mean TRE | good | review | failed |\n|---|---|---|---|")
    for band in ("under 2 mm", "2 to 5 mm", "wrong"):
        print(f"| {band} |", " | ".join(str(counts[band, verdict]) for verdict in ("good", "review", "failed")), "|")


if __name__ == "__main__":
    main(sys.argv[1:])
