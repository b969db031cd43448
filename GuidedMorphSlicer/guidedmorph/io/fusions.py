"""A prostate fusion as an .npz file: plain arrays, never a pickle. It holds the names that the report leaves out."""

from collections.abc import Mapping

import numpy as np

from guidedmorph.geometry.points import Points
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Volume
from guidedmorph.io.files import FilePath
from guidedmorph.io.results import stored_arrays, stored_grid, stored_matrix
from guidedmorph.targets.types import Fusion, Target

FORMAT_VERSION = 1

_MASKS = ("view", "fixed_gland", "moving_gland", "carried_gland")
_LESIONS = ("moving_lesion", "fixed_lesion")


def save_fusion(path: FilePath, fusion: Fusion) -> None:
    arrays = {
        "rigid_ras": fusion.rigid_ras,
        "target_names": np.array([target.name for target in fusion.targets], str),
        "targets_ras": np.reshape([target.moving_ras for target in fusion.targets], (-1, 3)),
    }
    if fusion.margin_mm:
        arrays |= {"margin_mm": fusion.margin_mm.values, "margin_ijk_to_ras": fusion.margin_mm.grid.ijk_to_ras}
    if fusion.cores:
        arrays |= {"cores_ras": fusion.cores.ras, "core_names": np.array(fusion.cores.names, str)}
    masks = {name: getattr(fusion, name) for name in _MASKS}
    masks |= {f"{name}_{n}": getattr(target, name) for n, target in enumerate(fusion.targets) for name in _LESIONS}
    for name, mask in masks.items():
        if mask:
            arrays[f"{name}_bits"], arrays[f"{name}_shape"] = np.packbits(mask.values != 0), np.array(mask.grid.shape)
            arrays[f"{name}_ijk_to_ras"] = mask.grid.ijk_to_ras
    with open(path, "wb") as file:
        np.savez_compressed(file, format_version=FORMAT_VERSION, **arrays)  # type: ignore[arg-type]


def load_fusion(path: FilePath) -> Fusion:
    with stored_arrays(path, FORMAT_VERSION, "result's file of targets") as arrays:

        def optional(name: str) -> Volume | None:
            return _mask(arrays, name) if f"{name}_bits" in arrays else None

        margin_mm = cores = None
        if "margin_mm" in arrays:
            values = arrays["margin_mm"]
            margin_mm = Volume(values, stored_grid(values.shape, arrays["margin_ijk_to_ras"]))
        if "cores_ras" in arrays:
            cores = Points(arrays["cores_ras"], tuple(arrays["core_names"].tolist()))
        targets = tuple(
            Target(name, ras, *(optional(f"{lesion}_{n}") for lesion in _LESIONS))
            for n, (name, ras) in enumerate(zip(arrays["target_names"].tolist(), arrays["targets_ras"], strict=True))
        )
        fixed, moving, carried = map(optional, _MASKS[1:])
        rigid_ras = stored_matrix(arrays["rigid_ras"])
        return Fusion(rigid_ras, _mask(arrays, "view"), margin_mm, fixed, moving, carried, targets, cores)


def _mask(arrays: Mapping[str, Array], name: str) -> Volume:
    grid = stored_grid(arrays[f"{name}_shape"], arrays[f"{name}_ijk_to_ras"])
    return Volume(np.unpackbits(arrays[f"{name}_bits"])[: np.prod(grid.shape)].reshape(grid.shape).view(bool), grid)
