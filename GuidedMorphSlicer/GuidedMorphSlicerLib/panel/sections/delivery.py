"""The result as files for others: the report, and DICOM."""

from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from guidedmorph.errors import InputError
from GuidedMorphSlicerLib.delivery.jobs import FAILED, Exported, PatientUnsure, made_by
from GuidedMorphSlicerLib.delivery.requests import labels_of
from GuidedMorphSlicerLib.delivery.sources import dicom_files
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.install import planning
from GuidedMorphSlicerLib.jobs import Job
from GuidedMorphSlicerLib.naming import reworded
from GuidedMorphSlicerLib.panel import words
from GuidedMorphSlicerLib.panel.sections.engine import Engine
from GuidedMorphSlicerLib.panel.session import Section, Task
from GuidedMorphSlicerLib.prostate.fusion import GlandResult
from GuidedMorphSlicerLib.vtk_bridge import Node

_FOLDER = "GuidedMorph-DICOM-{}"


class Delivery(Section):
    message_label = "deliveryMessage"
    box = "deliveryBox"

    def connect(self) -> None:
        self.on("saveReportButton", lambda: self.session.section(Engine).when_installed(self, self._save, "report"))
        self.on("exportDicomButton", self._prepare_export)

    def refresh(self) -> None:
        self.view.set_visible("deliveryBox", self._node is not None)
        why_not = self.session.why_busy or self.state.why_outdated
        why_not, result = why_not or ("" if self._node else self.session.why_no_result), self.state.result
        self.view.disable("saveReportButton", why_not or ("" if result else _("A report is about a pair of scans.")))
        if (made := result or self.state.series) and made.verdict == "failed":
            why_not = why_not or FAILED
        if (glands := GlandResult.of(result)) and glands.decision != "accepted":
            why_not = why_not or _("Accept the result first.")
        self.view.disable("exportDicomButton", why_not)

    @property
    def _node(self) -> Node | None:
        """What is exported. Of a study that failed somewhere, the chosen prior's fit may still be sound."""
        series, pair = self.state.series, self.state.node("result")
        return series.node if series and not (pair and series.verdict == "failed") else pair

    def _save(self) -> None:
        if path := self.view.ask_file_to_save(_("Save report"), "report.html", _("Web page (*.html)")):
            if not Path(path).suffix and not Path(f"{path}.html").exists():  # some systems' dialogs add no suffix
                path += ".html"
            saved = _("The report has been saved. Open it in a web browser.")
            self._run(self.logic.start_report(self.state.node("result"), path), lambda _path: self.say(saved))

    def _prepare_export(self) -> None:
        fits = [prior.fit for prior in series.priors] if (series := self.state.series) else [self.state.result]
        has_seg = any(map(labels_of, filter(None, fits))) and planning.suits_highdicom()
        self.session.section(Engine).when_installed(self, self._ask_for_folders, "dicom" if has_seg else None)

    def _ask_for_folders(self) -> None:
        known, given = dicom_files(made_by(self._node)), {}
        title = _("The folder with the DICOM files of the {scan}, or Cancel if it has none")
        for side in (side for side in self.state.purpose.scan_order if known.get(side) == []):
            scan = words.SCANS[side] if len(known) > 1 else _("series")
            given[side] = self.view.ask_folder(reworded(title.format(scan=scan), self.state.purpose_name)) or None
        if not any((*known.values(), *given.values())):
            self.say(_("Nothing was exported. It takes the DICOM of at least one scan, to name the patient."))
        elif parent := self.view.ask_folder(_("Export DICOM into a new folder within")):
            places = (Path(parent, _FOLDER.format(number)) for number in count(1))
            self._export(self._node, next(place for place in places if not place.exists()), given)

    def _export(self, node: Node, folder: Path, options: dict[str, Any]) -> None:
        def refused(error: InputError) -> None:
            if not isinstance(error, PatientUnsure):
                raise error
            question = _("{cause}. Are you sure that both scans are of one patient? All is filed under that one.")
            if self.view.confirm(question.format(cause=error.cause)):
                self._export(node, folder, options | {"same_patient": True})
            else:
                self.say(_("Nothing was exported."))

        self._run(self.logic.start_export(node, folder, **options), partial(self._exported, folder), refused)

    def _exported(self, folder: Path, exported: Exported) -> None:
        text = _("{count} files have been written to {name}.").format(count=len(exported.files), name=folder.name)
        self.say("\n".join([text, *exported.notes]), "review" if planning.OLD_PYDICOM in exported.notes else "info")

    def _run(self, job: Job, then: Callable[[Any], None], refused: Callable[[InputError], None] | None = None) -> None:
        self.session.run(Task(self, job, lambda: (words.STEPS[job.step], None), then, refused=refused))
