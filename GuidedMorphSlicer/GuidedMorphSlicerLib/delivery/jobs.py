"""Having the worker write a page or DICOM, while Slicer's interface stays alive."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from guidedmorph.errors import InputError
from guidedmorph.io.files import FilePath, writing
from GuidedMorphSlicerLib import reading, visits
from GuidedMorphSlicerLib.delivery import requests
from GuidedMorphSlicerLib.delivery.sources import dicom_files
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.install import planning
from GuidedMorphSlicerLib.jobs import Job
from GuidedMorphSlicerLib.pair_request import absolute
from GuidedMorphSlicerLib.prostate.fusion import GlandResult
from GuidedMorphSlicerLib.resampling import Resampling
from GuidedMorphSlicerLib.results import Result
from GuidedMorphSlicerLib.series.results import Series
from GuidedMorphSlicerLib.vtk_bridge import Node
from GuidedMorphSlicerLib.worker import Worker

type Paths = FilePath | Sequence[FilePath] | None

FAILED = _("The registration failed, so it is not exported.")
_IN_USE = _("The export folder is in use; give a new one, so that no two exports are sent as one.")


class PatientUnsure(InputError):
    """The tags do not show that both scans are of one patient."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}; if you are sure that it is one patient, give same_patient=True.")
        self.cause = cause


@dataclass(frozen=True)
class Exported:
    files: tuple[Path, ...]
    notes: tuple[str, ...]  # sentences on what was written and what was left out


def start_page(worker: Worker, node: Node, path: FilePath, names: bool) -> Job:
    later = Resampling()
    request = requests.for_page(Result(node), later) | {"out": absolute(path), "names": names}
    call = worker.submit("page", request, later.advance)
    return Job(worker, call, [node], lambda _answer: Path(path), None)


class ExportJob(Job):
    """The worker writes into a hidden folder of ours, since a cancel kills it and would leave a patient's files."""

    def __init__(self, worker: Worker, node: Node, folder: FilePath, given: dict[str, Paths], **options: Any) -> None:
        made, later = made_by(node), Resampling()
        self._place, self._notes = Path(os.path.realpath(folder)), []
        if made.verdict == "failed":
            raise InputError(FAILED)
        if isinstance(made, Result) and (glands := GlandResult.of(made)):
            glands.require_usable()
        sources = {
            side: list(map(absolute, reading.listed(given[side]))) or files for side, files in dicom_files(made).items()
        }
        if not any(sources.values()):
            raise InputError(_("No scan is in Slicer's DICOM database; give the folder that holds their DICOM files."))
        if isinstance(made, Series):
            request = requests.for_series_dicom(made, sources, later)
        else:
            request = requests.for_pair_dicom(made, sources, later)
        labelled = [each for each in (request, *request.get("priors", ())) if each.get("labels")]
        if labelled and not planning.suits_highdicom():
            if "seg" in reading.listed(options["only"]):
                raise InputError(planning.OLD_PYDICOM)
            self._notes = [planning.OLD_PYDICOM]
            for each in labelled:
                each["labels"] = []
        with writing("export folder"):
            if self._place.exists() and (not self._place.is_dir() or os.listdir(self._place)):
                raise InputError(_IN_USE)
            self._place.parent.mkdir(parents=True, exist_ok=True)
            self._hidden = Path(tempfile.mkdtemp(prefix=".guidedmorph-", dir=self._place.parent))
        try:
            call = worker.submit("dicom", request | options | {"out": str(self._hidden / "export")}, later.advance)
        except BaseException:
            self._hidden.rmdir()
            raise
        super().__init__(worker, call, [node], self._publish, None)

    def cancel(self) -> None:
        super().cancel()
        shutil.rmtree(self._hidden, ignore_errors=True)

    def result(self) -> Any:
        try:
            return super().result()
        finally:
            shutil.rmtree(self._hidden, ignore_errors=True)

    def _publish(self, answer: dict[str, Any]) -> Exported:
        if "unsure" in answer:
            raise PatientUnsure(answer["unsure"])
        with writing("export folder"):
            if self._place.exists():
                self._place.rmdir()
            (self._hidden / "export").rename(self._place)
        return Exported(tuple(self._place / name for name in answer["files"]), (*answer["written"], *self._notes))


def made_by(node: Node) -> Result | Series:
    """What a registration, the correction of a series or a study returned."""
    if not reading.is_a(node, visits.SEQUENCE):
        return Result(node)
    if (series := Series(node)).current:
        raise InputError(_("That is one prior of a study; give the study's sequence, or this prior's transform node."))
    return series
