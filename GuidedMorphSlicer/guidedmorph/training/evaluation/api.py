"""The Python interface to evaluation, cross-validation and ablation."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from guidedmorph import extras, inputs
from guidedmorph.choosing_models import ModelSource
from guidedmorph.errors import InputError
from guidedmorph.io.dicom import check_outside
from guidedmorph.io.files import FilePath, replacing
from guidedmorph.io.manifest import Row, check_columns, read_manifest
from guidedmorph.io.model_file import checked, read_model
from guidedmorph.matching import SHIPPED_MODELS, model_for
from guidedmorph.networks.model import Model
from guidedmorph.settings import Settings
from guidedmorph.training import run_folder
from guidedmorph.training.api import Listener, purpose_of, task_for, train_task
from guidedmorph.training.evaluation.ablation import Ablation
from guidedmorph.training.evaluation.protocol import PROTOCOLS, Entrants
from guidedmorph.training.evaluation.published import STUDIES
from guidedmorph.training.evaluation.results import Evaluation, check_folder
from guidedmorph.training.evaluation.scoring import Scoring
from guidedmorph.training.identity import seen_rows
from guidedmorph.training.news import News
from guidedmorph.training.purposes import PURPOSES
from guidedmorph.training.recipe import Changes, Table, read_recipe, with_training
from guidedmorph.training.splitting import split_rows
from guidedmorph.training.task import Task

ABLATION = "ablation.txt"


def evaluate(
    manifest: FilePath,
    *,
    out: FilePath | None = None,
    model: ModelSource | Sequence[ModelSource] | None = None,
    purpose: str | None = None,
    guided: bool = False,
    device: str | None = None,
    on_progress: Listener | None = None,
) -> Evaluation:
    """Compare no registration, affine, the default and each model, on the patients that no model has seen.

    A method is given the manifest's masks only if it needs them, or if `guided`. A pair that fails is counted.
    """
    extras.require("train")
    rows, sources = read_manifest(manifest), inputs.listed(model)
    models = _named([checked(each) if isinstance(each, Model) else read_model(each) for each in sources])
    device = Settings(device=device or "auto").device
    purposes = _purposes(rows, list(models.values()), purpose)
    for lacking in SHIPPED_MODELS.keys() & (set(purposes) - {each.purpose for each in models.values()}):
        models["default"] = model_for(lacking)  # it too has patients that it must not be scored on
    if out is not None:
        check_outside(Path(out), {path for row in rows for path in row.files.values()})
        check_folder(Path(out), [manifest, *(each for each in sources if isinstance(each, str | os.PathLike))])
    unseen = [row for row, is_seen in zip(rows, seen_rows(models.values(), rows), strict=True) if not is_seen]
    if not unseen:
        raise InputError("Every patient of the manifest served to train or validate a model; add other patients.")
    scoring = Scoring(purposes, on_progress)
    if left_out := len(rows) - len(unseen):
        scoring.notes.append(f"Left out, since their patients served to train or validate a model: {left_out} pairs.")
    if not all(each.seen for each in models.values()):
        scoring.notes.append("A model does not record its training scans, so make sure that none is among these.")
    scoring.add(unseen, Entrants(models, device, guided))
    return scoring.finish(out)


def cross_validate(manifest: FilePath, *, out: FilePath, folds: int, **options: Any) -> Evaluation:
    """Train a model for each fold of patients, and judge it on the fold that it was not shown.

    The options are those of `train`, and `guided`. The same call resumes the training that was stopped.
    """
    runs = _Runs(manifest, Path(out), folds, **options)
    scoring = Scoring([runs.purpose], runs.on_progress)
    scoring.notes.append(
        f"Cross-validation in {folds} folds: each pair is judged by a model that never saw its patient."
    )
    runs.score({_title(runs.purpose): {}}, scoring)
    return scoring.finish(out)


def ablate(manifest: FilePath, *, out: FilePath, folds: int | None = None, **options: Any) -> Ablation:
    """Train and judge the variants that the purpose's paper compared. The options are those of `cross_validate`."""
    runs = _Runs(manifest, Path(out), folds, **options)
    if not (study := STUDIES.get(runs.purpose)):
        raise InputError(f"The purpose {runs.purpose} has no ablations; choose {' or '.join(STUDIES)}.")
    whole = next(iter(study.variants.values()))
    for key in whole.keys() & runs.changes.keys():
        raise InputError(f"The ablations vary the setting {key} themselves; leave it out.")
    scoring, variants = Scoring([runs.purpose], runs.on_progress), dict[str, Table]()
    for name, changes in study.variants.items():
        columns = runs.task(whole | changes).columns
        if variants and (lacking := [each for each in columns if not all(each in row.files for row in runs.rows)]):
            scoring.notes.append(f'"{name}" was not run, since not every row has {" and ".join(lacking)}.')
        else:
            variants[name] = whole | changes
    runs.score(variants, scoring, for_ablation=True)
    ablation = Ablation(study, scoring.finish(out))
    with replacing(Path(out, ABLATION)) as draft:
        draft.write_text(f"{ablation}\n", "utf-8")
    return ablation


