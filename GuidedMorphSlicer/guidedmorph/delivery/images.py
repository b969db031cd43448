"""Volumes as a derived series of single-frame images, which every archive and viewer takes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset
from pydicom.uid import CTImageStorage, MRImageStorage, SecondaryCaptureImageStorage
from pydicom.valuerep import DA, TM

from guidedmorph.delivery import encoding, tags
from guidedmorph.delivery.encoding import decimals
from guidedmorph.delivery.scans import Instance, Scan, reindexed
from guidedmorph.delivery.tags import code, item
from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import RAS_LPS, Array, swap_ras_lps
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Volume

RESAMPLED = (("125027", "Deformed for Registration"), ("113085", "Spatial resampling"))

_CLASSES = {"MR": MRImageStorage, "CT": CTImageStorage}
_SOURCE_IMAGES = 0x00082112
_PROBES_ACROSS = 9


@dataclass(frozen=True, eq=False)
class Phase:
    volume: Volume
    source: Scan  # the scan that its values come from
    transform: Transform | None = None  # to a point of that scan; without one, slice comes from slice
    time_s: float | None = None


@dataclass(frozen=True)
class Derivation:
    series_number: int
    title: str
    description: str
    codes: tuple[tuple[str, str], ...] = RESAMPLED


def write_images(folder: Path, phases: Sequence[Phase], base: Scan, derivation: Derivation) -> Scan:
    """One series in the base's study, slice for slice on its slices. Returns the first phase as it was filed."""
    folder.mkdir()
    volumes = [reindexed(phase.volume, base.grid) for phase in phases]
    stored, slope, intercept = _storage([volume.values for volume in volumes])
    series = _series(phases[0].source.tags, base, derivation)
    series.update(_pixel_tags(series.Modality, phases[0].source.tags, volumes, stored, slope, intercept))
    encoding.choose_character_set(series)
    shared = encoding.encoded(series)
    positions_lps = slice_positions_lps(base)
    instances = []
    for number, (phase, volume) in enumerate(zip(phases, volumes, strict=True)):
        of_phase = shared | encoding.encoded(_phase_tags(phases, number)) if len(phases) > 1 else shared
        for values, position_lps, sources in zip(volume.values, positions_lps, _sources(phase, base.grid), strict=True):
            instances.append(instance := Instance(series.SOPClassUID, tags.new_uid()))
            own = item(
                SOPInstanceUID=instance.sop_instance,
                InstanceNumber=len(instances),
                ImagePositionPatient=decimals(position_lps),
            )
            if values.dtype.kind == "f" or intercept or slope != 1:
                values = np.rint((np.nan_to_num(values, posinf=0, neginf=0).astype(float) - intercept) / slope)
                values = values.clip(np.iinfo(stored).min, np.iinfo(stored).max)
            pixels = encoding.encoded_pixels(values.astype(stored, copy=False).tobytes())
            elements = of_phase | encoding.encoded(own) | sources | pixels
            encoding.write_file(folder / f"{len(instances):05}.dcm", series.SOPClassUID, own.SOPInstanceUID, elements)
    return Scan(volumes[0], series, tuple(instances[: base.grid.shape[0]]), positions_lps)


def slice_positions_lps(scan: Scan) -> Array:
    if scan.positions_lps is not None:
        return scan.positions_lps
    return swap_ras_lps(scan.grid.to_ras(np.outer(range(scan.grid.shape[0]), (0, 0, 1))))


def plane_tags(grid: Grid) -> Dataset:
    """What all slices share."""
    across, down, onward = (RAS_LPS @ grid.ijk_to_ras)[:3, :3].T / grid.spacing_mm[:, None]
    if abs(across @ down) > 1e-3:
        raise InputError("The fixed scan's rows and columns are sheared, which DICOM cannot hold; resample it first.")
    gap_mm = decimals([grid.spacing_mm[2] * abs(np.cross(across, down) @ onward)])
    return item(
        Rows=grid.shape[1],
        Columns=grid.shape[2],
        ImageOrientationPatient=decimals(np.round([*across, *down], 9)),
        PixelSpacing=decimals(grid.spacing_mm[1::-1]),
        SliceThickness=gap_mm,
        SpacingBetweenSlices=gap_mm,
    )


def _series(source: Dataset, base: Scan, derivation: Derivation) -> Dataset:
    # PET and the like lose the tags that give their values a meaning, so they do not keep their modality.
    modality = source.Modality if source.get("Modality") in (*_CLASSES, "US") else "OT"
    sop_class = _CLASSES.get(modality, SecondaryCaptureImageStorage)
    series = tags.new_series(base.tags, sop_class, modality, derivation.series_number, derivation.title)
    series.update(tags.copied(source, tags.CONTRAST, tags.CONTRAST_BY_MODALITY.get(modality, "")))
    series.update(plane_tags(base.grid))
    series.ImageType = ["DERIVED", "SECONDARY", *{"MR": ["OTHER"], "CT": ["AXIAL"]}.get(modality, [])]
    series.ContentDate, series.ContentTime = series.SeriesDate, series.SeriesTime
    series.DerivationDescription = series.ImageComments = derivation.description
    if derivation.codes:
        series.DerivationCodeSequence = [code(*each) for each in derivation.codes]
    series.AcquisitionNumber = None
    if not any(name in series for name in ("BodyPartExamined", "Laterality", "ImageLaterality")):
        series.Laterality = None
    if modality in _CLASSES:
        series.update(tags.copied(base.tags, "PatientPosition!"))
    else:
        series.ConversionType, series.PatientOrientation = "WSD", None
    if modality == "MR":
        _complete_mr(series, source)
    return series


