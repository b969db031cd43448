"""Made-up breast MRI, as two visits or as a DCE series, whose true alignment is known.

The anatomy is a function of position in the moving scan's space. The fixed scan reads that same function through a
closed-form deformation, so neither scan is a resampled copy of the other, and the answer owes nothing to the solver.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy import ndimage

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.space import Array, rotation, translation
from guidedmorph.geometry.volume import Volume

FIELD_OF_VIEW_MM = (320.0, 224.0, 168.0)
BREAST, DENSE = 1, 2  # kinds of tissue; dense tissue lies inside the breast

_TORSO_RAS, _TORSO_RADII_MM = (0, -88, 0), (165, 92, 900)
_BREASTS_RAS, _BREAST_RADII_MM = ((74, -12, 0), (-74, -12, 0)), (60, 100, 62)
_LESION_RAS, _LESION_RADIUS_MM = (96, 30, 2), 8.0
_GLAND_GRID = Grid.from_lps((180, 72, 84), (134.25, 12, -62.25), (1.5, 1.5, 1.5), np.diag([-1, -1, 1]))
_LANDMARKS = 40


@dataclass(frozen=True, eq=False)
class Deformation:
    """Fixed point -> moving point: a change of pose, then Gaussian pushes, each too gentle to fold."""

    pose_ras: Array
    centres_ras: Array
    widths_mm: Array
    pushes_mm: Array

    @classmethod
    def random(cls, rng: Generator, tissue_ras: Array, deformation_mm: float, pose: float = 1.0) -> Deformation:
        """Broad and local pushes at some of the points (N, 3). A `pose` of 1 turns by 4 degrees and shifts by 12 mm."""
        turn = np.eye(4)
        turn[:3, :3] = rotation(pose * 4 * _unit(rng.normal(size=3)))[:3, :3]
        middle = tissue_ras.mean(0)
        pose_ras = translation(middle + pose * 12 * _unit(rng.normal(size=3))) @ turn @ translation(-middle)
        widths_mm = np.repeat([48.0, 22.0], [4, 6])
        lengths_mm = np.minimum(deformation_mm / 48, 1) * widths_mm  # a push folds from 1.65 widths
        pushes_mm = _unit(rng.normal(size=(len(widths_mm), 3))) * lengths_mm[:, None]
        return cls(pose_ras, rng.choice(tissue_ras, len(widths_mm)), widths_mm, pushes_mm)

    def __call__(self, points_ras: Array) -> Array:
        """Shape (N, 3), in the precision of the points."""
        kind = np.result_type(points_ras, np.float32)
        at = _moved(self.pose_ras, points_ras.T.astype(kind))
        for centre, width_mm, push in zip(self.centres_ras, self.widths_mm, self.pushes_mm, strict=True):
            at += push.astype(kind)[:, None] * np.exp(-0.5 * np.minimum(_squared_radius(at, centre, width_mm), 100))
        return at.T


@dataclass(frozen=True, eq=False)
class PhantomPair:
    fixed: Volume
    moving: Volume
    fixed_dense: Volume
    moving_dense: Volume
    fixed_points: Points
    moving_points: Points
    fixed_to_moving: Deformation


@dataclass(frozen=True, eq=False)
class PhantomSeries:
    phases: tuple[Volume, ...]
    times_s: tuple[float, ...]
    lesion: Volume  # as it lies in phase 0
    landmarks_ras: Array  # (phases, N, 3): the same places in each phase, and in each visit of one seed


def scan_grid(
    size: ArrayLike = (160, 112, 56), spacing_mm: ArrayLike | None = None, tilt_degrees: ArrayLike = (0, 0, 0)
) -> Grid:
    """An axial grid of (i, j, k) voxels centred on the phantom. Without a spacing it covers `FIELD_OF_VIEW_MM`.

    The tilt is a rotation vector in LPS.
    """
    size = np.asarray(size)
    spacing = np.divide(FIELD_OF_VIEW_MM, size) if spacing_mm is None else spacing_mm
    grid = Grid.from_lps(size, (0, 0, 0), spacing, rotation(tilt_degrees)[:3, :3])
    return grid.moved(translation(-grid.centre_ras))


def breast_pair(
    seed: int = 0,
    *,
    fixed_grid: Grid | None = None,
    moving_grid: Grid | None = None,
    deformation_mm: float = 10.0,
    pose: float = 1.0,
) -> PhantomPair:
    """Two visits of one made-up patient, as fat-suppressed scans after contrast.

    `deformation_mm` (up to 48) is the length of each broad push. With it and `pose` at 0 the breasts do not move.
    The moving grid is the fixed one unless given. Landmarks lie in the breasts, and inside both scans.
    """
    fixed_grid = fixed_grid or scan_grid()
    moving_grid = moving_grid or fixed_grid
    rng = np.random.default_rng(seed)
    anatomy = Anatomy.random(rng)
    sites_ras = breast_points(rng, 2000)
    truth = Deformation.random(rng, sites_ras, deformation_mm, pose)
    fixed, fixed_kinds = scanned(anatomy, fixed_grid, truth, Visit(1.0, (-14, -66, -4), 42, (0.2, 0.25, -0.1)), rng)
    moving, moving_kinds = scanned(
        anatomy, moving_grid, np.asarray, Visit(0.8, (-24, -72, 6), 36, (-0.1, 0.3, 0.1)), rng
    )
    fixed_dense = Volume((fixed_kinds == DENSE).astype(np.uint8), fixed_grid)
    moving_dense = Volume((moving_kinds == DENSE).astype(np.uint8), moving_grid)
    sites_ras = sites_ras[fixed_grid.contains(sites_ras) & moving_grid.contains(truth(sites_ras))]
    sites_ras = sites_ras[anatomy.breast_depth_mm(truth(sites_ras).T) > 5][:_LANDMARKS]
    names = tuple(f"{'right' if site[0] > 0 else 'left'}-{number}" for number, site in enumerate(sites_ras, 1))
    return PhantomPair(
        fixed, moving, fixed_dense, moving_dense, Points(sites_ras, names), Points(truth(sites_ras), names), truth
    )


def breast_series(
    seed: int = 0,
    *,
    grids: Sequence[Grid] | None = None,
    times_s: Sequence[float] = (0, 90, 240),
    motion_mm: float = 2.0,
    visit: int = 0,
    lesion_radius_mm: float = _LESION_RADIUS_MM,
) -> PhantomSeries:
    """One DCE series of the patient of `breast_pair`. Contrast arrives at time 0, and the lesion enhances most.

    Each later phase is shifted by about `motion_mm`, and pushed by half as much. `grids` has a grid for each phase.
    Each `visit` above 0 lies in another pose and shape, under another coil.
    """
    rng = np.random.default_rng(seed)
    anatomy = Anatomy.random(rng)
    sites_ras = breast_points(rng, 2000)
    rng = np.random.default_rng([seed, visit])
    lying = Deformation.random(rng, sites_ras, 8.0 * bool(visit), bool(visit))
    shading = tuple(rng.uniform(-0.3, 0.3, 3))
    grids = grids or [scan_grid()] * len(times_s)
    landmarks_ras = sites_ras[anatomy.breast_depth_mm(sites_ras.T) > 5][:_LANDMARKS]
    phases, landmarks = [], []
    for number, (grid, time_s) in enumerate(zip(grids, times_s, strict=True)):
        moved_mm = motion_mm * bool(number)
        motion = Deformation.random(rng, sites_ras, moved_mm / 2, moved_mm / 12)

        def to_anatomy(points_ras: Array, motion: Deformation = motion) -> Array:
            return lying(motion(points_ras))

        look = Visit(float(1 - np.exp(-max(time_s, 0) / 50)), (-14, -66, -4), 42, shading, lesion_radius_mm)
        phases.append(scanned(anatomy, grid, to_anatomy, look, rng)[0])
        found_ras = landmarks_ras.copy()
        for _ in range(40):  # the deformation is gentle enough to be undone by iteration
            found_ras += landmarks_ras - to_anatomy(found_ras)
        landmarks.append(found_ras)
    lesion = [anatomy.lesion_depth_mm(lying(points).T, lesion_radius_mm) > 0 for points in slice_points_ras(grids[0])]
    outline = Volume(np.array(lesion, np.uint8).reshape(grids[0].shape), grids[0])
    return PhantomSeries(tuple(phases), tuple(map(float, times_s)), outline, np.array(landmarks))


@dataclass(frozen=True)
class Visit:
    """What differs between the scans, besides the deformation."""

    uptake: float
    heart_ras: tuple[float, ...]
    heart_radius_mm: float
    shading_per_150_mm: tuple[float, ...]
    lesion_radius_mm: float = _LESION_RADIUS_MM


@dataclass(frozen=True, eq=False)
class Anatomy:
    """Methods take positions as (3, N), in RAS millimetres."""

    grain: Array  # smooth noise of unit variance that repeats in every direction
    gland: Array  # on the gland grid: dense tissue where it is above 1
    vessels: Array  # on the gland grid, from 0 to 1

    @classmethod
    def random(cls, rng: Generator) -> Anatomy:
        grain = ndimage.gaussian_filter(rng.standard_normal((64, 64, 64), np.float32), 1.6, mode="wrap")
        ducts, vessels = [], []
        for centre in np.array(_BREASTS_RAS, float):
            for _ in range(9):
                heading = _unit(np.array([0, -1, 0]) + rng.normal(size=3) * (0.5, 0, 0.5))
                ducts += _branches(rng, np.add(centre, (0, _BREAST_RADII_MM[1] - 8, 0)), heading, 26, 3)
            for angle in rng.uniform(0, 2 * np.pi, 5):
                outward = np.array([np.cos(angle), 0, np.sin(angle)])
                vessels += _branches(rng, centre + 48 * outward, _unit((0, 1, 0) - 0.2 * outward), 40, 2)
        return cls(grain / grain.std(), 1.7 * _tubes(ducts, 1.3), np.minimum(_tubes(vessels, 0.8), 1))

    def texture(self, at: Array, cell_mm: float) -> Array:
        return ndimage.map_coordinates(self.grain, at / cell_mm % 64, order=1, mode="grid-wrap")

    def breast_depth_mm(self, at: Array) -> Array:
        return np.maximum(*(ellipsoid_mm(at, centre, _BREAST_RADII_MM) for centre in _BREASTS_RAS))

    def lesion_depth_mm(self, at: Array, radius_mm: float) -> Array:
        """The texture roughens its edge, and is looked up only near it."""
        depth_mm = ellipsoid_mm(at, _LESION_RAS, radius_mm)
        edge = np.abs(depth_mm) < 20
        depth_mm[edge] += self.texture(at[:, edge], 1.9)
        return depth_mm

    def tissue(self, at: Array, visit: Visit, edge_mm: float) -> tuple[Array, Array]:
        """Signal from 0 to about 1, and each place's kind of tissue."""
        signal, kinds = np.zeros(at.shape[1], np.float32), np.zeros(at.shape[1], np.uint8)
        torso_mm, breast_mm = ellipsoid_mm(at, _TORSO_RAS, _TORSO_RADII_MM), self.breast_depth_mm(at)
        body_mm = (torso_mm + breast_mm + np.sqrt((torso_mm - breast_mm) ** 2 + 64)) / 2  # a rounded union
        body = np.flatnonzero(body_mm > -edge_mm)
        at, torso_mm, breast_mm, body_mm = at[:, body], torso_mm[body], breast_mm[body], body_mm[body]
        grain = self.texture(at, 1.9)
        found = 0.17 + 0.025 * grain

        def paint(depth_mm: Array, level: Array | float) -> None:
            found[:] += np.clip(0.5 + depth_mm / edge_mm, 0, 1) * (level - found)

        soft = np.flatnonzero((breast_mm > 0) & (torso_mm < 14))
        gland, vessels = np.zeros((2, len(body)), np.float32)
        kji = _moved(_GLAND_GRID.ras_to_ijk, at[:, soft])[::-1]
        gland[soft], vessels[soft] = (ndimage.map_coordinates(v, kji, order=1) for v in (self.gland, self.vessels))
        core = np.clip(np.minimum(breast_mm - 6, -torso_mm) / 22, 0, 1)
        dense_mm = np.minimum(3 * (gland + core * (0.42 + 0.5 * grain) - 1), np.minimum(breast_mm - 4, 4 - torso_mm))
        found += 0.6 * visit.uptake * vessels
        paint(dense_mm, 0.3 + visit.uptake * (0.33 + 0.04 * grain))
        paint(self.lesion_depth_mm(at, visit.lesion_radius_mm), 0.35 + 0.7 * visit.uptake**2)
        paint(2.5 - body_mm, 0.48)  # skin
        paint(torso_mm - 10, 0.38 + 0.02 * grain)  # chest muscle
        paint(4.5 - np.hypot(torso_mm - 23, 4 * np.sin(at[2] / 8 + np.abs(at[0]) / 45) * 2), 0.12)  # ribs
        paint(torso_mm - 30, 0.05 + 0.012 * grain)  # lung
        heart_mm = ellipsoid_mm(at, visit.heart_ras, np.multiply(visit.heart_radius_mm, (1.25, 0.9, 1.1)))
        paint(np.minimum(heart_mm, torso_mm - 28), 0.45)
        paint(np.minimum(heart_mm - 8, torso_mm - 34), 0.2 + 0.8 * visit.uptake)
        paint(-body_mm, 0.0)
        signal[body] = found
        kinds[body] = np.where(dense_mm > 0, DENSE, BREAST * ((breast_mm > 0) & (torso_mm < 4)))
        return signal, kinds


