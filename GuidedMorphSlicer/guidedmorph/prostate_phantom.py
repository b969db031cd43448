"""A made-up prostate on T2 and on transrectal ultrasound, whose true alignment is known.

The anatomy is a function of position in the MRI's space, with the gland at its origin. The ultrasound reads that same
function through a closed-form deformation, which keeps volume and has an exact inverse.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.space import Array, apply_matrix, rotation, translation
from guidedmorph.geometry.volume import Volume
from guidedmorph.phantom import ellipsoid_mm, scan_grid

_LESIONS_RAS, _LESION_RADII_MM = ((12.0, -9.0, -3.0), (-7.0, 7.0, 4.0)), (5.0, 4.0)
_PROBE_RADIUS_MM, _FAN_DEPTH_MM, _FAN_HALF_ANGLE = 9.0, 66.0, np.radians(62)
_PROBE_BEHIND_MM = 29.0
_LANDMARKS = 30
# T2 signal and echo strength, from 0 to about 1.
_TISSUES = {
    "fat": (0.75, 0.8),
    "bladder": (1.0, 0.06),
    "capsule": (0.2, 1.0),
    "peripheral": (0.68, 0.5),
    "transition": (0.42, 0.38),
    "urethra": (0.85, 0.18),
    "lesion": (0.2, 0.36),
}


@dataclass(frozen=True, eq=False)
class ProbeDeformation:
    """Ultrasound point -> MRI point: a change of pose, then the probe's flattening and bending are undone."""

    pose_ras: Array
    probe_mm: float

    def __call__(self, points_ras: Array) -> Array:
        """Shape (N, 3)."""
        at = apply_matrix(self.pose_ras, points_ras) * self._stretch
        return at - self._bend_mm(at)

    def inverse(self, points_ras: Array) -> Array:
        return apply_matrix(np.linalg.inv(self.pose_ras), (points_ras + self._bend_mm(points_ras)) / self._stretch)

    @property
    def _stretch(self) -> Array:
        return np.exp(np.array([-1, 1, 0]) * self.probe_mm / 60)

    def _bend_mm(self, at: Array) -> Array:
        """Forwards, and the same all along each line from back to front, so that it is undone exactly."""
        return np.outer(np.exp(-0.5 * ((at[:, 0] / 15) ** 2 + (at[:, 2] / 28) ** 2)) - 0.6, (0, self.probe_mm, 0))


@dataclass(frozen=True, eq=False)
class ProstatePair:
    """Fixed is the ultrasound and moving the T2. The ultrasound's outlines stop at its fan."""

    fixed: Volume
    moving: Volume
    fixed_gland: Volume
    moving_gland: Volume
    fixed_urethra: Volume
    moving_urethra: Volume
    fixed_lesions: Volume  # where `moving_lesions` truly lie
    moving_lesions: Volume  # labels 1 and 2
    fixed_targets: Points  # where `moving_targets` truly lie
    moving_targets: Points  # the lesions' centres
    fixed_points: Points  # landmarks throughout the gland
    moving_points: Points
    view: Volume  # the fan
    fixed_to_moving: ProbeDeformation


