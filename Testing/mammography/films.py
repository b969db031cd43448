"""Phantom views, and DICOM files of them."""

from functools import cache

import numpy as np
import pydicom
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, generate_uid

from guidedmorph.mammogram_phantom import mammogram_pair

FOR_PRESENTATION = "1.2.840.10008.5.1.4.1.1.1.2"
phantom = cache(lambda seed=0: mammogram_pair(rows=512, seed=seed))


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def write_dicom(path, pixels, **tags):
    dataset = item(
        SOPClassUID=FOR_PRESENTATION,
        SOPInstanceUID=generate_uid(),
        Modality="MG",
        Rows=pixels.shape[-2],
        Columns=pixels.shape[-1],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=pixels.itemsize * 8,
        BitsStored=min(pixels.itemsize * 8, 12),
        PixelRepresentation=int(pixels.dtype.kind == "i"),
        PixelData=np.ascontiguousarray(pixels).tobytes(),
    )
    dataset.update(tags)
    dataset.HighBit = dataset.BitsStored - 1
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    pydicom.dcmwrite(path, dataset, enforce_file_format=True)
    return path
