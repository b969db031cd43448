"""Label maps as a DICOM Segmentation, through highdicom."""

import colorsys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.dataset import Dataset
from pydicom.uid import MRImageStorage, SegmentationStorage

from guidedmorph import __version__
from guidedmorph.delivery import encoding, tags
from guidedmorph.delivery.encoding import as_text, decimals
from guidedmorph.delivery.images import Derivation, plane_tags, slice_positions_lps
from guidedmorph.delivery.scans import Instance, Scan, reindexed, series_reference
from guidedmorph.errors import InputError
from guidedmorph.extras import how_to_install
from guidedmorph.geometry.space import Array, swap_ras_lps
from guidedmorph.geometry.volume import Segment, Segmentation

_TISSUE = ["SCT", "85756007", "Tissue"]
_GOLDEN = 0.618  # steps round the hues so that no two neighbours are alike


def why_no_seg() -> str | None:
    """Why no SEG can be written here, with what to do; or None."""
    if int(pydicom.__version__.split(".")[0]) < 3:
        return (
            "DICOM SEG needs pydicom 3, which comes with Slicer 5.12 and later; "
            "use that Slicer or upgrade pydicom, or export without the segmentations."
        )
    if not find_spec("highdicom"):
        return f"DICOM SEG needs highdicom; export without the segmentations or, {how_to_install('dicom')}"
    return None


def write_segments(path: Path, labels: Segmentation, base: Scan, derivation: Derivation) -> bool:
    """Whether there was anything to write."""
    if not all(layer.grid.lies_on(base.grid) for layer in labels.layers):
        raise InputError("A label map of the result is not on the fixed scan's voxels; save it on that scan's grid.")
    layers = [reindexed(layer, base.grid).values for layer in labels.layers]
    slices = np.flatnonzero(np.any([layer.any((1, 2)) for layer in layers], 0)).tolist()
    if not slices or not labels.segments:
        return False
    import highdicom

    ours = tags.new_series(base.tags, SegmentationStorage, "SEG", derivation.series_number, derivation.title)
    dataset = highdicom.seg.Segmentation(
        _stand_ins(base, slices),
        _pixels(labels, layers, slices),
        "BINARY",
        [_described(number, segment) for number, segment in enumerate(labels.segments, 1)],
        series_instance_uid=ours.SeriesInstanceUID,
        series_number=derivation.series_number,
        sop_instance_uid=tags.new_uid(),
        instance_number=1,
        manufacturer=tags.MAKER,
        manufacturer_model_name=tags.MAKER,
        software_versions=__version__,
        device_serial_number="0",
        content_label="ALIGNED",
        content_description=derivation.title,
    )
    dataset.pop("SpecificCharacterSet", None)
    dataset.update(ours)
    dataset["PixelData"].VR = "OB"
    dataset.ImageComments = derivation.description
    derived_from = {k: _derivation(base.instances[k]) for k in slices}
    for frame in dataset.PerFrameFunctionalGroupsSequence:
        k = round(base.grid.to_ijk(swap_ras_lps(frame.PlanePositionSequence[0].ImagePositionPatient))[2])
        frame.add_new("DerivationImageSequence", "SQ", [derived_from[k]])
    dataset.pop("SourceImageSequence", None)
    dataset.ReferencedSeriesSequence = [series_reference(base, [base.instances[k] for k in slices])]
    encoding.choose_character_set(dataset)
    encoding.write_file(path, SegmentationStorage, dataset.SOPInstanceUID, encoding.encoded(dataset))
    return True


def _stand_ins(base: Scan, slices: list[int]) -> list[Dataset]:
    """Bare slices for highdicom, which refuses a source with an odd or absent tag, or of several multi-frame files."""
    shared = tags.copied(Dataset(), tags.PATIENT, tags.STUDY)  # empty, until the patient's own replace them
    shared.update(tags.copied(base.tags, tags.FRAME, "StudyInstanceUID SeriesInstanceUID LossyImageCompression"))
    shared.update(plane_tags(base.grid))
    shared.SOPClassUID, shared.Modality = MRImageStorage, "MR"
    positions_lps, found = slice_positions_lps(base), []
    for k in slices:
        found.append(tags.item(SOPInstanceUID=tags.new_uid(), ImagePositionPatient=decimals(positions_lps[k])))
        found[-1].update(shared)
    return found


def _derivation(instance: Instance) -> Dataset:
    source = instance.reference()
    source.PurposeOfReferenceCodeSequence, source.SpatialLocationsPreserved = [tags.code(*tags.SOURCE)], "YES"
    return tags.item(SourceImageSequence=[source], DerivationCodeSequence=[tags.code("113076", "Segmentation")])


def _pixels(labels: Segmentation, layers: list[Array], slices: list[int]) -> Array:
    """The segments' numbers; or if they overlap, a mask of each along a fourth axis."""
    count = len(labels.segments)
    numbered = np.zeros((len(slices), *layers[0].shape[1:]), np.min_scalar_type(count))
    # Zeros that are never written take no memory.
    stacked = np.zeros((count, *numbered.shape), np.uint8) if len(layers) > 1 else None
    for layer, values in enumerate(layers):
        numbers = {each.value: number for number, each in enumerate(labels.segments, 1) if each.layer == layer}
        for row, k in enumerate(slices):
            j, i = np.nonzero(values[k])
            found, places = np.unique(values[k, j, i], return_inverse=True)
            own = np.array([numbers.get(value, 0) for value in found.tolist()], int)[places]
            if stacked is None:
                numbered[row, j, i] = own
            else:
                stacked[own[own > 0] - 1, row, j[own > 0], i[own > 0]] = 1
    return numbered if stacked is None else np.moveaxis(stacked, 0, -1)


def _described(number: int, segment: Segment) -> Any:
    import highdicom

    # Slicer's entry is context~category~type~..., each code as scheme^value^meaning.
    stated = [part.split("^") for part in (segment.terminology or "").split("~")[1:3]]
    is_stated = len(stated) == 2 and all(len(part) == 3 and all(part) for part in stated)
    category, kind = (
        highdicom.sr.CodedConcept(value, scheme, as_text(meaning))
        for scheme, value, meaning in (stated if is_stated else [_TISSUE] * 2)
    )
    family = highdicom.sr.CodedConcept("123111", "DCM", "Deformable Models")
    name = as_text(segment.name or "", 1024) or f"Label {segment.value}"
    description = highdicom.seg.SegmentDescription(
        number,
        as_text(name),
        category,
        kind,
        "SEMIAUTOMATIC",
        highdicom.AlgorithmIdentificationSequence(tags.MAKER, family, __version__),
    )
    description.SegmentDescription = name
    rgb = segment.colour or colorsys.hsv_to_rgb(number * _GOLDEN % 1, 0.7, 0.95)
    lab = highdicom.color.CIELabColor.from_rgb(*(round(255 * part) for part in rgb))
    description.RecommendedDisplayCIELabValue = list(lab.value)
    return description
