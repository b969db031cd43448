"""An earlier result that a rerun corrects, and whether it belongs to the scans at hand."""

import os
import zlib
from collections.abc import Collection
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.transform import Registration
from guidedmorph.geometry.volume import Volume
from guidedmorph.io import folder
from guidedmorph.io.files import FilePath
from guidedmorph.io.fusions import load_fusion
from guidedmorph.io.results import load_registration
from guidedmorph.settings import Settings
from guidedmorph.targets.types import Fusion


@runtime_checkable
class Reported(Protocol):
    """A Result, as far as a rerun needs it."""

    @property
    def registration(self) -> Registration: ...

    @property
    def report(self) -> dict[str, Any]: ...


type PreviousSource = Reported | Registration | FilePath


@dataclass(frozen=True, eq=False)
class Previous:
    registration: Registration
    settings: Settings | None
    pairs_ras: Array  # its driving points, (N, 2, 3)
    driven_by: tuple[str, ...]
    scan_checksums: dict[str, int]
    fusion: Fusion | None
    is_unrefined: bool

    def is_of(self, side: str, scan: Volume) -> bool:
        """Phases of one series share a grid, so the values are compared too where the result recorded them."""
        transform = self.registration.forward if side == "fixed" else self.registration.inverse
        return scan.grid.matches(transform.grid) and self.scan_checksums.get(side) in (None, scan_checksum(scan))

    def check_scans(self, fixed: Volume, moving: Volume) -> None:
        for side, scan in (("fixed", fixed), ("moving", moving)):
            if not self.is_of(side, scan):
                raise InputError(
                    f"The previous result belongs to another {side} scan; "
                    "give the two scans that it was made from, in the same order."
                )

    def check_masks(self, missing: Collection[str]) -> None:
        """A result does not store its masks, and a rerun without one would undo what it protected."""
        if lacking := [name.replace("_", " ") for name in self.driven_by if name in missing]:
            raise InputError(
                f"The previous result was made with the {' and the '.join(lacking)}; "
                "give the same again, or register anew without the previous result."
            )


def read_previous(source: PreviousSource) -> Previous:
    report: dict[str, Any]
    fusion = getattr(source, "fusion", None)
    if isinstance(source, Registration):
        registration, report = source, {}
    elif isinstance(source, str | os.PathLike):
        report = folder.read_pair_report(Path(source))
        registration = load_registration(Path(source, folder.REGISTRATION))
        fusion = load_fusion(Path(source, folder.FUSION)) if folder.FUSION in report["files"] else None
    elif isinstance(source, Reported):
        registration, report = source.registration, source.report
    else:
        raise InputError(f"The previous result cannot be a {type(source).__name__}; give a Result or its folder.")
    try:
        stored, known = report.get("settings", {}), {field.name for field in fields(Settings)}
        rows = report.get("drive_points_mm", {}).get("points", [])
        return Previous(
            registration,
            Settings(**{name: stored[name] for name in stored.keys() & known}) if stored else None,
            np.array([(row["fixed_ras"], row["moving_ras"]) for row in rows], float).reshape(len(rows), 2, 3),
            tuple(map(str, report.get("driven_by", ()))),
            dict(report.get("scan_checksums", {})),
            fusion,
            bool(report.get("unrefined")),
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError("The previous result's report is damaged; copy it again, or register anew.") from None


def scan_checksum(scan: Volume) -> int:
    """Of every third voxel on each axis, whatever type a file format gave them. Stored results depend on this rule."""
    sample = np.nan_to_num(scan.values[::3, ::3, ::3].astype("<f4", order="C"), posinf=0, neginf=0)
    return zlib.crc32((sample + 0).data)  # adding zero makes -0.0 into 0.0
