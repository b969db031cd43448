"""Made-up DICOM, as scanners write it. Keyword arguments are tags; None leaves one out."""

import io
import tempfile
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from PIL import Image
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian, generate_uid
from Testing.geometry.awkward import oblique_grid

from guidedmorph.geometry.space import RAS_LPS
from guidedmorph.geometry.volume import Volume

MR, ENHANCED_MR, ULTRASOUND = "1.2.840.10008.5.1.4.1.1.4", "1.2.840.10008.5.1.4.1.1.4.1", "1.2.840.10008.5.1.4.1.1.3.1"
SYNTAXES = {
    "rle": "1.2.840.10008.1.2.5",
    "jpeg": "1.2.840.10008.1.2.4.50",
    "jpeg-lossless": "1.2.840.10008.1.2.4.70",
    "jpeg-ls": "1.2.840.10008.1.2.4.80",
    "jpeg-2000": "1.2.840.10008.1.2.4.90",
}
IDENTIFIERS = {"PatientName": "Doe^Jane", "PatientID": "MRN4711", "PatientBirthDate": "19610203"}
STUDY = {
    "StudyInstanceUID": "1.2.826.0.1.3680043.8.498.1",
    "FrameOfReferenceUID": "1.2.826.0.1.3680043.8.498.2",
    "StudyDate": "20240506",
    "StudyTime": "090000",
    "StudyID": "77",
    "AccessionNumber": "ACC0815",
    "PatientSex": "F",
    "ReferringPhysicianName": "",
    "PositionReferenceIndicator": "",
    "Manufacturer": "Phantom",
}
_MR_IMAGE = {
    "ImageType": ["ORIGINAL", "PRIMARY", "OTHER"],
    "ScanningSequence": "GR",
    "SequenceVariant": "NONE",
    "ScanOptions": "",
    "MRAcquisitionType": "3D",
    "RepetitionTime": "8",
    "EchoTime": "4",
    "EchoTrainLength": "1",
    "PatientPosition": "HFP",
    "BodyPartExamined": "BREAST",
    "Laterality": "L",
}


def noise(seed=0, size=(9, 7, 6), dtype=np.uint16, high=4000):
    """On an oblique, anisotropic grid whose k runs along the slices' normal, as that of what is read does."""
    rng = np.random.default_rng(seed)
    grid = oblique_grid(rng, size)
    if np.linalg.det(grid.ijk_to_ras) < 0:
        grid = grid.parallel((0, 0, 0), size, (1, 1, -1))
    return Volume(rng.integers(-high * (np.dtype(dtype).kind == "i"), high, grid.shape).astype(dtype), grid)


def phases_of(volume, count=3):
    return [Volume(volume.values + 7 * n, volume.grid) for n in range(count)]


def assert_same(found, expected):
    assert found.grid.matches(expected.grid)
    np.testing.assert_array_equal(found.values, expected.values)


def as_stored(volume):
    """A float phantom in whole numbers, as a scanner would store it."""
    if volume.values.dtype.kind != "f":
        return volume
    return Volume(np.round(volume.values * (2000 / np.abs(volume.values).max())).astype(np.int16), volume.grid)


def write_series(folder, volumes, times_s=None, **tags):
    """One file for each slice of a Volume, or of a list of phases. Returns the paths, phase after phase."""
    return save_all(folder, slices_of(volumes, times_s, **tags))


def slices_of(volumes, times_s=None, **tags):
    """The datasets that `write_series` saves, for a test to alter first."""
    tags, datasets = {"SeriesInstanceUID": generate_uid(), **tags}, []
    for phase, volume in enumerate(_phases(volumes)):
        for k, plane in enumerate(volume.values):
            own = {
                **_MR_IMAGE,
                **_plane(volume.grid, k),
                "InstanceNumber": len(datasets) + 1,
                "AcquisitionDate": STUDY["StudyDate"],
                "AcquisitionTime": _clock(times_s[phase] if times_s else 0),
            }
            datasets.append(instance(MR, plane, **(own | tags)))
    return datasets


def enhanced(volumes, times_s=None, rescales=None, **tags):
    """One Enhanced MR dataset. `rescales` is a slope and an intercept for each frame."""
    phases, frames = _phases(volumes), []
    for phase, volume in enumerate(phases):
        for k in range(len(volume.values)):
            content = item(StackID="1", InStackPositionNumber=k + 1, TemporalPositionIndex=phase + 1)
            content.FrameAcquisitionDateTime = STUDY["StudyDate"] + _clock(times_s[phase] if times_s else 0)
            position = item(ImagePositionPatient=_plane(volume.grid, k)["ImagePositionPatient"])
            frames.append(item(FrameContentSequence=[content], PlanePositionSequence=[position]))
    for frame, (slope, intercept) in zip(frames, rescales or (), strict=False):
        frame.PixelValueTransformationSequence = [item(RescaleSlope=slope, RescaleIntercept=intercept)]
    plane = _plane(phases[0].grid, 0)
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=plane["ImageOrientationPatient"])],
        PixelMeasuresSequence=[item(PixelSpacing=plane["PixelSpacing"], SliceThickness=plane["SliceThickness"])],
    )
    own = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": frames}
    values = np.concatenate([volume.values for volume in phases])
    return instance(ENHANCED_MR, values, **({**own, "NumberOfFrames": len(values)} | tags))


