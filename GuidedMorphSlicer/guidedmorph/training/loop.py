"""The training loop: steps, validation and checkpoints."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import torch

from guidedmorph.errors import DivergedError, InputError
from guidedmorph.geometry.space import Array
from guidedmorph.io.model_file import read_model, write_model
from guidedmorph.io.tensors import read_tensors, write_tensors
from guidedmorph.networks.model import Model
from guidedmorph.training.batches import batches
from guidedmorph.training.cache import Prepared
from guidedmorph.training.curves import Curves, Figures, means
from guidedmorph.training.learner import Learner
from guidedmorph.training.news import News
from guidedmorph.training.run_folder import CHECKPOINT, CURVES, MODEL, PICTURE, replacing_in
from guidedmorph.training.task import Task
from guidedmorph.training.team import Team

type Checkpoint = tuple[dict[str, Array], dict[str, Any]]

_FORMAT, _FORMAT_VERSION = "training checkpoint", 1
_MOST_LOSS_ROWS = 500


class Loop:
    """The model file is the best checkpoint. It is written before the last one, so a replay finds no better."""

    def __init__(self, task: Task, team: Team, folder: Path, blank: Model, tell: Callable[[News], None]) -> None:
        """`blank` is the model, without weights or figures."""
        self._task, self._team, self._folder, self._blank, self._tell = task, team, folder, blank, tell
        self._settings = task.recipe.training
        self._learner, self._curves, self._step = Learner(task, team), Curves(), 0
        self._best_score, self._best_step, self._drawn_at = math.inf, 0, monotonic()
        self._resume()

    def run(self, training: Sequence[Prepared], validation: Sequence[Prepared]) -> None:
        steps = self._settings["steps"]
        if self._step == 0:
            self._curves = Curves()
            self._curves.add_row(0, self._validate(validation))
        elif self._step == steps and not self._best_step:  # the model has been moved away
            self._validate(validation)
        saved_at, unproven = monotonic(), None
        for batch in batches(self._task, training, range(self._step, steps), self._team):
            # For dropout and the like.
            torch.manual_seed(
                int(np.random.default_rng([self._settings["seed"], self._team.rank, self._step]).integers(2**63))
            )
            losses = self._learner.learn(batch, self._step)
            if losses is None:
                raise self._diverged("loss", self._step + 1)
            if unproven:  # only now are its weights known to give a finite loss
                self._save(unproven)
                saved_at, unproven = monotonic(), None
            self._step += 1
            self._curves.pending.append(means([losses]))  # without any NaN, which JSON cannot hold
            self._tell(News("step", self._step, steps, losses))
            validates = self._completes(self._settings["validations"])
            if validates or self._completes(_MOST_LOSS_ROWS):
                self._curves.add_row(self._step, self._validate(validation) if validates else {})
            if self._team.leads and (validates or monotonic() - saved_at >= self._settings["save_seconds"]):
                unproven = self._checkpoint()
        if unproven:
            self._save(unproven)
        self._team.led(lambda: self._finish(training, validation))
        self._team.led(self._draw)

    def _finish(self, training: Sequence[Prepared], validation: Sequence[Prepared]) -> None:
        best, network = read_model(self._folder / MODEL), self._learner.network.eval()
        network.load_state_dict({name: torch.tensor(weight) for name, weight in best.weights.items()})
        if figures := self._task.finish(network, *((one.read() for one in part) for part in (training, validation))):
            with replacing_in(self._folder, MODEL) as scratch:
                write_model(
                    scratch, replace(best, weights=self._learner.weights(), validation=best.validation | figures)
                )

    def _completes(self, parts: int) -> bool:
        """Whether this step ends one of so many equal parts of the run."""
        return self._step * parts % self._settings["steps"] < parts

    def _validate(self, samples: Sequence[Prepared]) -> Figures:
        network = self._learner.network.eval()
        self._team.follow_leader(network.buffers())
        with torch.no_grad():
            each = self._team.shared(lambda sample: self._task.figures(network, sample.read()), samples)
        figures, best = means(each), self._task.best_figure
        if self._step:
            lost = self._curves.lost(figures) + [best for own in each if not math.isfinite(own[best])]
            if lost or not all(weight.isfinite().all() for weight in network.state_dict().values()):
                raise self._diverged(f"validation figure {lost[0]}" if lost else "network", self._step)
        is_best = self._step > 0 and self._score(figures) < self._best_score
        if is_best:
            self._best_score, self._best_step = self._score(figures), self._step
            self._team.led(lambda: self._write_model(figures))
        self._tell(News("best" if is_best else "validation", self._step, self._settings["steps"], figures))
        return figures

    def _score(self, figures: Figures) -> float:
        return figures[self._task.best_figure] * (-1 if self._task.higher_is_better else 1)

    def _write_model(self, figures: Figures) -> None:
        training = self._blank.training | {"step": self._step}
        with replacing_in(self._folder, MODEL) as scratch:
            write_model(
                scratch, replace(self._blank, weights=self._learner.weights(), validation=figures, training=training)
            )

    def _checkpoint(self) -> Checkpoint:
        arrays, scaler = self._learner.state()
        state = {"step": self._step, "scaler": scaler, "curves": asdict(self._curves)}
        return arrays, {"format": _FORMAT, "format_version": _FORMAT_VERSION, **state}

    def _save(self, checkpoint: Checkpoint) -> None:
        with replacing_in(self._folder, CHECKPOINT) as scratch:
            write_tensors(scratch, *checkpoint)
        if monotonic() - self._drawn_at > 60:  # a picture takes most of a second
            self._draw()

    def _resume(self) -> None:
        if (self._folder / MODEL).exists():
            try:
                best = read_model(self._folder / MODEL)
            except InputError:
                raise InputError(f"The output folder's {MODEL} cannot be read; move it away, and run again.") from None
            if best.training.get("run") != self._blank.training["run"]:
                raise InputError(f"The output folder's {MODEL} is of another run; move it away, and run again.")
            self._best_score, self._best_step = self._score(best.validation), best.training["step"]
        if (self._folder / CHECKPOINT).exists():
            try:
                arrays, state = read_tensors(self._folder / CHECKPOINT, "checkpoint", _FORMAT, _FORMAT_VERSION)
            except InputError as error:
                raise InputError(f"{str(error).split(';')[0]}; remove {CHECKPOINT} to train from the start.") from None
            self._learner.restore(arrays, state["scaler"])
            self._step, self._curves = state["step"], Curves(**state["curves"])
            self._tell(News("resumed", self._step, self._settings["steps"]))

    def _draw(self) -> None:
        with replacing_in(self._folder, CURVES) as scratch:
            self._curves.write_table(scratch)
        if self._curves.names:
            with replacing_in(self._folder, PICTURE) as scratch:
                self._curves.draw(scratch, self._best_step)
        self._drawn_at = monotonic()

    def _diverged(self, what: str, step: int) -> DivergedError:
        self._team.led(self._draw)
        kept = f"the best model, of step {self._best_step}, is kept" if self._best_step else "no model was written yet"
        return DivergedError(
            f"The {what} is not finite at step {step}, so training stopped and {kept}; lower training.rate."
        )
