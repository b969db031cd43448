"""Measure the nipple, the band and the checks of a pair on real mammograms.

    python -m Testing.benchmarks.mammogram_geometry PAIRS.csv IMAGES [--copies N] [--time]

PAIRS.csv has the columns pair, patient_id, cc_x, cc_y, mlo_x and mlo_y, and IMAGES holds PAIR_CC.png and PAIR_MLO.png.
The constants were chosen on the patients with even numbers.
"""

import argparse
import csv
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from PIL import Image

from guidedmorph import InputError, Mammograms
from guidedmorph.mammography.band import depth_px, find_band, scale_between
from guidedmorph.mammography.breast import find_breast
from guidedmorph.mammography.pairing import check_looks


def looks(cc, mlo):
    try:
        return "doubted" if check_looks(cc, mlo, is_vouched_for=False) else "passed"
    except InputError:
        return "refused"


def measure(rows, load):
    figures, verdicts, last = defaultdict(list), defaultdict(list), None
    for row in rows:
        breasts = {kind: find_breast(load(row, kind), kind) for kind in ("cc", "mlo")}
        at = {kind: breasts[kind].from_file(mass(row, kind)) for kind in breasts}
        for source, other in (("cc", "mlo"), ("mlo", "cc")):
            band = find_band(breasts[source], at[source], breasts[other])
            x, y = np.rint(at[other]).astype(int).clip(0, 255)
            figures[f"band in the {other}: holds the mass"].append(band.mask[y, x])
            figures[f"band in the {other}: share of the breast"].append(band.share)
        cc, mlo = breasts.values()
        straight = [breast.nipple_distance_px(at[kind]) * breast.step_xy[1] for kind, breast in breasts.items()]
        figures["nipple distances differ by, px"].append(abs(straight[0] - straight[1]))
        gap = depth_px(cc, at["cc"]) * scale_between(cc, mlo) - depth_px(mlo, at["mlo"])
        figures["depths differ by, px"].append(abs(gap) * mlo.step_xy[1])
        verdicts["true pairs"].append(looks(cc, mlo))
        verdicts["swapped"].append(looks(mlo, cc))
        if last:
            verdicts["two CC"].append(looks(last["cc"], cc))
            verdicts["two MLO"].append(looks(mlo, last["mlo"]))
        last = breasts
    for name, values in figures.items():
        print(f"  {name}: mean {np.mean(values):.3f}, median {np.median(np.array(values, float)):.2f}")
    for name, words in verdicts.items():
        print(f"  {name}: {words.count('refused')} refused and {words.count('doubted')} doubted of {len(words)}")


def mass(row, kind):
    return np.array([float(row[f"{kind}_x"]), float(row[f"{kind}_y"])])


def full_size(pixels):
    """4000 rows by 3000 columns of 12 bits, mirrored and inverted."""
    large = np.array(Image.fromarray(pixels).resize((4000, 4000), Image.Resampling.BICUBIC))[:, :3000]
    return 4095 - large[:, ::-1].astype(np.uint16) * 16


def to_full_size(xy):
    return np.array([2999, 0]) + [-1, 1] * ((xy + 0.5) * 4000 / 256 - 0.5)


def compare_copies(rows, load):
    nipples, firsts = [], []
    for row in rows:
        small = Mammograms(load(row, "cc"), load(row, "mlo"))
        large = Mammograms(full_size(load(row, "cc")), full_size(load(row, "mlo")))
        for kind in ("cc", "mlo"):
            first, second = (np.array(views.geometry(kind)["nipple_xy"]) for views in (small, large))
            nipples.append(np.linalg.norm(to_full_size(first) - second) * 256 / 4000)
        first = small.match(mass(row, "cc"))["candidates"][0]
        second = large.match(to_full_size(mass(row, "cc")))["candidates"][0]
        gap = to_full_size(np.array([first["x"], first["y"]])) - (second["x"], second["y"])
        firsts.append(np.linalg.norm(gap) * 256 / 4000)
    print(f"Copies: the nipple moves by a median of {np.median(nipples):.2f} px, and at most {max(nipples):.2f}")
    print(f"  the first candidate moves under 2 px in {np.sum(np.array(firsts) < 2)} of {len(firsts)}")


def time_files(row, load):
    Mammograms(load(row, "cc"), load(row, "mlo")).match(mass(row, "cc"))
    at, random = to_full_size(mass(row, "cc")), np.random.default_rng(0)
    views = [full_size(load(row, kind)) for kind in ("cc", "mlo")]
    # Grain, in the background too, without which a codec has too little to do.
    views = [view - random.integers(0, 32, view.shape, np.uint16) * (view > 32) for view in views]
    with tempfile.TemporaryDirectory() as folder:
        for suffix, codec in ((".dcm", ""), (".dcm", "JPEG"), (".dcm", "JPEG2000"), (".png", ""), (".tif", "")):
            paths = [str(Path(folder, f"{name}{suffix}")) for name in ("cc", "mlo")]
            for path, view in zip(paths, views, strict=True):
                sitk.WriteImage(sitk.GetImageFromArray(view), path, bool(codec), compressor=codec)
            started = time.process_time()
            pair = Mammograms(*paths)
            pair.match(at)
            first = time.process_time()
            pair.match(at + 20)
            print(f"{suffix} {codec}: first answer {first - started:.2f} s, next {time.process_time() - first:.3f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--copies", type=int, help="instead, compare this many pairs with their full-size copies")
    parser.add_argument("--time", action="store_true", help="instead, time full-size files, in CPU seconds")
    options = parser.parse_args()
    rows = list(csv.DictReader(options.pairs.read_text().splitlines()))

    def load(row, kind):
        return np.array(Image.open(options.images / f"{row['pair']}_{kind.upper()}.png"))

    if options.copies:
        compare_copies(rows[: options.copies], load)
    elif options.time:
        time_files(rows[0], load)
    else:
        for parity, name in enumerate(("Tuning patients", "Other patients")):
            print(name)
            measure([row for row in rows if int(row["patient_id"][-1]) % 2 == parity], load)


if __name__ == "__main__":
    main()
