"""Which of a scan's tags a derived object may carry. Only what is listed here is ever copied."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydicom import config
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset
from pydicom.uid import generate_uid
from pydicom.valuerep import DSfloat, validate_value

from guidedmorph import __version__
from guidedmorph.delivery.encoding import TEXT_KINDS, decimals

MAKER = "GuidedMorph"
SOURCE = ("121322", "Source image for image processing operation")

# A name that ends in "!" must be present even if it is empty.
PATIENT = """SpecificCharacterSet PatientName! PatientID! IssuerOfPatientID IssuerOfPatientIDQualifiersSequence
    PatientBirthDate! PatientSex! OtherPatientIDsSequence PatientIdentityRemoved DeidentificationMethod
    DeidentificationMethodCodeSequence LongitudinalTemporalInformationModified"""
STUDY = """StudyInstanceUID StudyDate! StudyTime! StudyID! AccessionNumber! IssuerOfAccessionNumberSequence
    ReferringPhysicianName! StudyDescription PatientAge PatientSize PatientWeight"""
FRAME = "FrameOfReferenceUID PositionReferenceIndicator!"
# What says how tissue looks stays true after a warp. The matrix, the encoding direction and b-vectors do not.
CONTRAST = """BodyPartExamined Laterality ImageLaterality ContrastBolusAgent AcquisitionDate AcquisitionTime
    LossyImageCompression LossyImageCompressionRatio LossyImageCompressionMethod BurnedInAnnotation"""
CONTRAST_BY_MODALITY = {
    "MR": """ScanningSequence SequenceVariant ScanOptions! MRAcquisitionType! SequenceName RepetitionTime! EchoTime!
        EchoTrainLength! InversionTime FlipAngle MagneticFieldStrength ImagedNucleus""",
    "CT": "KVP! ConvolutionKernel",
}


def item(**values: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in values.items():
        setattr(dataset, keyword, value)
    return dataset


def code(value: str, meaning: str, scheme: str = "DCM") -> Dataset:
    return item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)


def new_uid() -> str:
    return generate_uid(None)  # from a UUID, so that no registered root is needed


def copied(source: Dataset, *lists: str) -> Dataset:
    """The listed tags, as text that is free of the source's character set."""
    names = " ".join(lists).split()
    dataset = item(**{name[:-1]: None for name in names if name.endswith("!")})
    dataset.update(_decoded(source, (name.rstrip("!") for name in names)))
    return dataset


def new_series(filed_under: Dataset, sop_class: str, modality: str, number: int, description: str) -> Dataset:
    """The patient, study and frame of reference, and a series that we made just now."""
    date, time = datetime.now().strftime("%Y%m%d %H%M%S").split()
    dataset = item(
        SOPClassUID=sop_class,
        Modality=modality,
        SeriesInstanceUID=new_uid(),
        SeriesNumber=number,
        SeriesDescription=description,
        SeriesDate=date,
        SeriesTime=time,
        InstanceCreationDate=date,
        InstanceCreationTime=time,
        Manufacturer=MAKER,
        ManufacturerModelName=MAKER,
        SoftwareVersions=__version__,
    )
    dataset.update(copied(filed_under, PATIENT, STUDY, FRAME))
    if dataset.get("PatientIdentityRemoved") == "YES" and "DeidentificationMethodCodeSequence" not in dataset:
        dataset.setdefault("DeidentificationMethod", "As the source images")
    return dataset


def _decoded(source: Dataset, keys: Iterable[str | int]) -> Dataset:
    dataset = Dataset()
    for key in (key for key in keys if key in source):
        with suppress(ValueError, OverflowError):  # a malformed number or date, for which an archive may refuse a file
            if not (element := source[key]).is_empty and not element.is_private:
                dataset.add_new(element.tag, element.VR, _value(element))
    return dataset


def _value(element: DataElement) -> Any:
    if element.VR == "SQ":
        return [_decoded(part, list(part.keys())) for part in element.value]
    values = element.value if element.VM > 1 else [element.value]
    if element.VR == "DS":  # some are longer than the standard allows
        values = [str(value) if len(str(value)) <= 16 else decimals([value])[0] for value in map(DSfloat, values)]
    elif element.VR in ("DA", "TM"):
        values = [re.sub("[-.]" if element.VR == "DA" else ":", "", str(value)) for value in values]  # the old forms
    elif element.VR in TEXT_KINDS:
        values = list(map(str, values))
    if element.VR in ("AS", "IS", "DA", "TM"):
        validate_value(element.VR, str(values[0]), config.RAISE)
    return list(values) if element.VM > 1 else values[0]
