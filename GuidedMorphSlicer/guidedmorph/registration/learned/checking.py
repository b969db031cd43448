"""What preprocessing a model may ask for, and what it may answer. Training and inference refuse the same."""

from math import prod
from typing import Any

from torch import Tensor

from guidedmorph.errors import InputError
from guidedmorph.registration.learned.views import GUIDANCES

_MOST_VOXELS = 2**25  # four times the paper's grid


def check_views(preprocessing: dict[str, Any], side_multiple: int) -> None:
    _check_shape(preprocessing, "shape", side_multiple)
    _check_range(preprocessing, "octaves", 1, 5, int)
    _check_range(preprocessing, "frangi_percentile", 0, 99.9, int | float)
    if preprocessing.get("guidance") not in GUIDANCES:
        raise InputError(f"The model's preprocessing.guidance is unknown; train it with one of {', '.join(GUIDANCES)}.")


def check_patches(preprocessing: dict[str, Any], side_multiple: int) -> None:
    _check_shape(preprocessing, "patch", side_multiple)
    _check_range(preprocessing, "voxel_mm", 0.5, 20, int | float)


def check_cubes(preprocessing: dict[str, Any], side_multiple: int) -> None:
    _check_range(preprocessing, "voxels", 2 * side_multiple, 256, int)
    _check_range(preprocessing, "voxel_mm", 0.2, 10, int | float)
    if preprocessing["voxels"] % side_multiple:
        raise InputError(
            "The model's preprocessing.voxels does not suit its architecture; "
            f"train it with a multiple of {side_multiple}."
        )


def check_answer(shifts: Tensor, grid_width: float) -> None:
    """No tissue leaves the network's grid, and no later step could make sense of an answer in which it did."""
    if not shifts.abs().max() < grid_width:
        raise InputError("The model's answer for these scans is no deformation; train it again, or leave it out.")


def _check_shape(preprocessing: dict[str, Any], name: str, multiple: int) -> None:
    shape = preprocessing.get(name)
    is_shape = isinstance(shape, list) and len(shape) == 3 and all(type(side) is int for side in shape)
    if not (shape and is_shape) or any(side < 2 * multiple or side % multiple for side in shape):
        raise InputError(
            f"The model's preprocessing.{name} does not suit its architecture; "
            f"train it with three multiples of {multiple}, from {2 * multiple} up."
        )
    if prod(shape) > _MOST_VOXELS:
        raise InputError(f"The model's preprocessing.{name} is over {_MOST_VOXELS:,} voxels; train it with fewer.")


def _check_range(preprocessing: dict[str, Any], name: str, low: float, high: float, kind: Any) -> None:
    value: Any = preprocessing.get(name)
    if not (isinstance(value, kind) and low <= value <= high):
        raise InputError(f"The model's preprocessing.{name} is out of range; train it with {low} to {high}.")
