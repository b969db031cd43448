"""Stages, similarity, smoothness, device and outputs, and the settings file."""

from dataclasses import replace
from functools import partial
from typing import Any

from guidedmorph.io.settings_file import read_settings, write_settings
from guidedmorph.settings import CHOICES, RANGES, Settings
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.panel import words
from GuidedMorphSlicerLib.panel.session import Section

_CHOICES = {
    "stop_after": "stopAfterChoice",
    "similarity": "similarityChoice",
    "guidance": "guidanceChoice",
    "label_warp": "labelWarpChoice",
    "device": "deviceChoice",
}
_NUMBERS = {"smoothness": "smoothnessValue", "guidance_weight": "guidanceWeightValue"}
_OUTPUTS = {"warp": "warpBox", "show": "showBox"}


class Options(Section):
    message_label = "settingsMessage"

    def connect(self) -> None:
        for setting, name in _NUMBERS.items():
            self.view.set_range(name, *RANGES[setting])
        for setting, name in (_CHOICES | _NUMBERS).items():
            self.on(name, partial(self._change, setting))
        for output, name in _OUTPUTS.items():
            self.on(name, partial(self._keep, output))
        self.on("loadSettingsButton", self._load)
        self.on("saveSettingsButton", self._save)
        self.on("resetSettingsButton", self._reset)

    def refresh(self) -> None:
        settings = self.state.settings
        for setting, name in _CHOICES.items():
            labels, value = words.SETTINGS[setting], getattr(settings, setting)
            keys = CHOICES.get(setting) or (*labels, value)  # a file may name one GPU of several
            self.view.show_choice(name, words.labelled(keys, labels), value)
        for setting, name in _NUMBERS.items():
            self.view.show(name, getattr(settings, setting))
        for output, name in _OUTPUTS.items():
            self.view.show(name, self._wants(output))
        for name in ("settingsBox", "loadSettingsButton", "saveSettingsButton", "resetSettingsButton"):
            self.view.disable(name, self.session.why_busy)

    def options(self) -> dict[str, object]:
        return {"settings": self._in_effect, "warp": self._wants("warp")}

    @property
    def _in_effect(self) -> Settings:
        settings = self.state.settings
        if "similarityChoice" in self.state.purpose.hidden:
            settings = replace(settings, similarity=Settings.similarity, frangi_percentile=Settings.frangi_percentile)
        return settings

    def _wants(self, output: str) -> bool:
        return bool(self.state.value(self.state.purpose.key(output), self._usually(output)))

    def _usually(self, output: str) -> bool:
        return output != "warp" or self.state.purpose.warps

    def _keep(self, output: str, is_wanted: bool) -> None:
        self.state.keep(self.state.purpose.key(output), is_wanted)

    def _change(self, setting: str, value: Any) -> None:
        self.state.settings = replace(self.state.settings, **{setting: value})

    def _load(self) -> None:
        if path := self.view.ask_file_to_open(_("Load settings"), _("Settings (*.json)")):
            settings = read_settings(path)
            self.state.choose_purpose(settings.preset)
            self.state.settings = settings
            self.say(_("The settings have been loaded."))

    def _save(self) -> None:
        if path := self.view.ask_file_to_save(_("Save settings"), "settings.json", _("Settings (*.json)")):
            write_settings(path, self._in_effect)
            self.say(_("The settings have been saved. guidedmorph register and batch take the file with --settings."))

    def _reset(self) -> None:
        self.state.settings = Settings(preset=self.state.settings.preset)
        for output in _OUTPUTS:
            self._keep(output, self._usually(output))
