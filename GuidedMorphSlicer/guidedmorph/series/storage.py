"""The folder that holds a series or a study. It is replaced whole, as a result's is. No torch is imported."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from guidedmorph import inputs
from guidedmorph.errors import InputError
from guidedmorph.geometry.volume import Segmentation, Volume
from guidedmorph.io import folder
from guidedmorph.io.files import check_format_version, readable
from guidedmorph.io.images import write_volume
from guidedmorph.io.results import load_registration, save_registration
from guidedmorph.io.segmentations import suffix_for, write_segmentation
from guidedmorph.io.series import read_frames, write_sequence
from guidedmorph.io.transforms import write_transform
from guidedmorph.result import Result
from guidedmorph.series.reading import Scans
from guidedmorph.series.types import Prior, Series, Study

SERIES, STUDY = "series", "study"  # what a report says that it holds, and the command line's subfolders
LAYOUT_VERSION = 1

_PHASES = "{}phases.seq.nrrd"
_MIP = "{}subtraction-mip.nrrd"
_REGISTRATION = "{}result-{}.npz"
_TRANSFORM = "{}transform-{}.h5"
_SUBTRACTION = "{}subtraction-{}.nrrd"
_PHASE_MIP = "{}subtraction-mip-{}.nrrd"
_OTHER = "{}other-{}.nrrd"
_DIFFERENCE = "{}difference-{}.nrrd"
_CURRENT, _PRIOR = "current-", "prior-{}-"


def series_files(scans: Scans, prefix: str = "") -> list[str]:
    """Every file that the series may get."""
    of_each = (_REGISTRATION, _TRANSFORM, _SUBTRACTION, _PHASE_MIP)
    names = [name.format(prefix, phase) for name in of_each for phase in range(len(scans.phases))]
    names += [_OTHER.format(prefix, number + 1) for number in range(len(scans.others))]
    return [folder.REPORT, _PHASES.format(prefix), _MIP.format(prefix), *names]


def study_files(current: Scans, priors: Sequence[Scans]) -> list[str]:
    names = series_files(current, _CURRENT)
    for number, prior in enumerate(priors, 1):
        prefix = _PRIOR.format(number)
        names += [*series_files(prior, prefix), prefix + folder.UNMATCHED, prefix + folder.DOUBT]
        names += [_DIFFERENCE.format(prefix, phase) for phase in range(len(current.phases))]
    return names


def write_series(out: Path, series: Series) -> Series:
    """Returns the series with the report as written."""
    with folder.replacing_result(out) as draft:
        _put_series(draft, "", series)
        return replace(series, report=_put_report(draft, SERIES, series.report))


def write_study(out: Path, study: Study) -> Study:
    with folder.replacing_result(out) as draft:
        _put_series(draft, _CURRENT, study.current)
        for number, prior in enumerate(study.priors, 1):
            _put_prior(draft, _PRIOR.format(number), prior)
        return replace(study, report=_put_report(draft, STUDY, study.report))


def read_series(place: Path) -> Series:
    place, report = _opened(place, SERIES)
    return _get_series(place, "", report, folder.listed_files(report))


def read_study(place: Path) -> Study:
    place, report = _opened(place, STUDY)
    files = folder.listed_files(report)
    priors = (_get_prior(place, _PRIOR.format(n), part, files) for n, part in enumerate(report["priors"], 1))
    return Study(_get_series(place, _CURRENT, report["current"], files), tuple(priors), report)


def _put_report(draft: Path, holds: str, report: dict[str, Any]) -> dict[str, Any]:
    names = sorted(os.listdir(draft))
    editable = [name for name in names if folder.LABELS in name or name.endswith(folder.UNMATCHED)]
    written = {
        "format": folder.REPORT_FORMAT,
        "format_version": folder.REPORT_VERSION,
        "holds": holds,
        "layout_version": LAYOUT_VERSION,
        **report,
        "files": [folder.REPORT, *names],
        "label_checksums": {name: folder.checksum(draft / name) for name in editable},
    }
    folder.write_report(draft, written)
    return written


def _put_series(draft: Path, prefix: str, series: Series) -> None:
    write_sequence(draft / _PHASES.format(prefix), series.phases, series.times_s)
    for phase, registration in enumerate(series.registrations):
        save_registration(draft / _REGISTRATION.format(prefix, phase), registration)
        write_transform(draft / _TRANSFORM.format(prefix, phase), registration.forward)
    others = dict(enumerate(series.others, 1))
    for name, volumes in ((_SUBTRACTION, series.subtractions), (_PHASE_MIP, series.mips), (_OTHER, others)):
        for number, volume in volumes.items():
            write_volume(draft / name.format(prefix, number), volume)
    if mip := series.mip:
        write_volume(draft / _MIP.format(prefix), mip)


def _put_prior(draft: Path, prefix: str, prior: Prior) -> None:
    _put_series(draft, prefix, prior.series)
    for phase, difference in prior.differences.items():
        write_volume(draft / _DIFFERENCE.format(prefix, phase), difference)
    for number, labels in enumerate(prior.result.labels, 1):
        write_segmentation(draft / f"{prefix}{folder.LABELS}{number}{suffix_for(labels)}", labels)
    if prior.result.unmatched:
        write_segmentation(draft / (prefix + folder.UNMATCHED), prior.result.unmatched)
    if prior.result.doubt:
        write_volume(draft / (prefix + folder.DOUBT), prior.result.doubt)


def _opened(place: Path, holds: str) -> tuple[Path, dict[str, Any]]:
    """The folder itself, or the command line's output folder that has it as a subfolder."""
    for candidate in (place, place / holds):
        folder.finish_swap(candidate)
        if (candidate / folder.REPORT).is_file() and (report := folder.read_report(candidate)).get("holds") == holds:
            check_format_version(report.get("layout_version"), LAYOUT_VERSION, f"{holds}'s report")
            return candidate, report
    raise InputError(f"The folder holds no {holds}; give the folder that one was written to.")