def scanned(
    anatomy: Anatomy, grid: Grid, to_anatomy: Callable[[Array], Array], visit: Visit, rng: Generator
) -> tuple[Volume, Array]:
    """The scan, and each voxel's kind of tissue."""
    scan, kinds = np.empty(grid.shape, np.int16), np.empty(grid.shape, np.uint8)
    edge_mm = float(grid.spacing_mm.mean())
    for k, points_ras in enumerate(slice_points_ras(grid)):
        signal, kinds[k].flat = anatomy.tissue(to_anatomy(points_ras).T, visit, edge_mm)
        signal *= np.exp(np.tanh(np.array(visit.shading_per_150_mm, np.float32) @ points_ras.T / 150))
        real, imaginary = 0.015 * rng.standard_normal((2, len(signal)), np.float32)
        scan[k].flat = 1000 * np.sqrt((signal + real) ** 2 + imaginary**2)  # a magnitude image's noise
    return Volume(scan, grid), kinds


def slice_points_ras(grid: Grid) -> Iterator[Array]:
    """Each slice's voxel centres as float32 (N, 3), so that a large scan never needs them all at once."""
    first = grid.parallel((0, 0, 0), (*grid.size[:2], 1)).voxel_centres_ras().reshape(-1, 3).T.copy()
    return ((first + k * grid.ijk_to_ras[:3, 2:3]).astype(np.float32).T for k in range(grid.shape[0]))


