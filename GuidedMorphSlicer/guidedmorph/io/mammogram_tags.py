"""What a DICOM mammogram's tags say of its view, its scale and its grey levels."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.space import Array

if TYPE_CHECKING:
    from pydicom import Dataset

_TOMOSYNTHESIS = "1.2.840.10008.5.1.4.1.1.13.1.3"
_VIEW_CODES = {"R-10242": "cc", "399162004": "cc", "R-10226": "mlo", "399368009": "mlo"}
_VIEW_NAMES = ("cc", "mlo", "ml", "lm", "lmo", "fb", "sio", "iso", "xcc", "xccl", "xccm")


def stack_error(what: str) -> InputError:
    return InputError(
        f"The {what} is a stack of images, as tomosynthesis gives, which cannot be matched; "
        "give the 2D mammogram, or the synthetic 2D view."
    )


def check_mammogram(tags: Dataset, what: str) -> None:
    is_synthetic = "GENERATED_2D" in (tags.get("ImageType") or ())
    if int(tags.get("NumberOfFrames") or 1) > 1 or (tags.get("SOPClassUID") == _TOMOSYNTHESIS and not is_synthetic):
        raise stack_error(what)
    if tags.get("Modality") in ("CT", "MR", "US", "PT", "NM"):
        raise InputError(f"The {what} is not a mammogram (its modality is {tags.Modality}); give the 2D X-ray view.")
    if tags.get("PresentationIntentType") == "FOR PROCESSING":
        raise InputError(f"The {what} holds raw detector values; give its 'for presentation' image.")
    aspect = _numbers(tags, "PixelAspectRatio")
    if aspect and min(aspect) > 0 and max(aspect) > 1.02 * min(aspect) and not _spacing(tags):
        raise InputError(f"The {what} has oblong pixels of unknown size; export it with a spacing, or square pixels.")


def described(tags: Dataset) -> dict[str, Any]:
    """The fields of a `View`, but for its pixels."""
    side = {"L": "left", "R": "right"}.get(_text(tags, "ImageLaterality") or _text(tags, "Laterality"))
    kind = _kind(tags)
    angle = abs(float(tags.get("PositionerPrimaryAngle") or 0))
    return {
        **_spacing(tags),
        "kind": kind,
        "side": side,
        "top": _top(tags, side),
        "angle_deg": angle if 20 <= angle <= 80 else None,
        # Public collections append the view to the patient's ID.
        "patient": re.sub(r"_(CC|MLO)(_\d+)?$", "", _text(tags, "PatientID")) or None,
    }


def _text(tags: Dataset, name: str) -> str:
    return str(tags.get(name) or "").strip().upper()


def _kind(tags: Dataset) -> str | None:
    codes = [_VIEW_CODES.get(_text(item, "CodeValue")) for item in tags.get("ViewCodeSequence") or ()]
    # Digitised collections keep the view's name in PatientOrientation, and some machines put the side before it.
    names = [_text(tags, name).lower() for name in ("ViewPosition", "PatientOrientation")]
    names += [name[1:].strip(" -_") for name in names if name[:1] in ("l", "r")]
    return next((name for name in (*codes, *names) if name in _VIEW_NAMES), None)


def _top(tags: Dataset, side: str | None) -> str | None:
    """PatientOrientation's second value is the way from the first row to the last."""
    orientation = tags.get("PatientOrientation") or ""
    down = "" if isinstance(orientation, str) else str(orientation[1]).upper()
    if "F" in down or "H" in down:
        return "superior" if "F" in down else "inferior"
    if side and down in ("L", "R"):
        return "medial" if down == side[0].upper() else "lateral"
    return None


def _spacing(tags: Dataset) -> dict[str, Any]:
    stated = _pair(tags, "PixelSpacing")
    detector = _pair(tags, "ImagerPixelSpacing") or _pair(tags, "NominalScannedPixelSpacing")
    if stated and (tags.get("PixelSpacingCalibrationType") or (detector and not np.allclose(stated, detector, 1e-3))):
        return {"spacing_mm": stated, "spacing_plane": "calibrated"}
    if detector:
        return {"spacing_mm": detector, "spacing_plane": "detector"}
    return {"spacing_mm": stated, "spacing_plane": "unstated"} if stated else {}


def _pair(tags: Dataset, name: str) -> tuple[float, float] | None:
    """DICOM gives the distance between rows first; this gives the distance between columns first."""
    values = _numbers(tags, name)
    if values == [1, 1]:  # what converters write when they know nothing; no mammogram is that coarse
        return None
    return (values[1], values[0]) if len(values) == 2 and all(0 < value < math.inf for value in values) else None


def _numbers(tags: Dataset, name: str) -> list[float]:
    value = tags.get(name)
    return [] if value is None or value == "" else np.atleast_1d(np.array(value, float)).tolist()


def displayed(values: Array, tags: Dataset) -> Array:
    """Apply the VOI table or window, and blacken the padding.

    Our reader, like ITK, has inverted MONOCHROME1 and then rescaled, but the tags speak of the values before that.
    """
    slope, intercept = float(tags.get("RescaleSlope") or 1), float(tags.get("RescaleIntercept") or 0)
    codes = values if (slope, intercept) == (1, 0) else np.rint((values - intercept) / slope).astype(np.int32)
    lowest, highest = int(codes.min()), int(codes.max())
    if codes.dtype.kind == "f" or highest - lowest >= 2**16:
        return values
    stored = np.arange(lowest, highest + 1)
    is_inverted = _text(tags, "PhotometricInterpretation") == "MONOCHROME1"
    if is_inverted:
        bits = 8 if tags.BitsAllocated == 8 else tags.BitsStored
        stored = (-1 if tags.get("PixelRepresentation") else 2**bits - 1) - stored
    modality = tags.get("ModalityLUTSequence")
    table = _voi(_looked_up(stored, modality[0]) if modality else stored * slope + intercept, tags)
    table = (table.max() - table if is_inverted else table).astype(np.float32)

    index = codes if lowest >= 0 else codes.astype(np.int32) - lowest
    offset = max(lowest, 0)
    if padding := _numbers(tags, "PixelPaddingValue"):
        padding += _numbers(tags, "PixelPaddingRangeLimit")
        is_padding = (stored >= min(padding)) & (stored <= max(padding))
        is_present = np.bincount(index[::4, ::4].ravel() - offset, minlength=len(table)) > 0
        table[is_padding] = table[is_present & ~is_padding].min(initial=table.max())
    return np.pad(table, (offset, 0))[index]


def _voi(values: Array, tags: Dataset) -> Array:
    if tables := tags.get("VOILUTSequence"):
        return _looked_up(values, tables[0])
    centres, widths = _numbers(tags, "WindowCenter"), _numbers(tags, "WindowWidth")
    if not centres or not widths or widths[0] <= 1:
        return values
    function = _text(tags, "VOILUTFunction")
    if function == "SIGMOID":
        return (1 + np.tanh(2 * (values - centres[0]) / widths[0])) / 2
    less = 0 if function == "LINEAR_EXACT" else 1
    return np.clip((values - centres[0] + less / 2) / (widths[0] - less) + 0.5, 0, 1)


def _looked_up(values: Array, item: Dataset) -> Array:
    count, first, _ = item.LUTDescriptor
    data = item.LUTData
    table = np.frombuffer(data, "u1" if len(data) == count else "<u2") if isinstance(data, bytes) else np.array(data)
    return table[np.clip(np.rint(values).astype(int) - first, 0, len(table) - 1)].astype(float)
