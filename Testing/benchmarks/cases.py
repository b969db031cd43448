"""Pairs of scans with a known answer, as folders.

A case holds fixed.nrrd and moving.nrrd, and optionally points.csv (fixed x, y, z and moving x, y, z in LPS
millimetres, no header) and masks named fixed_NAME.nrrd and moving_NAME.nrrd. Points and masks only judge.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from guidedmorph import phantom
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Volume
from guidedmorph.presets import Preset

PHANTOM_SIZES = {"tiny": (64, 48, 28), "small": (160, 112, 56), "medium": (256, 256, 128), "large": (448, 448, 160)}
_PHANTOM_VIEWS_MM = {"medium": (340, 340, 176), "large": (340, 340, 176)}


@dataclass(frozen=True)
class Case:
    name: str
    folder: Path

    @property
    def scans(self) -> tuple[Path, Path]:
        return self.folder / "fixed.nrrd", self.folder / "moving.nrrd"

    @property
    def masks(self) -> dict[str, tuple[Path, Path]]:
        names = sorted(path.stem.removeprefix("fixed_") for path in self.folder.glob("fixed_*.nrrd"))
        pairs = {name: (self.folder / f"fixed_{name}.nrrd", self.folder / f"moving_{name}.nrrd") for name in names}
        return {name: pair for name, pair in pairs.items() if pair[1].exists()}

    @property
    def points_lps(self) -> Array | None:
        path = self.folder / "points.csv"
        return np.loadtxt(path, delimiter=",", ndmin=2) if path.exists() else None


def folders_in(path: Path) -> list[Path]:
    return sorted(scan.parent for scan in path.rglob("fixed.nrrd") if scan.with_name("moving.nrrd").exists())


def scans_in(path: Path) -> list[Path]:
    files = [path] if path.is_file() else sorted(path.rglob("*"))
    return [file for file in files if file.name.lower().endswith((".nrrd", ".nii", ".nii.gz", ".mha"))]


def read_volume(path: Path) -> Volume:
    image = sitk.ReadImage(path)
    grid = Grid.from_lps(image.GetSize(), image.GetOrigin(), image.GetSpacing(), image.GetDirection())
    return Volume(sitk.GetArrayFromImage(image), grid)


def as_image(values: Array, grid: Grid) -> sitk.Image:
    image = sitk.GetImageFromArray(values, isVector=values.ndim == 4)
    for put, value in zip((image.SetOrigin, image.SetSpacing, image.SetDirection), grid.to_lps(), strict=True):
        put(value)
    return image


def write_phantom(size_name: str, seed: int, folder: Path) -> None:
    size = PHANTOM_SIZES[size_name]
    view_mm = _PHANTOM_VIEWS_MM.get(size_name, phantom.FIELD_OF_VIEW_MM)
    pair = phantom.breast_pair(seed, fixed_grid=phantom.scan_grid(size, np.divide(view_mm, size)))
    volumes = {name: getattr(pair, name) for name in ("fixed", "moving", "fixed_dense", "moving_dense")}
    _write(folder, volumes, pair.fixed_points, pair.moving_points)


def write_simulated(scan: Path, preset: Preset, seed: int, folder: Path) -> None:
    """The scan is the moving image. The fixed one is a deformed copy, and each gets noise of its own.

    Bright tissue is thresholded after the deformation, so that its masks favour no way of warping labels.
    """
    rng = np.random.default_rng(seed)
    source = read_volume(scan)
    grid, values = source.grid, np.nan_to_num(source.values.astype(np.float32))
    smooth = ndimage.gaussian_filter(values - values.min(), 1 / grid.spacing_mm[::-1])
    tissue = smooth > 0.15 * np.percentile(smooth, 99)
    if preset.finds_breast:  # judge only the front of the body
        anterior = np.stack([points[:, 1] for points in phantom.slice_points_ras(grid)]).reshape(grid.shape)
        tissue &= anterior > np.percentile(anterior[tissue], 65)
    sites_ras = grid.to_ras(rng.choice(np.argwhere(tissue), 1000)[:, ::-1])
    truth = phantom.Deformation.random(rng, sites_ras, deformation_mm=8)
    threshold = np.percentile(smooth[tissue], 75)
    brightness = smooth * ndimage.gaussian_filter(tissue.astype(np.float32), 1)
    splines = [ndimage.spline_filter(image, output=np.float32) for image in (values, brightness)]
    deformed = np.empty((2, *grid.shape), np.float32)
    for k, points_ras in enumerate(phantom.slice_points_ras(grid)):
        kji = grid.to_ijk(truth(points_ras)).T[::-1]
        for into, spline, outside in zip(deformed, splines, (values.min(), 0), strict=True):
            into[k].flat = ndimage.map_coordinates(spline, kji, cval=outside, prefilter=False)
    noise = 0.02 * float(np.percentile(smooth, 99))
    arrays = {
        "fixed": deformed[0] + noise * rng.standard_normal(grid.shape, np.float32),
        "moving": values + noise * rng.standard_normal(grid.shape, np.float32),
        "fixed_bright": (deformed[1] > threshold).astype(np.uint8),
        "moving_bright": (brightness > threshold).astype(np.uint8),
    }
    # The landmarks are tissue in the moving scan, so they are traced back to the fixed one.
    found_ras = sites_ras.copy()
    for _ in range(200):
        found_ras -= 0.5 * (truth(found_ras) - sites_ras)
    found_ras = found_ras[grid.contains(found_ras) & grid.contains(truth(found_ras))]
    volumes = {name: Volume(array, grid) for name, array in arrays.items()}
    _write(folder, volumes, Points(found_ras), Points(truth(found_ras)))


def _write(folder: Path, volumes: dict[str, Volume], fixed_points: Points, moving_points: Points) -> None:
    for name, volume in volumes.items():
        sitk.WriteImage(as_image(volume.values, volume.grid), folder / f"{name}.nrrd")
    np.savetxt(folder / "points.csv", np.hstack([fixed_points.lps, moving_points.lps]), "%.3f", ",")
