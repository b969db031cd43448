"""A prostate result's glands, targets and margins as an RT Structure Set."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset
from pydicom.uid import RTStructureSetStorage

from guidedmorph.delivery import encoding, tags
from guidedmorph.delivery.contours import contours_ras
from guidedmorph.delivery.encoding import as_text
from guidedmorph.delivery.images import Derivation, slice_positions_lps
from guidedmorph.delivery.scans import Scan
from guidedmorph.delivery.tags import item
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array, swap_ras_lps
from guidedmorph.geometry.volume import Volume
from guidedmorph.quality.figures import Figures
from guidedmorph.targets.regions import gland_regions, target_regions
from guidedmorph.targets.types import Fusion

_POINT_COLOUR = (1.0, 0.2, 0.2)
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # retired, but what planning systems expect of this reference
_CONTOUR_DATA = 0x30060050


@dataclass(frozen=True, eq=False)
class Structure:
    name: str
    description: str
    colour: tuple[float, ...]
    kind: str  # a suspicious lesion is no planning volume, so only glands and points have one
    mask: Volume | None
    centre_ras: Array | None = None  # stands in for a mask that no slice cuts


def structures_of(scan: Grid, fusion: Fusion, report: Figures) -> tuple[list[Structure], list[str]]:
    """Also a sentence for each target that is left out. `scan` is the ultrasound's grid in the result."""
    found = [Structure(each.name, "", each.colour, "ORGAN", each.mask) for each in gland_regions(scan, fusion)]
    regions = {region.key: region for region in target_regions(scan, fusion, report["targets"])}
    names = [target.name or f"Target {number}" for number, target in enumerate(fusion.targets, 1)]
    uses = Counter(as_text(name, 48).casefold() for name in [*names, *(each.name for each in found)])
    notes = []
    for name, row in zip(names, report["targets"], strict=True):
        number = row["number"]
        if not row["fixed_ras"]:
            notes.append(f"Target {number} has no place on the ultrasound, and is left out.")
            continue
        # Planning systems refuse two structures of one name.
        ending = f" #{number}" if uses[as_text(name, 48).casefold()] > 1 else ""
        about = ". ".join([f"Target {number}: {as_text(name, 512)}", *row["flags"]])
        lesion, centre_ras = regions.get(f"target-{number}"), np.array(row["fixed_ras"])
        colour, kind, mask = (lesion.colour, "", lesion.mask) if lesion else (_POINT_COLOUR, "MARKER", None)
        found.append(Structure(as_text(name, 64, ending), about, colour, kind, mask, centre_ras))
        if margin := regions.get(f"target-{number}-margin"):
            grown = as_text(name, 64, f"{ending} + {row['margin_mm']:.1f} mm")
            found.append(Structure(grown, f"Error margin. {about}", margin.colour, "", margin.mask))
    return found, notes


def write_structures(path: Path, structures: list[Structure], base: Scan, derivation: Derivation) -> list[str]:
    """Returns sentences on what was written, and on what could not be drawn as it is."""
    dataset = tags.new_series(base.tags, RTStructureSetStorage, "RTSTRUCT", derivation.series_number, derivation.title)
    series = item(
        SeriesInstanceUID=base.tags.SeriesInstanceUID,
        ContourImageSequence=[instance.reference() for instance in base.instances],
    )
    study = item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=dataset.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    frame = dataset.FrameOfReferenceUID
    dataset.update(
        item(
            SOPInstanceUID=tags.new_uid(),
            InstanceNumber=1,
            OperatorsName=None,
            StructureSetLabel=tags.MAKER,
            StructureSetName=derivation.title,
            StructureSetDescription=derivation.description,
            StructureSetDate=dataset.SeriesDate,
            StructureSetTime=dataset.SeriesTime,
            ReferencedFrameOfReferenceSequence=[item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])],
            StructureSetROISequence=[],
            ROIContourSequence=[],
            RTROIObservationsSequence=[],
            ApprovalStatus="UNAPPROVED",  # an approval needs a named reviewer
        )
    )
    notes = []
    for structure in structures:
        contours = list(_contours(structure, base))
        if not contours:
            notes.append("A margin or gland that no slice cuts is left out.")
            continue
        number = len(dataset.ROIContourSequence) + 1
        if structure.mask and contours[0].ContourGeometricType == "POINT":
            notes.append(f"Structure {number} is a lesion that no slice cuts, so it is given as a point.")
        dataset.StructureSetROISequence.append(
            item(
                ROINumber=number,
                ReferencedFrameOfReferenceUID=frame,
                ROIName=structure.name,
                ROIDescription=structure.description,
                ROIGenerationAlgorithm="SEMIAUTOMATIC",
            )
        )
        colour = [round(255 * part) for part in structure.colour]
        dataset.ROIContourSequence.append(
            item(ReferencedROINumber=number, ROIDisplayColor=colour, ContourSequence=contours)
        )
        dataset.RTROIObservationsSequence.append(
            item(
                ObservationNumber=number,
                ReferencedROINumber=number,
                RTROIInterpretedType=structure.kind,
                ROIInterpreter=None,
            )
        )
    if not dataset.ROIContourSequence:
        return ["No outline meets a slice, so there is no structure set."]
    encoding.choose_character_set(dataset)
    # With explicit value representations, a contour's text could not pass 64 kB.
    elements = encoding.encoded(dataset, implicit=True)
    encoding.write_file(path, RTStructureSetStorage, dataset.SOPInstanceUID, elements, implicit=True)
    return [f"{path.name} is an RTSTRUCT of {len(dataset.ROIContourSequence)} structures.", *notes]


def _contours(structure: Structure, base: Scan) -> Iterator[Dataset]:
    # A file may round its slice's position, and planning systems drop a contour that is off its slice.
    rounding_mm = swap_ras_lps(slice_positions_lps(base) - slice_positions_lps(replace(base, positions_lps=None)))
    found = contours_ras(structure.mask, base.grid) if structure.mask else ()
    loops = [(k, points_ras + rounding_mm[k]) for k, points_ras in found]
    if not loops and structure.centre_ras is not None:
        loops = [(round(base.grid.to_ijk(structure.centre_ras)[2]), structure.centre_ras[None])]
    for k, points_ras in loops:
        contour = item(
            ContourGeometricType="CLOSED_PLANAR" if len(points_ras) > 1 else "POINT",
            NumberOfContourPoints=len(points_ras),
        )
        if 0 <= k < len(base.instances):
            contour.ContourImageSequence = [base.instances[k].reference()]
        # As one string: pydicom would make an object of each number, which takes ten times as long.
        text = "\\".join(["%.4f"] * points_ras.size) % tuple(swap_ras_lps(points_ras).ravel().tolist())
        contour.add(DataElement(_CONTOUR_DATA, "DS", text, already_converted=True))
        yield contour
