"""Reading DICOM: pydicom parses the tags, and SimpleITK decodes what is compressed."""

from guidedmorph.io.dicom.reading import (
    check_outside,
    files_of,
    frame_numbers,
    is_dicom,
    read_dicom,
    read_with_datasets,
)

__all__ = ["check_outside", "files_of", "frame_numbers", "is_dicom", "read_dicom", "read_with_datasets"]