def prostate_pair(
    seed: int = 0, *, small: bool = False, probe_mm: float = 5.0, off_centre_mm: float = 0.0
) -> ProstatePair:
    """A T2 in thick oblique slices, and an ultrasound with fan and speckle in unrelated coordinates.

    `small` gives coarser voxels, for tests. `probe_mm` is how far the probe bends the gland. `off_centre_mm` moves the
    ultrasound towards the head: from about 14 mm the apex leaves its view.
    """
    rng = np.random.default_rng(seed)
    radii_mm = np.array([24.0, 17.0, 20.0]) * rng.uniform(0.93, 1.07, 3)
    mri_mm, ultrasound_mm = ((1.25, 1.25, 3.0), (1.2, 1.2, 1.5)) if small else ((0.6, 0.6, 3.0), (0.6, 0.6, 0.8))
    mri_grid = scan_grid(np.round(np.divide((100, 100, 72), mri_mm)), mri_mm, (12, 2, -3))
    probe_ras = rng.normal(size=3) * 60
    grid = scan_grid(np.round(np.divide((96, 66, 66), ultrasound_mm)), ultrasound_mm)
    grid = grid.moved(translation(probe_ras + np.array([0, _PROBE_BEHIND_MM + 6, off_centre_mm])))
    turn = rotation(rng.uniform(-1, 1, 3) * (12, 4, 4))
    truth = ProbeDeformation(turn @ translation(-probe_ras - (0, _PROBE_BEHIND_MM, 0)), probe_mm)

    signal, moving_labels = _anatomy(mri_grid.voxel_centres_ras().reshape(-1, 3), radii_mm, 0)
    signal = signal.reshape(mri_grid.shape) * (1 + 0.1 * _grain(rng, mri_grid, 1.5))
    moving = 600 * np.hypot(signal + rng.normal(0, 0.025, signal.shape), rng.normal(0, 0.025, signal.shape))

    points_ras = grid.voxel_centres_ras().reshape(-1, 3)
    right_mm, front_mm, _ = (points_ras - probe_ras).T
    depth_mm = np.hypot(right_mm, front_mm)
    fan = (depth_mm > _PROBE_RADIUS_MM) & (depth_mm < _FAN_DEPTH_MM)
    fan &= np.abs(np.arctan2(right_mm, front_mm)) < _FAN_HALF_ANGLE
    echo, fixed_labels = np.zeros(len(fan)), np.zeros((3, len(fan)), np.uint8)
    echo[fan], fixed_labels[:, fan] = _anatomy(truth(points_ras[fan]), radii_mm, 1)
    echo = (echo * np.exp(-depth_mm / 120)).reshape(grid.shape) * np.hypot(*(_grain(rng, grid, 0.45) for _ in "xy"))
    fixed = np.where(fan.reshape(grid.shape), np.clip(170 * echo**0.7, 1, 255), 0)

    sites_ras = rng.uniform(-1, 1, (20 * _LANDMARKS, 3)) * radii_mm
    sites_ras = sites_ras[_gland_depth_mm(sites_ras.T, radii_mm) > 2][:_LANDMARKS]
    sites = Points(sites_ras, tuple(f"landmark-{number + 1}" for number in range(len(sites_ras))))
    targets = Points.from_ras(_LESIONS_RAS, ("right-peripheral", "left-anterior"))
    on_ultrasound, on_mri = (
        [Volume(label.reshape(on.shape), on) for label in labels]
        for labels, on in ((fixed_labels, grid), (moving_labels, mri_grid))
    )
    return ProstatePair(
        fixed=Volume(fixed.astype(np.uint8), grid),
        moving=Volume(moving.astype(np.int16), mri_grid),
        fixed_gland=on_ultrasound[0],
        moving_gland=on_mri[0],
        fixed_urethra=on_ultrasound[1],
        moving_urethra=on_mri[1],
        fixed_lesions=on_ultrasound[2],
        moving_lesions=on_mri[2],
        fixed_targets=Points(truth.inverse(targets.ras), targets.names),
        moving_targets=targets,
        fixed_points=Points(truth.inverse(sites.ras), sites.names),
        moving_points=sites,
        view=Volume(fan.reshape(grid.shape), grid),
        fixed_to_moving=truth,
    )


def _gland_depth_mm(at: Array, radii_mm: Array) -> Array:
    """A chestnut: broad at the base and at the back, and narrow at the apex. Positions are (3, N)."""
    right, front, up = at
    taper = 1 + 0.2 * np.tanh(up / radii_mm[2])
    width = taper * (1 - 0.16 * np.tanh(front / radii_mm[1]))
    return ellipsoid_mm(np.stack([right / width, front / taper, up]), (0, 0, 0), radii_mm)


def _anatomy(points_ras: Array, radii_mm: Array, modality: int) -> tuple[Array, Array]:
    """Each point's brightness in a column of `_TISSUES`, and its labels (3, N): gland, urethra and lesion."""
    at = points_ras.T.astype(np.float32, order="C")
    gland_mm = _gland_depth_mm(at, radii_mm)
    urethra_mm = np.minimum(2.5 - np.hypot(at[0], at[1] - at[2] ** 2 / 90 + 1), gland_mm)
    first_mm, second_mm = (ellipsoid_mm(at, *lesion) for lesion in zip(_LESIONS_RAS, _LESION_RADII_MM, strict=True))
    depths_mm = {
        "bladder": ellipsoid_mm(at, (0, 14, radii_mm[2] + 17), (32, 26, 19)),
        "capsule": gland_mm + 1.2,
        "peripheral": gland_mm,
        "transition": np.minimum(ellipsoid_mm(at, (0, 5, 3), 0.72 * radii_mm), gland_mm),
        "urethra": urethra_mm,
        "lesion": np.maximum(first_mm, second_mm),
    }
    brightness = np.full(at.shape[1], _TISSUES["fat"][modality], np.float32)
    for tissue, depth_mm in depths_mm.items():
        brightness += np.clip(0.5 + depth_mm, 0, 1) * (_TISSUES[tissue][modality] - brightness)
    return brightness, np.array([gland_mm > 0, urethra_mm > 0, (first_mm > 0) + 2 * (second_mm > 0)], np.uint8)


def _grain(rng: Generator, grid: Grid, sigma_mm: float) -> Array:
    """Smooth noise of unit variance."""
    noise = ndimage.gaussian_filter(rng.standard_normal(grid.shape, np.float32), sigma_mm / grid.spacing_mm[::-1])
    return noise / noise.std()
