"""Reading DICOM: pydicom parses the tags, and SimpleITK decodes what is compressed."""

from guidedmorph.io.dicom.reading import check_outside, is_dicom, read_dicom

__all__ = ["check_outside", "is_dicom", "read_dicom"]