class _Runs:
    """Training runs that differ in their settings and their fold, and share one cache."""

    def __init__(
        self,
        manifest: FilePath,
        out: Path,
        folds: int | None,
        *,
        purpose: str | None = None,
        size: str = "small",
        steps: int | None = None,
        seed: int | None = None,
        settings: FilePath | None = None,
        changes: Changes = (),
        guided: bool = False,
        device: str | None = None,
        cache: FilePath | None = None,
        on_progress: Listener | None = None,
    ) -> None:
        extras.require("train")
        if folds is not None and not (isinstance(folds, int) and folds >= 2):
            raise InputError(f"There cannot be {folds!r} folds; give a whole number from 2.")
        self.rows = read_manifest(manifest, needs=["patient"])
        check_folder(out, [manifest], [ABLATION])
        self.purpose, self.on_progress = purpose or purpose_of(self.rows), on_progress
        self.changes = with_training(changes, steps=steps, seed=seed, folds=folds)
        self._out, self._folds, self._size, self._settings, self._guided = out, folds, size, settings, guided
        self._device, self._cache = Settings(device=device or "auto").device, cache or out / run_folder.CACHE

    def task(self, changes: Table) -> Task:
        return task_for(read_recipe(self.purpose, self._size, self._settings, self.changes | changes))

    def score(self, variants: Mapping[str, Table], scoring: Scoring, for_ablation: bool = False) -> None:
        folds = range(self._folds) if self._folds else [None]
        plans = [self._plan(variants, fold) for fold in folds]  # so that a refusal comes before any training
        for done, (fold, (tasks, test_rows)) in enumerate(zip(folds, plans, strict=True)):
            models = {}
            for number, (name, task) in enumerate(tasks.items(), done * len(tasks) + 1):
                place = Path(name.replace(" ", "-") * for_ablation, "" if fold is None else f"fold-{fold}")
                if self.on_progress:
                    self.on_progress(News("run", number, len(tasks) * len(plans), folder=place.as_posix()))
                models[name] = train_task(
                    task,
                    self.rows,
                    self._out / place,
                    device=self._device,
                    cache=self._cache,
                    on_progress=self.on_progress,
                )
            scoring.add(test_rows, Entrants(models, self._device, self._guided, for_ablation), fold)

    def _plan(self, variants: Mapping[str, Table], fold: int | None) -> tuple[dict[str, Task], list[Row]]:
        of_fold = {} if fold is None else {"training.fold": fold}
        tasks = {name: self.task(changes | of_fold) for name, changes in variants.items()}
        first = next(iter(tasks.values()))
        check_columns(self.rows, first.columns)
        parts = split_rows(self.rows, first.recipe.training)
        if "test" not in parts:
            raise InputError("No patient is held out for testing; mark some test under split, or give --folds.")
        return tasks, [row for row, part in zip(self.rows, parts, strict=True) if part == "test"]


def _title(purpose: str) -> str:
    return "segmenter" if purpose.endswith("segmentation") else "model"


def _named(models: Sequence[Model]) -> dict[str, Model]:
    """Numbered in the order given, since a file's name may identify a patient."""
    titles = [_title(model.purpose) for model in models]
    return {
        title if titles.count(title) == 1 else f"{title} {titles[: index + 1].count(title)}": model
        for index, (title, model) in enumerate(zip(titles, models, strict=True))
    }


def _purposes(rows: Sequence[Row], models: Sequence[Model], asked: str | None) -> list[str]:
    """Those whose methods are compared. They share a preset, as a network and its segmenter do."""
    found = {model.purpose for model in models} | ({asked} if asked else set()) or {purpose_of(rows)}
    for unknown in found - PROTOCOLS.keys():
        raise InputError(f"The purpose {unknown[:40]!r} cannot be evaluated; choose one of {', '.join(PROTOCOLS)}.")
    presets = {PURPOSES[each].preset for each in found} | {row.preset for row in rows if row.preset and models}
    if len(presets) > 1:
        raise InputError(
            f"The models and the manifest are for different presets ({', '.join(sorted(presets))}); give those of one."
        )
    return [each for each in PROTOCOLS if each in found]