def breast_points(rng: Generator, count: int) -> Array:
    ball = _unit(rng.normal(size=(count, 3))) * rng.random((count, 1)) ** (1 / 3)
    ball[:, 1] = 0.2 + 0.8 * np.abs(ball[:, 1])
    return np.resize(_BREASTS_RAS, (count, 3)) + 0.85 * ball * _BREAST_RADII_MM


def _branches(rng: Generator, start_ras: Array, heading: Array, length_mm: int, forks: int) -> list[Array]:
    """Winding paths with a point every millimetre, each of which forks in two."""
    headings = _unit(heading + np.cumsum(rng.normal(0, 0.07, (length_mm, 3)), 0))
    paths = [start_ras + np.cumsum(headings, 0)]
    for _ in range(2 if forks else 0):
        turned = _unit(headings[-1] + rng.normal(0, 0.4, 3))
        paths += _branches(rng, paths[0][-1], turned, int(0.75 * length_mm), forks - 1)
    return paths


def _tubes(paths: list[Array], sigma_voxels: float) -> Array:
    """The paths drawn on the gland grid, about 1 along their middles."""
    ijk = np.round(_GLAND_GRID.to_ijk(np.concatenate(paths))).astype(int)
    ijk = ijk[((ijk >= 0) & (ijk < _GLAND_GRID.size)).all(1)]
    drawn = np.zeros(_GLAND_GRID.shape, np.float32)
    drawn[tuple(ijk.T[::-1])] = 2 * np.pi * sigma_voxels**2 / 1.2
    return ndimage.gaussian_filter(drawn, sigma_voxels, truncate=3)


def ellipsoid_mm(at: Array, centre_ras: ArrayLike, radii_mm: ArrayLike) -> Array:
    """Roughly the distance inside an ellipsoid's surface."""
    return (1 - np.sqrt(_squared_radius(at, centre_ras, radii_mm))) * float(np.min(np.asarray(radii_mm)))


def _squared_radius(at: Array, centre_ras: ArrayLike, radii_mm: ArrayLike) -> Array:
    centre, radii = (np.asarray(value, at.dtype).reshape(-1, 1) for value in (centre_ras, radii_mm))
    r, a, s = np.square((at - centre) / radii)
    return r + a + s


def _moved(matrix: Array, at: Array) -> Array:
    """Like `apply_matrix`, for (3, N) in its own precision, which is several times quicker."""
    return matrix[:3, :3].astype(at.dtype) @ at + matrix[:3, 3:].astype(at.dtype)


def _unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
