"""Prepared samples on disk, so that memory holds only the batch at hand."""

from dataclasses import dataclass
from pathlib import Path

from guidedmorph.errors import InputError
from guidedmorph.io.dicom.reading import is_volume
from guidedmorph.io.files import replacing, split_choice, suffix_among
from guidedmorph.io.fingerprints import code_digest, digest_of, file_digest, files_behind
from guidedmorph.io.manifest import Row
from guidedmorph.io.tensors import read_tensors, write_tensors
from guidedmorph.training.identity import scan_digests, voxel_digest
from guidedmorph.training.task import Sample, Task

_FORMAT = "cached sample"
_DETACHED = (".nhdr", ".mhd")  # headers whose voxels lie in another file


@dataclass(frozen=True)
class Prepared:
    path: Path
    inputs: str  # a hash of everything that the row gives
    scans: list[str]

    def read(self) -> Sample:
        from safetensors.numpy import load_file

        return load_file(self.path)


def prepared(task: Task, row: Row, folder: Path) -> Prepared:
    """The row's sample, made now unless the folder holds a sound one for the same content and settings."""
    try:
        content = {column: _content_digest(path, column) for column, path in row.files.items()}
        inputs = digest_of([content, row.point_space])
        key = digest_of([inputs, task.recipe.purpose, task.recipe.preprocessing, code_digest()])
        path = folder / f"{key}.safetensors"
        try:
            return Prepared(path, inputs, read_tensors(path, _FORMAT, _FORMAT, 1)[1]["scans"])
        except InputError:  # missing or damaged
            sample, scans = task.prepare(row), scan_digests(row)
    except InputError as error:
        raise row.refusal(error) from None
    with replacing(path) as scratch:
        write_tensors(scratch, sample, {"format": _FORMAT, "format_version": 1, "scans": scans})
    return Prepared(path, inputs, scans)


def _content_digest(path: Path, column: str) -> str:
    if (choice := split_choice(path)[1]) or path.is_dir() or is_volume(path):
        return digest_of([choice, sorted(map(file_digest, files_behind(path)))])
    digest = file_digest(path)
    return digest + voxel_digest(path, f"file under {column}") if suffix_among(path, _DETACHED) else digest
