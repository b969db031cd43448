"""One level of a deformable stage: Gauss-Newton on the knots, each step solved by conjugate gradients."""

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry.separable import along, along_axis, cubic, slopes, tensor, transposed, gaussian
from guidedmorph.geometry.space import Array
from guidedmorph.registration.field import Field, cofactors, derivatives, with_identity
from guidedmorph.registration.tune import T


def refine(field, affine_ras, terms, level, scale, smoothness, number):
    knots, device = field.knots, field.shift_mm.device
    grid = terms[0].grid
    gap = float(knots.spacing_mm[0]); mm = level.voxel_mm
    bases = cubic(knots, grid, device)
    gather = [b.T * float(s / gap) for b, s in zip(bases, grid.spacing_mm[::-1])]
    diffs = slopes(knots, device)
    vectors, values = [], []
    for n in knots.shape:
        if T.get("free", 1):
            d = np.diff(np.eye(n), 2, axis=0) / gap**2
            d1 = np.diff(np.eye(n), axis=0) / gap
            w, v = np.linalg.eigh(d.T @ d + T.get("tension", 1e-4) * d1.T @ d1)
            w = np.sqrt(np.maximum(w, 0))
        else:
            d = np.diff(np.eye(n), axis=0) / gap
            w, v = np.linalg.eigh(d.T @ d)
        vectors.append(tensor(v, device)); values.append(tensor(w, device))
    lap = values[0][:, None, None] + values[1][:, None] + values[2]
    pick = lambda name, default: (lambda x: x[min(number, len(x) - 1)] if isinstance(x, (list, tuple)) else x)(T.get(name, default))
    bending = smoothness * pick("bend", 30) * scale**2 * (lap**2 + pick("third", 0) * lap**3 + pick("first", 0) * lap)

    def spectral(v, factor):
        return along(along(v, transposed(vectors)) * factor, vectors)

    shift = field.shift_mm
    for it in range(level.iterations):
        cof, det = cofactors(with_identity(derivatives(shift, diffs)))
        inv = cof / det.clamp(min=0.2)   # d log det / dJ[axis, comp]
        pull = 0; stiff = 0
        for term in terms:
            s = term.linearised(Field(shift, knots).places(affine_ras, term.moving_grid), bases, gather, pick("outlier", 1.0))
            var = s.misfit / s.weight.clamp(min=1e-4)
            trust = (pick("v0", 0.2) / (var + pick("eps", 0.03))) ** pick("pw", 1.0)
            pull = pull + s.pull * trust; stiff = stiff + s.stiffness * trust
        info = stiff.diagonal().sum(-1)
        stiff = stiff * pick("relax", 1.0)
        pull = (inv * pull[:, None]).sum(0)
        half = (stiff[:, :, None] * inv[None]).sum(1)
        stiff = (inv[:, :, None] * half[:, None]).sum(0)
        logdet = torch.where(det > 0.2, det.clamp(min=0.2).log(), np.log(0.2) + (det - 0.2) / 0.2)
        excess = logdet
        if pick("broad", 0):
            excess = logdet - along(logdet * info, g := gaussian(knots, knots, pick("broad", 0) * scale, device)) / (along(info, g) + 1e-9)
        spread = (info * excess**2).sum() / info.sum()
        local = along(excess**2, gaussian(knots, knots, pick("locmm", 10) * scale, device))
        mix = pick("mix", 0.0)
        lam = pick("vol", 0.3) * (scale / mm) ** pick("volp", 2) * (0.01 / ((1 - mix) * spread + mix * local + pick("s0", 0.05) ** 2)) ** pick("adapt", 0)
        T.setdefault("log", {})[number] = float(spread.sqrt())
        over = logdet - logdet.clamp(-0.9, 0.9)
        barrier = (over != 0) * pick("barrier", 1.0) * (scale / mm) ** 2
        vol_w = lam + barrier

        def spread_out(sc):
            return sum(along_axis(inv[a] * sc, diffs[a].T, a) for a in range(3))

        level_ = info.mean() / 3 * pick("pre", 1.0) + 1e-9
        damp = pick("damp", 0.003) * info.mean() / 3
        stiff.diagonal().add_(damp - level_)
        rest = -pull - spectral(shift, bending) - spread_out(lam * excess + barrier * over)
        factor = 1 / (level_ + bending + pick("prev", 0.5) * (lam.mean() if torch.is_tensor(lam) else lam) * lap)
        # CG
        step = torch.zeros_like(shift)
        direction = spectral(rest, factor)
        size = (rest * direction).sum()
        for _ in range(pick("cg", 12)):
            image = (stiff * direction).sum(1) + spectral(direction, level_ + bending) + spread_out(vol_w * (inv * derivatives(direction, diffs)).sum((0, 1)))
            length = size / (direction * image).sum().clamp(min=1e-30)
            step += length * direction; rest = rest - length * image
            fresh = spectral(rest, factor)
            size, before = (rest * fresh).sum(), size
            direction = fresh + size / before.clamp(min=1e-30) * direction
        norm = step.square().sum(0).sqrt()
        shift = shift + step / (norm / (pick("cap", 1.5) * mm)).clamp(min=1)
    return Field(shift, knots)
