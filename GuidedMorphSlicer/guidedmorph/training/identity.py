"""Recognising a scan that a model has seen, without storing whose it is."""

import hashlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from guidedmorph import inputs
from guidedmorph.errors import InputError
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Volume
from guidedmorph.io.dicom.reading import is_dicom, is_volume
from guidedmorph.io.files import split_choice, suffix_among
from guidedmorph.io.images import READ_ERRORS, READERS, TIFF_READERS, read_header, read_image
from guidedmorph.io.itk import to_itk
from guidedmorph.io.mammograms import read_mammogram
from guidedmorph.io.manifest import SCANS, Row
from guidedmorph.networks.model import Model

_HASH_BYTES = 12


def scan_digests(row: Row) -> list[str]:
    paths = {f"{side} image": row.files[side] for side in SCANS if side in row.files}
    return [(voxel_digest if _is_volume(path) else pixel_digest)(path, what) for what, path in paths.items()]


def _is_volume(path: Path) -> bool:
    if suffix := suffix_among(path, TIFF_READERS):
        with suppress(*READ_ERRORS):
            return read_header(path, suffix).GetDimension() == 3
    return bool(suffix_among(split_choice(path)[0], READERS)) or is_volume(path)


def pixel_digest(path: Path, what: str) -> str:
    """The same for a 2D picture in another format or value type, or mirrored. Stored models depend on this rule."""
    values = read_mammogram(path, what)[0]
    copies = (values[::down, ::across] for down in (1, -1) for across in (1, -1))
    return _digest(min(copies, key=lambda copy: copy[:: len(copy) // 64 + 1].astype("<f4").tobytes()))


def voxel_digest(path: Path, what: str) -> str:
    """The same for a copy in another format, value type or order of axes. Stored models depend on this rule."""
    import SimpleITK as sitk

    is_chosen = is_dicom(path) or split_choice(path)[1]
    if is_chosen and isinstance(scan := inputs.as_image(path, what, holds="scan", as_ultrasound=True), Volume):
        image = to_itk(scan)
    else:
        image = read_image(path, what, may_be_tiff=True, may_be_colour=True)
    values, directions = sitk.GetArrayViewFromImage(image), np.reshape(image.GetDirection(), (3, 3))[:, ::-1]
    patient_axes = np.abs(directions).argmax(0)
    values = np.flip(values, tuple(np.flatnonzero(directions[patient_axes, range(3)] < 0)))
    values = np.moveaxis(values, tuple(np.argsort(-patient_axes, kind="stable")), (0, 1, 2))
    return _digest(values)


def _digest(values: Array) -> str:
    digest = hashlib.sha256(str(values.shape).encode())
    for plane in values:
        digest.update((np.nan_to_num(plane.astype("<f4", order="C")) + 0).data)  # adding zero makes -0.0 into 0.0
    return digest.hexdigest()


def check_one_owner(rows: Sequence[Row], scans: Sequence[Sequence[str]]) -> None:
    """A scan under two patients could land on both sides of a split."""
    owners: dict[str, Row] = {}
    for row, digests in zip(rows, scans, strict=True):
        for digest in digests:
            if (owner := owners.setdefault(digest, row)).patient != row.patient:
                raise row.refusal(
                    f"It has a scan that row {owner.number} gives to another patient; correct one of them."
                )


def remembered(scans: Collection[str]) -> dict[str, Any]:
    """For `Model.seen`. It takes no patient's id, since ids are few enough to guess against any hash.

    The salt keeps two models from being compared. It comes from the scans, so that a run repeats to the last byte.
    """
    salt = hashlib.sha256("".join(sorted(set(scans))).encode()).hexdigest()[:32]
    return {"salt": salt, "scans": sorted(_salted(scan, salt) for scan in set(scans))}


def seen_rows(models: Collection[Model], rows: Sequence[Row]) -> list[bool]:
    """Whether any scan that the rows give to each row's patient served to train or validate one of the models."""
    records = [(model.seen["salt"], set(model.seen["scans"])) for model in models if model.seen]
    known: set[str | int] = set()
    for row in rows if records else ():
        if (owner := row.patient or row.number) in known:
            continue
        try:
            if any(_salted(scan, salt) in scans for scan in scan_digests(row) for salt, scans in records):
                known.add(owner)
        except InputError as error:
            raise row.refusal(error) from None
    return [(row.patient or row.number) in known for row in rows]


def _salted(scan: str, salt: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", scan.encode(), salt.encode(), 1, _HASH_BYTES).hex()
