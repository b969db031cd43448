"""The matcher on real films, through the public interface and in the files' own pixels.

    python -m Testing.benchmarks.matcher MANIFEST [MODEL]

Only rows of patients that the model never saw are used. Each has one outlined mass.
"""

import sys
from collections import defaultdict

import numpy as np
from PIL import Image

import guidedmorph
from guidedmorph.io.manifest import read_manifest
from guidedmorph.matching import model_for
from guidedmorph.training.identity import seen_rows

SIDES = {"cc": "fixed", "mlo": "moving"}


def errors_px(answer, centre_xy):
    return np.linalg.norm([(each["x"], each["y"]) - centre_xy for each in answer["candidates"]], axis=1)


def marked(image, xy):
    """With a skin marker: a white dot of about 2 mm."""
    x, y = np.round(xy).astype(int)
    image = image.copy()
    image[y : y + 2, x : x + 2] = image.max()
    return image


def main(manifest, source=None):
    model, rows, found = model_for("mammography", source), read_manifest(manifest), defaultdict(list)
    for row in (row for row, is_seen in zip(rows, seen_rows([model], rows), strict=True) if not is_seen):
        images, masks = (
            {kind: np.asarray(Image.open(row.files[side + suffix])) for kind, side in SIDES.items()}
            for suffix in ("", "_lesions")
        )
        centres = {kind: np.argwhere(mask).mean(0)[::-1] for kind, mask in masks.items()}
        views, random = guidedmorph.Mammograms(**images, model=model), np.random.default_rng(row.number)
        for source, other in (("cc", "mlo"), ("mlo", "cc")):
            answer = views.match(centres[source], source)
            errors = errors_px(answer, centres[other])
            found["first"].append(errors[0])
            found["three"].append(errors[:3].min())
            found["score"].append(answer["candidates"][0]["score"])
            found["mass matched"].append(answer["convincing"])
            breast = views.breasts[source]
            tissue = breast.to_file(np.argwhere(breast.skin_px > 5)[:, ::-1])
            for at in random.permutation(tissue[np.linalg.norm(tissue - centres[source], axis=1) > 25])[:4]:
                found["normal declined"].append(not views.match(at, source)["convincing"])
        pairs = views.pairs()["pairs"]
        found["first pair, with no click"].append(
            bool(pairs) and all(np.hypot(*((pairs[0][k]["x"], pairs[0][k]["y"]) - centres[k])) < 10 for k in SIDES)
        )
        # A marker on the best wrong candidate would draw a matcher that leans on markers.
        wrong = np.flatnonzero(errors > 10)[0]
        decoy_xy = np.array([answer["candidates"][wrong][axis] for axis in "xy"])
        found["MLO to CC"].append(errors[0] < 10)
        for place, xy in (("the best wrong candidate", decoy_xy), ("the mass", centres["cc"])):
            again = guidedmorph.Mammograms(marked(images["cc"], xy), images["mlo"], model=model).match(
                centres["mlo"], "mlo"
            )
            found[f"MLO to CC, with a marker on {place}"].append(errors_px(again, centres["cc"])[0] < 10)

    first, three, scores = (np.array(found.pop(name)) for name in ("first", "three", "score"))
    print(f"{len(first)} clicks; median error {np.median(first):.2f} px")
    for name, values in {"first within 10 px": first < 10, "one of three": three < 10, **found}.items():
        print(f"{name}: {np.mean(values):.1%}")
    for low, high in ((0, 0.4), (0.4, 0.7), (0.7, 0.9), (0.9, 1.01)):
        among = (low <= scores) & (scores < high)
        mean, right = scores[among].mean(), np.mean(first[among] < 10)
        print(f"{among.sum()} first scores from {low}: mean {mean:.2f}, right {right:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:] or sys.exit(__doc__))
