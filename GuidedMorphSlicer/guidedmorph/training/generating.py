"""Made-up pairs as files, with their manifest."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from PIL import Image

from guidedmorph.carrying import Item, write_item
from guidedmorph.errors import InputError
from guidedmorph.geometry.points import Points
from guidedmorph.io.files import FilePath, check_writable, replacing
from guidedmorph.io.manifest import MAX_ROWS
from guidedmorph.io.spreadsheets import write_table
from guidedmorph.training.news import News
from guidedmorph.training.purposes import PURPOSES
from guidedmorph.training.recipe import check_choices

MANIFEST = "manifest.csv"
MOST_SEED = 40_000  # keeps every pair's own seed within 32 bits

_MARK = ".guidedmorph-generated"


def generate(
    *,
    out: FilePath,
    purpose: str = "breast",
    pairs: int = 24,
    size: str = "small",
    seed: int = 0,
    on_progress: Callable[[News], None] | None = None,
) -> Path:
    """Write pairs with simulated deformation, and return their manifest's path. Each seed gives other patients."""
    check_choices(purpose, size)
    for name, value, low, high in (("number of pairs", pairs, 1, MAX_ROWS), ("seed", seed, 0, MOST_SEED)):
        if not isinstance(value, int) or not low <= value <= high:
            raise InputError(f"The {name} cannot be {value!r}; give a whole number from {low} to {high:,}.")
    folder, chosen = Path(out), PURPOSES[purpose]
    check_writable(folder, "output folder")
    patients = {f"{chosen.synthetic}-{size}-{seed}-{index:03}": seed * MAX_ROWS + index for index in range(pairs)}
    _check_nothing_is_lost(folder)
    make = import_module(f"guidedmorph.training.synthetic.{chosen.synthetic}").pair
    rows = []
    for number, (patient, own_seed) in enumerate(patients.items(), 1):
        row = {"id": patient, "patient": patient, "preset": chosen.preset}
        for column, item in make(own_seed, size).items():
            row[column] = _write(folder, f"{patient}/{column.replace('_', '-')}", item)
        rows.append(row)
        if on_progress:
            on_progress(News("generated", number, pairs))
    with replacing(folder / MANIFEST) as scratch:
        write_table(scratch, rows)
        (folder / _MARK).write_bytes(scratch.read_bytes())
    return folder / MANIFEST


def _write(folder: Path, stem: str, item: Item | Image.Image) -> str:
    """Returns the file's name, whose suffix suits the item."""
    if isinstance(item, Image.Image):
        with replacing(folder / (name := f"{stem}.png")) as scratch:
            item.save(scratch)
    else:
        write_item(folder / (name := f"{stem}{'.csv' if isinstance(item, Points) else '.nrrd'}"), item)
    return name


def _check_nothing_is_lost(folder: Path) -> None:
    """Only a manifest that is still as it was generated may be replaced."""
    manifest, mark = folder / MANIFEST, folder / _MARK
    if manifest.exists() and not (manifest.is_file() and mark.exists() and mark.read_bytes() == manifest.read_bytes()):
        raise InputError(
            f"The output folder holds a {MANIFEST} that was written or edited by you; choose another folder."
        )
