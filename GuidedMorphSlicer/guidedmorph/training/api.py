"""The Python interface to training."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from guidedmorph import __version__, extras
from guidedmorph.errors import InputError
from guidedmorph.io.dicom import check_outside
from guidedmorph.io.files import FilePath
from guidedmorph.io.fingerprints import digest_of
from guidedmorph.io.manifest import SPLITS, Row, check_columns, read_manifest
from guidedmorph.io.model_file import read_model
from guidedmorph.io.spreadsheets import write_table
from guidedmorph.networks.model import Model
from guidedmorph.settings import Settings
from guidedmorph.training import run_folder
from guidedmorph.training.cache import Prepared, prepared
from guidedmorph.training.identity import check_one_owner, remembered
from guidedmorph.training.news import News
from guidedmorph.training.purposes import PURPOSES
from guidedmorph.training.recipe import Changes, Recipe, read_recipe, with_training
from guidedmorph.training.splitting import split_rows
from guidedmorph.training.task import Task

if TYPE_CHECKING:
    from guidedmorph.training.team import Team

type Listener = Callable[[News], None]


def train(
    manifest: FilePath,
    *,
    out: FilePath,
    purpose: str | None = None,
    size: str = "small",
    steps: int | None = None,
    seed: int | None = None,
    settings: FilePath | None = None,
    changes: Changes = (),
    device: str | None = None,
    cache: FilePath | None = None,
    on_progress: Listener | None = None,
) -> Model:
    """Train on a manifest's pairs, write the best model to `out`/model.safetensors, and return it.

    The paper's settings at this `size` are overridden by the TOML file `settings`, then by `changes` such as
    {"objective.alpha": 2}, then by `steps` and `seed`. The same call resumes a run that was stopped.
    Runs can share one `cache` folder of prepared samples. Raises InputError, also if the loss is not finite.
    """
    extras.require("train")
    rows = read_manifest(manifest, needs=["patient"])
    check_outside(Path(out), {path for row in rows for path in row.files.values()})
    recipe = read_recipe(purpose or purpose_of(rows), size, settings, with_training(changes, steps=steps, seed=seed))
    return train_task(task_for(recipe), rows, Path(out), device=device, cache=cache, on_progress=on_progress)


def purpose_of(rows: Sequence[Row]) -> str:
    """What the manifest's column `preset` suggests."""
    presets = {row.preset for row in rows if row.preset} or {Settings.preset}
    found = [name for name, purpose in PURPOSES.items() if {purpose.preset} == presets]
    if not found:
        raise InputError(f"The manifest's presets name no single purpose; give --purpose: {', '.join(PURPOSES)}.")
    return found[0]


def task_for(recipe: Recipe) -> Task:
    module, name = PURPOSES[recipe.purpose].task.split(":")
    return getattr(import_module(f"guidedmorph.training.tasks.{module}"), name)(recipe)


def train_task(
    task: Task,
    rows: Sequence[Row],
    out: Path,
    *,
    device: str | None = None,
    cache: FilePath | None = None,
    on_progress: Listener | None = None,
) -> Model:
    """`train`, for a task and rows that are at hand."""
    check_columns(rows, ["patient", *task.columns])
    parts = split_rows(rows, task.recipe.training)
    device = Settings(device=device or "auto").device

    from guidedmorph.training.loop import Loop
    from guidedmorph.training.team import joined

    with joined(device) as team, ExitStack() as held:
        tell = on_progress if on_progress and team.leads else lambda _: None
        team.led(lambda: run_folder.check_folder(out))
        team.led(lambda: held.enter_context(run_folder.locked(out)))
        samples = _prepare(task, rows, Path(cache or out / run_folder.CACHE), team, tell)
        used: dict[str, list[Prepared]] = {part: [] for part in SPLITS}
        patients: dict[str, set[str]] = {part: set() for part in SPLITS}
        # Sorted by content, so that the order of the rows changes nothing.
        for row, sample, part in sorted(zip(rows, samples, parts, strict=True), key=lambda entry: entry[1].inputs):
            used[part].append(sample)
            patients[part].add(row.patient)
        tell(News("split", len(rows), len(rows), {part: len(names) for part, names in patients.items()}))
        blank = _blank_model(task.recipe, used, patients)
        team.led(lambda: _claim(out, blank, rows, parts, tell))
        Loop(task, team, out, blank, tell).run(used["train"], used["validation"])
        return read_model(out / run_folder.MODEL)


def _prepare(task: Task, rows: Sequence[Row], cache: Path, team: Team, tell: Listener) -> list[Prepared]:
    def prepare(index: int) -> Prepared:
        sample = prepared(task, rows[index], cache)
        tell(News("prepared", index + 1, len(rows)))
        return sample

    samples = team.shared(prepare, range(len(rows)))
    check_one_owner(rows, [sample.scans for sample in samples])
    return samples


def _blank_model(recipe: Recipe, used: dict[str, list[Prepared]], patients: dict[str, set[str]]) -> Model:
    """Its `run` differs whenever anything does that could change the model."""
    settings = asdict(recipe)
    del settings["training"]["save_seconds"]
    scans = [scan for sample in used["train"] + used["validation"] for scan in sample.scans]
    seen = remembered(scans)
    inputs = [[sample.inputs for sample in used[part]] for part in ("train", "validation")]
    training = {
        "run": digest_of([settings, inputs, seen])[:12],
        "objective": settings["objective"],
        "training": settings["training"],
        "pairs": {part: len(samples) for part, samples in used.items()},
        "patients": {part: len(names) for part, names in patients.items()},
        "guidedmorph": __version__,
    }
    return Model(recipe.purpose, recipe.architecture, recipe.preprocessing, {}, training=training, seen=seen)


def _claim(out: Path, blank: Model, rows: Sequence[Row], parts: Sequence[str], tell: Listener) -> None:
    described = {"purpose": blank.purpose, "architecture": blank.architecture, "preprocessing": blank.preprocessing}
    if aside := run_folder.claim(out, described | blank.training):
        tell(News("set-aside", folder=aside))
    with run_folder.replacing_in(out, run_folder.SPLIT) as scratch:
        write_table(scratch, [{"row": row.number, "split": part} for row, part in zip(rows, parts, strict=True)])
