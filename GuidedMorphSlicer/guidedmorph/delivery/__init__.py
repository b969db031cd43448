"""A result as DICOM objects that a hospital can store."""
