"""A visit with every input read and checked. Nothing here imports torch."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from guidedmorph import inputs
from guidedmorph.errors import InputError
from guidedmorph.geometry.volume import Segmentation, Volume
from guidedmorph.io.dicom.reading import start_times_s
from guidedmorph.io.files import FilePath
from guidedmorph.io.limits import check_series_size
from guidedmorph.io.series import is_series, read_frames
from guidedmorph.series.types import PhaseSource, Visit


@dataclass(frozen=True, eq=False)
class Scans:
    phases: list[Volume]  # a list, so that a corrected phase can take the place of its original
    times_s: tuple[float, ...] | None
    others: tuple[Volume, ...]
    lesions: Segmentation | None
    mask: Volume | None
    exclusion: Volume | None

    @property
    def order(self) -> list[int]:
        """The phases from first to last."""
        return np.argsort(self.times_s or range(len(self.phases))).tolist()

    @property
    def baseline(self) -> int:
        return self.order[0]


def read_visit(source: Visit | PhaseSource, what: str) -> Scans:
    """`what` is "series", "current visit" or the like."""
    visit = source if isinstance(source, Visit) else Visit(source)
    phases, times_s = _read_phases(visit.phases, what)
    if visit.times_s is not None:
        times_s = _checked_times(visit.times_s, len(phases), what)
    grid = phases[0].grid
    others = tuple(
        inputs.as_scan(other, f"other series {number} of the {what}")
        for number, other in enumerate(inputs.listed(visit.others), 1)
    )
    named = [(f"phase {n}", scan) for n, scan in enumerate(phases)]
    for name, scan in named + [(f"other series {n}", scan) for n, scan in enumerate(others, 1)]:
        try:
            inputs.check_overlap(scan.grid, grid, name)
        except InputError:
            raise InputError(
                f"In the {what}, {name} lies outside phase 0; check that both come from one examination."
            ) from None
    return Scans(
        phases,
        times_s,
        others,
        None if visit.lesions is None else inputs.as_labels(visit.lesions, f"{what}'s lesion map", grid),
        inputs.as_mask(visit.mask, f"{what}'s mask", grid),
        inputs.as_mask(visit.exclusion, f"{what}'s exclusion mask", grid),
    )


def phase_number(value: object, scans: Scans, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 0 <= int(value) < len(scans.phases):
        raise InputError(f"The {what} cannot be {value!r}; give a whole number from 0 to {len(scans.phases) - 1}.")
    return int(value)


def paths_in(given: object) -> Iterator[FilePath]:
    """Every path among the arguments, so that no output takes the place of one."""
    if isinstance(given, str | os.PathLike):
        yield given
    elif isinstance(given, Visit):
        yield from paths_in(vars(given))
    elif isinstance(given, list | tuple | dict):
        for item in given.values() if isinstance(given, dict) else given:
            yield from paths_in(item)


def _read_phases(source: PhaseSource, what: str) -> tuple[list[Volume], tuple[float, ...] | None]:
    sources, times_s = inputs.listed(source), None
    if not sources:
        raise InputError(f"The {what} is an empty list; give a scan, a 4D file or a list of phases.")
    if len(sources) == 1 and is_series(sources[0], by_default=True):
        sources, times_s = read_frames(sources[0], what)
    phases: list[Volume] = []
    for number, phase in enumerate(sources):
        phases.append(inputs.as_scan(phase, f"{what}'s phase {number}" if len(sources) > 1 else what))
        check_series_size(len(sources), sum(scan.values.size for scan in phases), what)
    return phases, times_s or start_times_s(sources, what)


def _checked_times(given: Sequence[float], count: int, what: str) -> tuple[float, ...]:
    try:
        times_s = tuple(float(time) for time in given)
    except (TypeError, ValueError):
        times_s = ()
    if not len(times_s) == len(set(times_s)) == count or not np.isfinite(times_s).all():
        raise InputError(f"The {what}'s times do not fit it; give {count} different numbers of seconds, one a phase.")
    return times_s
