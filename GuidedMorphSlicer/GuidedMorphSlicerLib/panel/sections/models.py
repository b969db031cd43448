"""The trained model that solves in place of the optimiser, or before it."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.panel import words
from GuidedMorphSlicerLib.panel.sections.engine import Engine
from GuidedMorphSlicerLib.panel.session import Section, Task

EXTRA = "models"
_MOST_FIGURES = 8


class Models(Section):
    message_label = "modelMessage"
    box = "modelSection"

    def connect(self) -> None:
        self._had_any = False
        self.on("chooseModelButton", self._choose)
        self.on("removeModelButton", lambda: self.state.choose_models([]))
        self.on("refineBox", self._set_refine)

    def options(self) -> dict[str, object]:
        return {"model": [each["path"] for each in self.state.models]} if self.state.models else {}

    @property
    def why_unready(self) -> str:
        for chosen in self.state.models:
            if (stamp := _stamp(chosen["path"])) is None:
                return _("The trained model's file is no longer there; choose it again, or remove it.")
            if stamp != chosen["stamp"]:  # so the figures that are shown may be another model's
                return _("The trained model's file has changed since it was chosen; choose it again, or remove it.")
        return ""

    def refresh(self) -> None:
        state, view, busy = self.state, self.view, self.session.why_busy
        if state.models and not self._had_any:
            view.unfold(self.box)
        self._had_any = bool(state.models)
        described = "\n\n".join(map(_described, state.models))
        view.show_note("modelText", described or _("No model is chosen, and the optimiser needs none."))
        why_fixed = "" if state.has_network else _("Choose a model that registers first.")
        if not why_fixed and state.is_without_outlines:
            why_fixed = _("Refining needs the gland's outline in both scans.")
        view.show("refineBox", state.settings.refine and not state.is_without_outlines)
        view.disable("refineBox", busy or why_fixed)
        view.disable("chooseModelButton", busy)
        view.disable("removeModelButton", busy or ("" if state.models else _("Choose a model first.")))

    def _set_refine(self, is_wanted: bool) -> None:
        self.state.settings = replace(self.state.settings, refine=is_wanted)

    def _choose(self) -> None:
        if path := self.view.ask_file_to_open(_("Choose a trained model"), _("Models (*.safetensors)")):
            self.session.section(Engine).when_installed(self, partial(self._load, os.path.abspath(path)), EXTRA)

    def _load(self, path: str) -> None:
        def loaded(found: dict[str, Any]) -> None:
            others = [each for each in self.state.models if each["purpose"] != found["purpose"]]
            self.state.choose_models([*others, found | {"path": path, "stamp": stamp}], purpose)

        stamp, purpose = _stamp(path), self.state.purpose
        job = self.logic.start_model(path, preset=self.state.settings.preset)
        self.session.run(Task(self, job, lambda: (_("Loading the model"), None), loaded))


def _stamp(path: str) -> list[int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return [found.st_size, found.st_mtime_ns]


def _described(chosen: dict[str, Any]) -> str:
    name = os.path.join(*Path(chosen["path"]).parts[-2:])  # training calls every file model.safetensors
    lines = [f"{name}: {words.MODELS.get(chosen['purpose'], chosen['purpose'])}"]
    figures = [(name, value) for name, value in chosen["validation"].items() if isinstance(value, int | float)]
    lines.append(_("On its validation scans:") if figures else _("It holds no validation figures."))
    lines += [f"    {words.FIGURES.get(name, name)}: {value:.3g}" for name, value in figures[:_MOST_FIGURES]]
    return "\n".join(lines)
