"""What a file leaves unsaid about its geometry. ITK silently fills in millimetre voxels and LPS axes."""

import re

from guidedmorph.io.files import FilePath, suffix_among
from guidedmorph.io.images import READERS, TIFF_READERS, read_header

_HEADER_BYTES = 2**16


def missing_geometry(path: FilePath) -> list[str]:
    """Which of "spacing" and "orientation" a readable image file does not state."""
    suffix = suffix_among(path, READERS | TIFF_READERS) or ""
    if suffix in TIFF_READERS:
        stated = False, False
    elif suffix.startswith(".nii"):
        header = read_header(path, suffix)
        is_placed = any(int(header.GetMetaData(code)) > 0 for code in ("qform_code", "sform_code"))
        stated = is_placed or set(header.GetSpacing()) != {1}, is_placed
    else:
        with open(path, "rb") as file:
            text = re.split(rb"\r?\n\r?\n|\nElementDataFile", file.read(_HEADER_BYTES), maxsplit=1)[0].lower()
        keys = set(re.findall(r"^([a-z ]+?) *(?::(?!=)|=)", text.decode("latin-1"), re.MULTILINE))
        stated = (
            bool(keys & {"space directions", "spacings", "elementspacing", "elementsize"}),
            {"space", "space directions"} <= keys or bool(keys & {"transformmatrix", "orientation", "rotation"}),
        )
    return [name for name, is_stated in zip(("spacing", "orientation"), stated, strict=True) if not is_stated]