def ultrasound(values, **tags):
    """One multi-frame dataset without geometry, from (K, J, I) or (K, J, I, 3) bytes."""
    own = {"Modality": "US", "NumberOfFrames": len(values), "Rows": values.shape[1], "Columns": values.shape[2]}
    if values.ndim == 4:
        own |= {"SamplesPerPixel": 3, "PhotometricInterpretation": "RGB", "PlanarConfiguration": 0}
    return instance(ULTRASOUND, values, **(own | tags))


def compressed(dataset, kind):
    """The same dataset as "rle", "jpeg-ls", "jpeg-2000", "jpeg-lossless" or lossy "jpeg", each by another encoder."""
    if kind in ("rle", "jpeg-ls"):
        dataset.compress(SYNTAXES[kind])
        return dataset
    shape = (-1, dataset.Rows, dataset.Columns, *[3] * (dataset.SamplesPerPixel == 3))
    frames = np.frombuffer(dataset.PixelData, f"u{dataset.BitsAllocated // 8}").reshape(shape)
    dataset.add_new(
        "PixelData", "OB", encapsulate([_encoded(frame, kind) for frame in frames], 1 + (kind == "jpeg-2000"))
    )
    dataset["PixelData"].is_undefined_length = True
    dataset.file_meta.TransferSyntaxUID = SYNTAXES[kind]
    if kind == "jpeg" and dataset.SamplesPerPixel == 3:
        dataset.PhotometricInterpretation = "YBR_FULL_422"
    return dataset


def _encoded(frame, kind):
    if kind == "jpeg-lossless":
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "frame.dcm")
            sitk.WriteImage(sitk.GetImageFromArray(frame), path, useCompression=True, compressor="JPEG")
            data = pydicom.dcmread(path).PixelData
            return data[data.index(b"\xff\xd8") :]
    stream = io.BytesIO()
    options = {"quality": 98, "subsampling": 1} if kind == "jpeg" else {"no_jp2": True}
    Image.fromarray(frame).save(stream, kind.replace("-", ""), **options)
    return stream.getvalue()


def instance(sop_class, values, **tags):
    bits = 8 * values.itemsize
    own = {
        **IDENTIFIERS,
        **STUDY,
        "SOPClassUID": sop_class,
        "SOPInstanceUID": generate_uid(),
        "SeriesInstanceUID": generate_uid(),
        "SeriesNumber": 3,
        "InstanceNumber": 1,
        "Modality": "MR",
        "Rows": values.shape[-2],
        "Columns": values.shape[-1],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": bits,
        "BitsStored": bits,
        "HighBit": bits - 1,
        "PixelRepresentation": int(values.dtype.kind == "i"),
    }
    dataset = item(**(own | tags))
    dataset.add_new("PixelData", "OW" if bits > 8 else "OB", values.tobytes() + b"\0" * (values.nbytes % 2))
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    return dataset


def item(**tags):
    dataset = Dataset()
    dataset.update({name: value for name, value in tags.items() if value is not None})
    return dataset


def save(path, dataset):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    meta = dataset.file_meta
    meta.MediaStorageSOPClassUID, meta.MediaStorageSOPInstanceUID = dataset.SOPClassUID, dataset.SOPInstanceUID
    if pydicom.__version__.startswith("2."):
        dataset.is_little_endian = meta.TransferSyntaxUID.is_little_endian
        dataset.is_implicit_VR = meta.TransferSyntaxUID == ImplicitVRLittleEndian
        pydicom.dcmwrite(path, dataset, write_like_original=False)
    else:
        pydicom.dcmwrite(path, dataset, enforce_file_format=True)
    return Path(path)


def save_all(folder, datasets):
    return [save(Path(folder, f"{d.SeriesNumber}-{n:04}.dcm"), d) for n, d in enumerate(datasets, 1)]


def _phases(volumes):
    return [as_stored(volume) for volume in ([volumes] if isinstance(volumes, Volume) else volumes)]


def _plane(grid, k):
    ijk_to_lps, spacing_mm = RAS_LPS @ grid.ijk_to_ras, grid.spacing_mm
    return {
        "ImagePositionPatient": _decimals(ijk_to_lps[:3] @ (0, 0, k, 1)),
        "ImageOrientationPatient": _decimals((ijk_to_lps[:3, :2] / spacing_mm[:2]).T.ravel()),
        "PixelSpacing": _decimals(spacing_mm[1::-1]),
        "SliceThickness": _decimals(spacing_mm[2:])[0],
    }


def _decimals(values):
    return [f"{value:.8f}" for value in values]


def _clock(seconds):
    return f"09{int(seconds // 60):02}{seconds % 60:06.3f}"
