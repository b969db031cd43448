"""What a pair, a series or a study has to export, with the scan that each warped volume came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from guidedmorph.delivery.images import Phase
from guidedmorph.delivery.originals import Originals
from guidedmorph.delivery.scans import Scan, reindexed
from guidedmorph.errors import InputError
from guidedmorph.geometry.resampling import warp_volume
from guidedmorph.geometry.transform import Registration
from guidedmorph.geometry.volume import Segmentation, Volume
from guidedmorph.inputs import ImageSource
from guidedmorph.io.previous import scan_checksum
from guidedmorph.result import Result
from guidedmorph.series.types import Series, Study

Exportable = Result | Series | Study  # isinstance cannot take a `type` alias


@dataclass(frozen=True, eq=False)
class Visit:
    """One examination on the fixed scan's grid."""

    prefix: str  # of its files' names
    title: str
    scans: Sequence[Scan]
    registrations: Sequence[Registration]
    volumes: Sequence[Volume | None]  # None where the result kept no warped scan
    times_s: Sequence[float] | None = None
    labels: Sequence[Segmentation] = ()

    def phases(self) -> list[Phase]:
        """From first to last."""
        volumes = map(_warped, self.volumes, self.scans, self.registrations)
        forwards = (registration.forward for registration in self.registrations)
        phases = map(Phase, volumes, self.scans, forwards, self.times_s or repeat(None))
        return sorted(phases, key=lambda phase: phase.time_s or 0)


def has_labels(result: Exportable) -> bool:
    if isinstance(result, Study):
        return any(prior.result.labels for prior in result.priors)
    return isinstance(result, Result) and bool(result.labels)


def contents(
    result: Exportable, fixed: Sequence[ImageSource], moving: Sequence[ImageSource]
) -> tuple[Scan, list[Visit]]:
    """The fixed scan, and what lies on it."""
    if isinstance(result, Result):
        return _of_pair(result, fixed, moving)
    originals = Originals([*fixed, *moving], "DICOM")
    series, priors = (result, ()) if isinstance(result, Series) else (result.current, result.priors)
    scans = _sources(series, scan_checksum(series.phases[series.reference]), originals, "")
    prefix = "current-" * bool(priors)
    visits = [Visit(prefix, "Motion corrected", scans, series.registrations, series.phases, series.times_s)]
    visits *= len(scans) > 1  # a lone scan has not changed
    for number, prior in enumerate(priors, 1):
        own = prior.series
        before = _sources(own, _checksum(prior.result.report, "moving"), originals, f" of prior {number}")
        labels = prior.result.labels
        visits.append(Visit(f"prior-{number}-", "Warped", before, own.registrations, own.phases, own.times_s, labels))
    return scans[series.reference], visits


def _of_pair(result: Result, fixed: Sequence[ImageSource], moving: Sequence[ImageSource]) -> tuple[Scan, list[Visit]]:
    registration, report = result.registration, result.report
    originals = Originals(fixed, "fixed scan", is_ultrasound=bool(result.fusion))
    fixed_scan = originals.find(registration.forward.grid, _checksum(report, "fixed"), "fixed scan")
    if moving:
        originals = Originals(moving, "moving scan")
    moving_scan = originals.find(registration.inverse.grid, _checksum(report, "moving"), "moving scan")
    return fixed_scan, [Visit("", "Warped", [moving_scan], [registration], [result.warped], None, result.labels)]


def _sources(series: Series, reference_checksum: int, originals: Originals, whose: str) -> list[Scan]:
    """The reference phase has no report of its own."""
    checksums = [_checksum(report, "moving") if report else reference_checksum for report in series.report["phases"]]
    return [
        originals.find(registration.inverse.grid, checksum, f"phase {phase}{whose}")
        for phase, (registration, checksum) in enumerate(zip(series.registrations, checksums, strict=True))
    ]


def _checksum(report: dict[str, Any], side: str) -> int:
    if side not in report.get("scan_checksums", {}):
        raise InputError("The result does not record which scans it was made from; register them again, then export.")
    return int(report["scan_checksums"][side])


def _warped(kept: Volume | None, scan: Scan, registration: Registration) -> Volume:
    if kept and kept.grid.matches(registration.forward.grid):
        return kept
    return warp_volume(reindexed(scan.volume, registration.inverse.grid), registration.forward)
