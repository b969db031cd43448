"""The dry run: all that can be known of a row without reading a voxel."""

import math
from functools import lru_cache
from typing import Any

from guidedmorph import inputs
from guidedmorph.choosing_models import as_models
from guidedmorph.cohort import records
from guidedmorph.cohort.types import Answer, Order
from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.points import Points
from guidedmorph.io import folder, points, surfaces
from guidedmorph.io.files import suffix_among
from guidedmorph.io.headers import Layout, missing_geometry, read_layout
from guidedmorph.job import IMAGES, SIDES, check_combination, chosen_settings, files_of, voxel_bytes
from guidedmorph.presets import PRESETS
from guidedmorph.settings import Settings

type Options = dict[str, Any]

# What the files that hold a spline take for each litre of the two scans together, and what the small files take.
_SPLINE_BYTES_PER_LITRE = {"result": 80_000, "transforms": 160_000}
_SMALL_BYTES = {"result": 30_000, "maps": 50_000, "html": 700_000, "prostate": 3_000_000}


class Checker:
    """Remembers the files that rows share."""

    def __init__(self) -> None:
        self._layout = lru_cache(64)(read_layout)
        self._models = lru_cache(4)(as_models)

    def __call__(self, order: Order) -> Answer:
        """With the bytes that the row's result will take. Raises InputError as `register` would."""
        options = order.options
        settings, _ = chosen_settings(options)
        given = options | {"model": None} | self._models(tuple(inputs.listed(options.get("model"))), settings.preset)
        check_combination(given, settings.preset)
        is_prostate = PRESETS[settings.preset].fits_outlines
        fixed = self._layout(options["fixed"], "fixed image", holds="scan", as_ultrasound=is_prostate)
        moving = self._layout(options["moving"], "moving image", holds="scan")
        grids = {"fixed": fixed.grid, "moving": moving.grid}
        # What is drawn on an ultrasound whose geometry is corrected may lie in either place.
        is_corrected = is_prostate and _check_prostate(given, settings, fixed.grid)
        label_bytes = 0  # for each voxel
        for name, (side, what) in IMAGES.items():
            for source in inputs.listed(options.get(name)):
                if is_prostate and suffix_among(source, surfaces.SUFFIXES):
                    surfaces.read_surface(source, what)
                elif name == "targets" and suffix_among(source, points.SUFFIXES):
                    inputs.as_points(source, "target list", moving.grid, options.get("point_space"))
                else:
                    holds = "scan" if name.endswith("baseline") else "labels"
                    layout = self._layout(source, what, holds=holds, as_ultrasound=is_prostate)
                    grid = layout.grid
                    label_bytes += (name == "labels") * layout.dtype.itemsize * layout.layers
                    is_unplaced = is_prostate and (
                        (is_corrected and side == "fixed") or missing_geometry(source, holds)
                    )
                    if not is_unplaced and math.prod(grid.shape) > 1:  # Slicer stores empty segments as one voxel
                        inputs.check_overlap(grid, grids[side], what)
        _check_points(options, fixed.grid, moving.grid)
        inputs.as_matrix_ras(options.get("initial"), "initial transform")
        if order.out.exists() and not records.has_remains(order):
            folder.check_output_folder(order.out, files_of(options["outputs"]), inputs=(), needed_bytes=0)
        return Answer(needed_bytes=_needed_bytes(options["outputs"], fixed, moving, label_bytes, is_prostate))


def scan_voxels(order: Order) -> int:
    """Of both scans together."""
    layouts = (read_layout(order.options[side], "scan", holds="scan", as_ultrasound=True) for side in SIDES)
    return sum(math.prod(layout.grid.shape) for layout in layouts)


def _check_prostate(options: Options, settings: Settings, ultrasound: Grid) -> bool:
    """Returns whether the ultrasound's geometry is corrected."""
    from guidedmorph.prostate.reading import check_options  # SciPy takes a quarter of a second to load
    from guidedmorph.prostate.ultrasound import corrected_grid

    check_options(options, settings, options["model"] is not None)
    for name in missing_geometry(options["fixed"]):
        if f"fixed_{name}" not in options:
            raise InputError(f"The ultrasound's file does not state its {name}; give it in a column fixed_{name}.")
    if missing := missing_geometry(options["moving"]):
        raise InputError(f"The MRI's file does not state its {' or '.join(missing)}; convert it from DICOM again.")
    return corrected_grid(ultrasound, options.get("fixed_spacing"), options.get("fixed_orientation")) is not ultrasound


def _check_points(options: Options, fixed: Grid, moving: Grid) -> None:
    space = options.get("point_space")

    def read(name: str, what: str, scan: Grid) -> Points:
        return inputs.as_points(options[name], what, scan, space)

    if "fixed_points" in options:
        inputs.paired(
            read("fixed_points", "fixed point list", fixed), read("moving_points", "moving point list", moving)
        )
    if "drive_points" in options:
        inputs.as_point_pairs(options["drive_points"], "driving", fixed, moving, space)
    if "cores" in options:
        read("cores", "list of cores", fixed)


def _needed_bytes(outputs: list[str], fixed: Layout, moving: Layout, label_bytes: int, is_prostate: bool) -> int:
    parts = {"result", *outputs, *["prostate"] * is_prostate}
    litres = 0 if is_prostate else sum(float(layout.grid.extent_mm.prod()) for layout in (fixed, moving)) / 1e6
    each_voxel = voxel_bytes(outputs, moving.dtype.itemsize) + label_bytes * ("labels" in outputs)
    others = sum(_SPLINE_BYTES_PER_LITRE.get(part, 0) * litres + _SMALL_BYTES.get(part, 0) for part in parts)
    return round(each_voxel * math.prod(fixed.grid.shape) + others)