def _complete_mr(series: Dataset, source: Dataset) -> None:
    """Fill what a single-frame MR image must state, which an enhanced one states in other tags."""
    if "ScanningSequence" not in series:
        kinds = {"SPIN": ["SE"], "GRADIENT": ["GR"], "BOTH": ["SE", "GR"]}.get(source.get("EchoPulseSequence", ""), [])
        flags = (("IR", "InversionRecovery"), ("EP", "EchoPlanarPulseSequence"))
        series.ScanningSequence = kinds + [kind for kind, name in flags if source.get(name) == "YES"] or ["RM"]
    series.setdefault("SequenceVariant", "NONE")
    if series.EchoTime is None and (echo_ms := source.get("EffectiveEchoTime")):
        series.EchoTime = decimals([echo_ms])
    if "IR" in series.ScanningSequence:
        series.setdefault("InversionTime", None)
    else:
        series.pop("InversionTime", None)
    options = series["ScanOptions"]
    if {"CG", "PPG"} & set(options.value if options.VM > 1 else [options.value]):
        series.update(tags.copied(source, "TriggerTime!"))


def _phase_tags(phases: Sequence[Phase], number: int) -> Dataset:
    """Readers tell phases apart by any of these. Some scanners give every phase the first one's time."""
    phase, first = phases[number], min(phases, key=lambda each: each.time_s or 0)
    dataset = tags.copied(phase.source.tags, "AcquisitionDate AcquisitionTime")
    dataset.TemporalPositionIdentifier = dataset.AcquisitionNumber = number + 1
    dataset.NumberOfTemporalPositions = len(phases)
    if phase.time_s is not None and first.time_s is not None:
        began = tags.copied(first.source.tags, "AcquisitionDate AcquisitionTime")
        with suppress(ValueError):
            day = DA(began.get("AcquisitionDate", "20000101"))
            moment = datetime.combine(day, TM(began.get("AcquisitionTime", "00")))
            moment += timedelta(seconds=phase.time_s - first.time_s)
            dataset.AcquisitionTime = f"{moment:%H%M%S.%f}"
            if "AcquisitionDate" in began:
                dataset.AcquisitionDate = f"{moment:%Y%m%d}"
    return dataset


def _storage(arrays: Sequence[Array]) -> tuple[str, float, float]:
    """The 16-bit type, slope and intercept. Whole numbers that span at most 65,536 values are kept exactly."""
    low, high, is_whole = np.inf, -np.inf, True
    for plane in (plane for values in arrays for plane in values):
        if plane.dtype.kind == "f":
            plane = np.nan_to_num(plane, posinf=0, neginf=0)
            is_whole = is_whole and np.array_equal(plane, np.rint(plane))
        low, high = min(low, float(plane.min())), max(high, float(plane.max()))
    if is_whole and high - low < 2**16:
        if low < 0 and max(-low - 1, high) < 2**15:
            return "<i2", 1, 0
        return "<u2", 1, 0 if 0 <= low <= high < 2**16 else low
    slope, intercept = map(float, decimals([(high - low) / (2**16 - 1) or 1, low]))  # as a reader will see them
    return "<u2", slope, intercept


def _pixel_tags(
    modality: str, source: Dataset, volumes: Sequence[Volume], stored: str, slope: float, intercept: float
) -> Dataset:
    dataset = item(
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelRepresentation=int(stored == "<i2"),
    )
    if modality == "CT" or intercept or slope != 1:
        dataset.RescaleSlope, dataset.RescaleIntercept = decimals([slope, intercept])
        dataset.RescaleType = source.get("RescaleType") or ("HU" if modality == "CT" else "US")
    # A CT's window is chosen for a tissue. An MR scanner's often suits one slice only.
    if modality == "CT" and source.get("WindowCenter") is not None and source.get("WindowWidth"):
        dataset.update(tags.copied(source, "WindowCenter WindowWidth"))
    else:
        sample = np.concatenate([volume.values[::2, ::5, ::5].ravel() for volume in volumes]).astype(float)
        low, high = np.percentile(np.nan_to_num(sample, posinf=0, neginf=0), (0.1, 99.9))
        dataset.WindowCenter, dataset.WindowWidth = decimals([(low + high) / 2, max(high - low, 1)])
    return dataset


def _sources(phase: Phase, grid: Grid) -> list[encoding.Elements]:
    """For each slice, the run of the source's slices that it was read from. Listing all would grow as a square."""
    instances, count = phase.source.instances, grid.shape[0]
    if not instances:
        return [{}] * count
    if phase.transform:
        across = np.minimum(grid.size[:2], _PROBES_ACROSS)
        probes = grid.parallel((0, 0, 0), (*across, count), (*(grid.size[:2] - 1) / (across - 1), 1))
        k = phase.source.grid.to_ijk(phase.transform(probes.voxel_centres_ras().reshape(-1, 3)))[:, 2]
        k = k.reshape(count, -1)
        runs = np.column_stack([np.floor(k.min(1)) - 1, np.ceil(k.max(1)) + 1]).clip(0, len(instances) - 1).astype(int)
    else:
        runs = np.outer(range(count), (1, 1))
    purpose = encoding.encoded(item(PurposeOfReferenceCodeSequence=[code(*tags.SOURCE)]))

    @cache
    def reference(k: int) -> bytes:
        return encoding.encoded_item(encoding.encoded(instances[k].reference()) | purpose)

    return [encoding.encoded_sequence(_SOURCE_IMAGES, map(reference, range(first, last + 1))) for first, last in runs]
