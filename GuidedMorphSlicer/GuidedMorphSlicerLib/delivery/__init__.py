"""A result of the scene as files for others: the HTML page, and DICOM."""
