"""What a deformation costs: bending, and local change of volume. Both weights vary from place to place."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry.blur import Blur
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.separable import along, along_axis, slopes, tensor, transposed
from guidedmorph.registration.field import cofactors, derivatives, with_identity

_TENSION_PER_MM2 = 1e-4  # so that a straight continuation into empty space costs a little
_YIELD_CURVATURE_PER_MM = 0.03  # past this, bending costs linearly, which lets organs slide
_YIELD_LOG_VOLUME = 0.15  # but not where volume changes locally by this much: that is how a tumour gets squashed
_SPRING_PER_MM2, _SLACK_MM = 0.002, 1.5
_HELD_VOLUME = 2.0
_NEAR_MM, _BROAD_MM = 10.0, 20.0
_USUAL_LOG_VOLUME, _LEAST_LOG_VOLUME = 0.1, 0.03  # spreads of local volume change
_MISMATCH = 0.14  # the mean squared residual at which volume stiffness doubles
_FREE_LOG_VOLUME = 0.9  # past this a barrier resists, well before anything folds
_LEAST_DETERMINANT = 0.2  # below this the logarithm is continued as a line


@dataclass(frozen=True)
class Stiffness:
    """The penalties' weights at one level. `scale` multiplies this module's lengths."""

    bending_mm2: float
    volume: float
    barrier: float
    scale: float
    may_swell: bool = True  # whether a broad change of volume is free


class Lattice:
    """The operators of one level's knots."""

    def __init__(self, knots: Grid, stiffness: Stiffness, device: torch.device) -> None:
        knot_mm, scale = float(knots.spacing_mm[0]), stiffness.scale
        self.stiffness = stiffness
        self.slopes = slopes(knots, device)
        self.next_door, self.near, self.broad = (
            Blur(knots, knots, mm, device) for mm in (0.7 * knot_mm, _NEAR_MM * scale, _BROAD_MM * scale)
        )
        # The square root of each axis's bending energy acts as a Laplacian whose ends are free.
        self._modes, self._roots, sizes = [], [], []
        for count in knots.shape:
            first, second = (np.diff(np.eye(count), order, axis=0) / knot_mm**order for order in (1, 2))
            bending = torch.from_numpy(second.T @ second + _TENSION_PER_MM2 / scale**2 * first.T @ first)
            # NumPy's own eigh would wake its threads, which then spin on the cores that torch needs.
            energy, modes = (part.numpy() for part in torch.linalg.eigh(bending))
            root = np.sqrt(np.maximum(energy, 0))
            self._modes.append(tensor(modes, device))
            self._roots.append(tensor((modes * root) @ modes.T, device))
            sizes.append(tensor(root, device))
        self.curvature_of_modes = sizes[0][:, None, None] + sizes[1][:, None] + sizes[2]

    def curvature(self, shift: Tensor) -> Tensor:
        k, j, i = (along_axis(shift, root, axis) for axis, root in enumerate(self._roots))
        return k.add_(j).add_(i)

    def filtered(self, shift: Tensor, gain_of_modes: Tensor) -> Tensor:
        return along(along(shift, transposed(self._modes)).mul_(gain_of_modes), self._modes)


class Penalties:
    """The penalties, linearised about one field."""

    def __init__(self, lattice: Lattice, shift_mm: Tensor, evidence: Tensor, misfit: Tensor, held: Tensor) -> None:
        """At each knot: how firmly the images hold it, their mean squared residual, and whether it is protected."""
        self._lattice = lattice
        stiffness = lattice.stiffness
        cofactor, determinant = cofactors(with_identity(derivatives(shift_mm, lattice.slopes)))
        bounded = determinant.clamp(min=_LEAST_DETERMINANT)
        self.inverse_jacobian = cofactor / bounded  # (axis, component, ...): also the slope of the log determinant
        log_volume = bounded.log() + (determinant - bounded) / _LEAST_DETERMINANT

        # A whole organ may swell for free. The pair decides how stiff the rest is, by how much of it there has been,
        # and tissue that does not match is stiffer: it is carried with its surroundings, not squeezed into agreement.
        local = log_volume
        if stiffness.may_swell:
            local = log_volume - lattice.broad(log_volume * evidence) / (lattice.broad(evidence) + 1e-9)
        spread = (evidence * local**2).sum() / (evidence.sum() + 1e-9)
        self._usual_volume_weight = stiffness.volume * _USUAL_LOG_VOLUME**2 / (spread + _LEAST_LOG_VOLUME**2)
        volume_weight = self._usual_volume_weight * (1 + (misfit / _MISMATCH) ** 2)
        volume_weight += _HELD_VOLUME * stiffness.barrier**0.5 * held
        extreme = log_volume - log_volume.clamp(-_FREE_LOG_VOLUME, _FREE_LOG_VOLUME)
        self._volume_weight = volume_weight + stiffness.barrier * (extreme != 0)

        curvature = lattice.curvature(shift_mm)
        bent = lattice.next_door(curvature.square().sum(0)) * (stiffness.scale / _YIELD_CURVATURE_PER_MM) ** 2
        bent /= (1 + lattice.near(local**2) / _YIELD_LOG_VOLUME**2) ** 2
        self._bending_weight = stiffness.bending_mm2 * (1 + bent).rsqrt()
        # Turning a round body costs no bending, so a field that is small everywhere is also held to the affine.
        moved = (evidence * shift_mm.square().sum(0)).sum() / (evidence.sum() + 1e-9) / stiffness.scale**2
        self._spring = _SPRING_PER_MM2 / stiffness.scale**2 / (1 + moved / _SLACK_MM**2) ** 2
        self.gradient = self._force(curvature, volume_weight * local + stiffness.barrier * extreme)
        self.gradient.addcmul_(shift_mm, self._spring)

    def resisting(self, step_mm: Tensor) -> Tensor:
        """The Gauss-Newton Hessian times a step."""
        swelling = derivatives(step_mm, self._lattice.slopes).mul_(self.inverse_jacobian).sum((0, 1))
        return self._force(self._lattice.curvature(step_mm), swelling.mul_(self._volume_weight)).addcmul_(
            step_mm, self._spring
        )

    def of_modes(self) -> Tensor:
        """About what each of the lattice's modes costs."""
        curvature = self._lattice.curvature_of_modes
        return (
            curvature * (self._lattice.stiffness.bending_mm2 * curvature + self._usual_volume_weight / 2) + self._spring
        )

    def _force(self, curvature: Tensor, pressure: Tensor) -> Tensor:
        force = self._lattice.curvature(curvature.mul_(self._bending_weight))
        for axis, slope in enumerate(self._lattice.slopes):
            force += along_axis(self.inverse_jacobian[axis] * pressure, slope.T, axis)
        return force