def _get_series(place: Path, prefix: str, report: dict[str, Any], files: list[str]) -> Series:
    what = f"stored {_PHASES.format(prefix)}"
    frames, _ = read_frames(readable(place / _PHASES.format(prefix), what), what)
    # The sequence has one value type, wide enough for every phase.
    kinds = zip(frames, report["value_types"], strict=True)
    phases = tuple(Volume(frame.values.astype(kind, copy=False), frame.grid) for frame, kind in kinds)
    numbers = range(len(phases))
    return Series(
        phases,
        report["times_s"] and tuple(report["times_s"]),
        report["reference"],
        report["baseline"],
        tuple(load_registration(place / _REGISTRATION.format(prefix, phase)) for phase in numbers),
        {phase: _volume(place, _SUBTRACTION.format(prefix, phase)) for phase in numbers if phase != report["baseline"]},
        tuple(_volume(place, name) for name in _numbered(files, f"{prefix}other-")),
        report,
    )


def _get_prior(place: Path, prefix: str, report: dict[str, Any], files: list[str]) -> Prior:
    series = _get_series(place, prefix, report["series"], files)
    drive = series.reference

    def labels(name: str) -> Segmentation:
        return inputs.as_labels(place / name, f"stored {name}", series.phases[0].grid, may_look_like_a_scan=True)

    result = Result(
        series.registrations[drive],
        series.phases[drive],
        tuple(labels(name) for name in _numbered(files, prefix + folder.LABELS)),
        report["fit"],
        labels(prefix + folder.UNMATCHED) if prefix + folder.UNMATCHED in files else None,
        _volume(place, prefix + folder.DOUBT) if prefix + folder.DOUBT in files else None,
    )
    partners = {row["current"]: row["prior"] for row in report["partners"]}
    differences = {phase: _volume(place, _DIFFERENCE.format(prefix, phase)) for phase in partners}
    return Prior(series, result, partners, differences, report)


def _numbered(files: list[str], stem: str) -> list[str]:
    names = [name for name in files if name.startswith(stem)]
    return sorted(names, key=lambda name: int(name.removeprefix(stem).split(".")[0]))


def _volume(place: Path, name: str) -> Volume:
    image = inputs.as_image(place / name, f"stored {name}")
    return image if isinstance(image, Volume) else image.layers[0]
