"""An ultrasound as scanners export it: often in colour channels, and often without its spacing or orientation."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from guidedmorph import inputs
from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.space import Array, apply_matrix
from guidedmorph.geometry.volume import Segmentation, Volume
from guidedmorph.io.dicom import is_dicom
from guidedmorph.io.dicom.pixels import LUMA
from guidedmorph.io.files import split_choice
from guidedmorph.io.headers import missing_geometry
from guidedmorph.io.images import is_colour, read_image
from guidedmorph.io.itk import layers_of
from guidedmorph.targets.regions import block_around

SPACING_MM = (0.01, 10.0)

_LETTERS = {"R": (1, 0, 0), "L": (-1, 0, 0), "A": (0, 1, 0), "P": (0, -1, 0), "S": (0, 0, 1), "I": (0, 0, -1)}
_EXAMPLES = {"spacing": "--fixed-spacing I J K in mm", "orientation": "--fixed-orientation, such as LPS"}


@dataclass(frozen=True, eq=False)
class Frame:
    """Where a scan's file put it, and where it truly lies. What was drawn on the file follows it there."""

    stored: Grid
    true: Grid
    was_stated: bool = True

    @property
    def correction_ras(self) -> Array | None:
        return None if self.true.matches(self.stored) else self.true.ijk_to_ras @ self.stored.ras_to_ijk

    def points(self, points: Points) -> Points:
        matrix = self.correction_ras
        return points if matrix is None else replace(points, ras=apply_matrix(matrix, points.ras))

    def labels(self, source: inputs.LabelSource, what: str) -> Volume | Segmentation:
        image = inputs.as_image(source, what, holds="labels", scan=self.stored, as_ultrasound=True)
        grid = (image.layers[0] if isinstance(image, Segmentation) else image).grid
        is_placed = not (isinstance(source, str | os.PathLike) and missing_geometry(source, "labels"))
        if grid.matches(self.true) or (grid.shape == self.true.shape and not (is_placed and self.was_stated)):
            grid = self.true
        elif not is_placed:
            raise InputError(
                f"The {what} has no spacing or orientation, and another size than its scan; "
                "save it with both, or on its scan's grid."
            )
        elif (matrix := self.correction_ras) is not None and not self._is_corrected(grid):
            grid = grid.moved(matrix)
        if isinstance(image, Volume):
            return Volume(image.values, grid)
        return replace(image, layers=tuple(Volume(layer.values, grid) for layer in image.layers))

    def _is_corrected(self, grid: Grid) -> bool:
        """An outline that was exported from a result, or drawn on its corrected scan, must not be corrected twice."""
        if grid.lies_on(self.stored) and self.stored.contains(grid.centre_ras):
            return False
        return grid.lies_on(self.true) or grid.lies_on(block_around(self.true, grid.centre_ras))


def read_ultrasound(
    source: inputs.ImageSource, spacing_mm: Sequence[float] | float | None = None, orientation: str | None = None
) -> tuple[Volume, Frame]:
    """The grey scan on its true grid. `orientation` names the way in which each of the axes i, j and k runs."""
    what, missing = "ultrasound", []
    if isinstance(source, str | os.PathLike):
        if is_dicom(source) or split_choice(source)[1]:
            image = inputs.as_image(source, what, holds="scan", as_ultrasound=True)
        else:
            image = read_image(source, what, may_be_tiff=True, may_be_colour=True)
        missing, source = missing_geometry(source), image
    given = {"spacing": spacing_mm, "orientation": orientation}
    if needed := [name for name in missing if given[name] is None]:
        raise InputError(
            f"The ultrasound's file does not state its {' or '.join(needed)}; "
            f"give {' and '.join(_EXAMPLES[name] for name in needed)}."
        )
    scan = inputs.as_scan(_grey(source), what)
    frame = Frame(scan.grid, corrected_grid(scan.grid, spacing_mm, orientation), not missing)
    return Volume(scan.values, frame.true), frame


def corrected_grid(grid: Grid, spacing_mm: Sequence[float] | float | None, orientation: str | None) -> Grid:
    """The first voxel stays where it is."""
    if spacing_mm is None and orientation is None:
        return grid
    axes = grid.axes_ras[:, ::-1] if orientation is None else _axes_ras(orientation)
    ijk_to_ras = grid.ijk_to_ras.copy()
    ijk_to_ras[:3, :3] = axes * (grid.spacing_mm if spacing_mm is None else _spacing_mm(spacing_mm))
    return Grid(grid.shape, ijk_to_ras)


def _axes_ras(orientation: str) -> Array:
    letters = str(orientation).strip().upper()
    if len(letters) == 3 and set(letters) <= set(_LETTERS):
        axes = np.transpose([_LETTERS[letter] for letter in letters])
        if np.abs(axes).any(1).all():
            return axes
    raise InputError(
        f"The ultrasound's orientation cannot be {orientation!r}; "
        "give one letter each of L or R, A or P, and S or I, in the order of its axes, such as LPS."
    )


def _spacing_mm(given: Sequence[float] | float) -> Array:
    spacing_mm, (low, high) = np.ravel(given), SPACING_MM
    is_numbers = spacing_mm.dtype.kind in "iuf" and len(spacing_mm) in (1, 3)
    if not (is_numbers and ((spacing_mm >= low) & (spacing_mm <= high)).all()):
        raise InputError(
            f"The ultrasound's spacing cannot be {given!r}; give one or three numbers from {low} to {high:.0f} mm."
        )
    return spacing_mm


def _grey(source: inputs.ImageSource) -> inputs.ImageSource:
    """Colour, such as Doppler's, becomes its brightness. That does no harm, since only the outlines drive the fit."""
    if not (hasattr(source, "GetNumberOfComponentsPerPixel") and is_colour(source)):
        return source
    red, green, blue, *_ = layers_of(source)
    if np.array_equal(red.values, green.values) and np.array_equal(red.values, blue.values):
        return red
    grey = LUMA[0] * red.values + LUMA[1] * green.values + LUMA[2] * blue.values
    return Volume(np.round(grey).astype(red.values.dtype) if red.values.dtype.kind != "f" else grey, red.grid)
