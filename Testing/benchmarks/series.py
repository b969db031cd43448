"""Motion correction of real DCE series: subtraction artefacts, tumour volume and pictures.

    python -m Testing.benchmarks.series FOLDER... [--pictures DIR]

Each folder holds pre.nii.gz, post1.nii.gz and post2.nii.gz, on one grid.
"""

import argparse
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage.filters import threshold_otsu

import guidedmorph
from guidedmorph.geometry.volume import Volume
from guidedmorph.inputs import as_image
from guidedmorph.io.transforms import to_itk_transform

PHASES = ("pre", "post1", "post2")
SMOOTHING_MM = 1.5
PANEL_PIXELS = 512


def smoothed(values, grid):
    return ndimage.gaussian_filter(values.astype(np.float32), SMOOTHING_MM / grid.spacing_mm[::-1])


def breast_region(pre):
    """The body and the air just outside its skin. A scan of both breasts is cut 20 mm behind the sternum's skin."""
    values = smoothed(pre.values, pre.grid)
    body = values > threshold_otsu(values) / 2
    right, anterior, _ = np.moveaxis(pre.grid.voxel_centres_ras(), -1, 0)
    if np.ptp(right) > 250:
        midline = body & (np.abs(right - right[body].mean()) < 3)
        body &= anterior > np.percentile(anterior[midline], 90) - 20
    body = ndimage.binary_dilation(body, iterations=2)
    return body & np.pad(np.ones(np.subtract(body.shape, 6), bool), 3)  # missing data at the edge must earn nothing


def tumour_region(folder, pre, post, breast):
    """The supplied mask, or else the largest body of strong enhancement in the uncorrected subtraction."""
    if (folder / "tumour_mask.nii.gz").exists():
        return as_image(folder / "tumour_mask.nii.gz", "mask").values > 0
    gain = smoothed(post.values - pre.values.astype(np.float32), pre.grid)
    parts, _ = ndimage.label(ndimage.binary_opening(breast & (gain > 0.6 * np.percentile(gain[breast], 99.95))))
    return parts == np.bincount(parts.ravel())[1:].argmax() + 1


def artefact(subtraction, grid, region):
    """The RMS of negative values. Contrast only adds signal, so these are motion, or noise that smoothing has left."""
    return float(np.sqrt(np.mean(np.minimum(smoothed(subtraction, grid)[region], 0) ** 2)))


def most_blurred(values):
    """With the greatest blur that linear interpolation can cause, and no correction."""
    for axis in range(3):
        values = ndimage.convolve1d(values, [1 / 8, 3 / 4, 1 / 8], axis)
    return values


def volume_change_percent(mask, grid, transform):
    """By SimpleITK, with partial voxels counted."""
    image = guidedmorph.to_itk(Volume(mask.astype(np.float32), grid))
    return 100 * (sitk.GetArrayFromImage(sitk.Resample(image, to_itk_transform(transform))).sum() / mask.sum() - 1)


def draw(path, before, after, tumour, breast, grid):
    """Rows: before and after. Columns: each subtraction through the tumour, then the MIP, with one window."""
    k = int(tumour.sum((1, 2)).argmax())
    top = np.percentile(before[0][breast], 99.9)
    picture = Image.new("L", (3 * PANEL_PIXELS, 2 * PANEL_PIXELS))
    for row, (when, subtractions) in enumerate((("before", before), ("after", after))):
        panels = [(f"{name} - pre", 0.5 + v[k] / top) for name, v in zip(PHASES[1:], subtractions, strict=True)]
        for column, (title, grey) in enumerate([*panels, ("MIP", np.max(subtractions, (0, 1)) / (1.3 * top))]):
            panel = Image.fromarray((255 * np.clip(grey, 0, 1)).astype(np.uint8))
            width, height = (PANEL_PIXELS * grid.extent_mm[:2] / grid.extent_mm[:2].max()).astype(int)
            corner = (column * PANEL_PIXELS, row * PANEL_PIXELS)
            picture.paste(panel.resize((width, height), Image.Resampling.BICUBIC), corner)
            ImageDraw.Draw(picture).text(corner, f" {title}, {when}", fill=255, font_size=18)
    picture.save(path)


def measure(folder, pictures):
    pre, *posts = phases = [as_image(folder / f"{name}.nii.gz", name) for name in PHASES]
    grid, breast = pre.grid, breast_region(pre)
    tumour = tumour_region(folder, pre, posts[0], breast)
    healthy = breast & ~ndimage.binary_dilation(tumour, iterations=4)
    series = guidedmorph.correct_phases(phases)
    before = [post.values - pre.values.astype(np.float32) for post in posts]
    after = [series.subtractions[phase].values for phase in (1, 2)]
    for phase in (1, 2):
        forward, plain = series.registrations[phase].forward, before[phase - 1]
        points_ras = grid.to_ras(np.argwhere(breast)[::500, ::-1])
        cells = [
            f"{folder.name}, {PHASES[phase]}",
            series.report["phases"][phase]["verdict"],
            f"{np.linalg.norm(forward(points_ras) - points_ras, axis=1).mean():.2f}",
            *(f"{artefact(v, grid, healthy):.2f}" for v in (plain, most_blurred(plain), after[phase - 1])),
            f"{tumour.sum() * grid.spacing_mm.prod() / 1000:.1f}",
            f"{volume_change_percent(tumour, grid, forward):+.1f}%",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    if pictures:
        pictures.mkdir(parents=True, exist_ok=True)
        draw(pictures / f"{folder.name}.png", before, after, tumour, breast, grid)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+", metavar="FOLDER")
    parser.add_argument("--pictures", type=Path, metavar="DIR")
    chosen = parser.parse_args()
    print("| Phase | Verdict | Mean move, mm | Before | Blur alone | After | Tumour, mL | Its change |")
    for place in chosen.folders:
        measure(place, chosen.pictures)
