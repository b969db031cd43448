"""The DICOM files that a result's scans were loaded from."""

import os
from collections.abc import Sequence

import slicer

from GuidedMorphSlicerLib import visits
from GuidedMorphSlicerLib.results import Result
from GuidedMorphSlicerLib.series.results import Series
from GuidedMorphSlicerLib.vtk_bridge import Node

_INSTANCES = "DICOM.instanceUIDs"
_FRAME_FILES = "MultiVolume.FrameFileList"  # an imported sequence has this, and no UIDs


def dicom_files(made: Result | Series) -> dict[str, list[str]]:
    """By "fixed" and "moving"; a series without priors has only one. Empty unless every file is still there."""
    if isinstance(made, Series):
        priors = [node for prior in made.priors for node in prior.parts("sources")]
        return {"fixed": _files(made.parts("sources"))} | ({"moving": _files(priors)} if made.priors else {})
    if (prior := Series.of_fit(made)) and prior.current:
        return {"fixed": _files(prior.current.parts("sources")), "moving": _files(prior.parts("sources"))}
    return {"fixed": _files([made.fixed]), "moving": _files([made.moving])}


def _files(nodes: Sequence[Node | None]) -> list[str]:
    listed = [_files_of(node) or _files_of(visits.sequence_of(node)) for node in nodes]
    files = list(dict.fromkeys(file for each in listed for file in each))
    return files if all(listed) and all(map(os.path.isfile, files)) else []


def _files_of(node: Node | None) -> list[str]:
    if node is None:
        return []
    database = getattr(slicer, "dicomDatabase", None)  # only the application has one
    if (uids := node.GetAttribute(_INSTANCES)) and database is not None and database.isOpen:
        return [str(database.fileForInstance(uid)) for uid in uids.split()]
    return list(filter(None, (node.GetAttribute(_FRAME_FILES) or "").split(",")))
