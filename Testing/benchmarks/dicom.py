"""Reading DICOM, against SimpleITK's series reader with its search for the series' files.

    python -m Testing.benchmarks.dicom [FOLDER...]

Without folders it makes its own series from a phantom. Each figure is the median of five reads from a warm disk cache.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import SimpleITK as sitk
from Testing.dicom_in import phantoms

from guidedmorph.io.dicom.catalogue import forget
from guidedmorph.io.series import read_frames
from guidedmorph.phantom import breast_pair, scan_grid


def ours(folder):
    forget()
    read_frames(folder, "series")


def theirs(folder):
    names = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(folder)
    sitk.ReadImage(names if len(names) > 1 else names[0])


def made_up(root):
    small = phantoms.as_stored(breast_pair(1, fixed_grid=scan_grid((64, 64, 40), (5, 4, 4), (5, 0, 0))).fixed)

    def enlarged(across, along):
        values = abs(small.values).astype("u2").repeat(along, 0).repeat(across, 1).repeat(across, 2)
        values += phantoms.noise(size=values.shape[::-1], high=40).values
        step = (1 / across, 1 / across, 1 / along)
        return type(small)(values, small.grid.parallel((0, 0, 0), values.shape[::-1], step))

    phantoms.write_series(root / "plain, 512 x 512 x 160", enlarged(8, 4))
    phantoms.write_series(root / "plain, 256 x 256 x 40", enlarged(4, 1))
    phantoms.save(root / "enhanced, 256 x 256 x 160" / "mr", phantoms.enhanced(enlarged(4, 4)))
    for kind in ("rle", "jpeg-lossless", "jpeg-ls", "jpeg-2000"):
        datasets = [phantoms.compressed(each, kind) for each in phantoms.slices_of(enlarged(4, 1))]
        phantoms.save_all(root / f"{kind}, 256 x 256 x 40", datasets)
    return sorted(root.iterdir())


def median_ms(folder):
    seconds = {ours: [], theirs: []}
    for _ in range(5):
        for read, taken in seconds.items():
            began = time.perf_counter()
            read(folder)
            taken.append(time.perf_counter() - began)
    return [1000 * statistics.median(taken) for taken in seconds.values()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="*")
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    with tempfile.TemporaryDirectory() as scratch:
        print("| Series | GuidedMorph, ms | SimpleITK, ms |\n|---|---|---|")
        for each in parser.parse_args().folders or made_up(Path(scratch)):
            print("| {} | {:.0f} | {:.0f} |".format(each.name, *median_ms(each)), flush=True)
