"""`guidedmorph register`: pairs of scans, the phases of one series, or a study."""

from pathlib import Path
from typing import Any

from guidedmorph import api, inputs
from guidedmorph.cli import console, series
from guidedmorph.cli.outcome import conclude, result_folders
from guidedmorph.errors import InputError
from guidedmorph.io.series import is_series
from guidedmorph.job import as_outputs, read_job
from guidedmorph.presets import PRESETS
from guidedmorph.series.api import of_one_moving_scan
from guidedmorph.series.jobs import PHASES_PRESET
from guidedmorph.series.reading import paths_in


def run(fixed: str, moving: list[str], out: str, html: bool, **options: Any) -> int:
    options["outputs"] = as_outputs(options["outputs"]) | ({"html"} if html else set())
    lists = {name: options.pop(name) for name in series.OPTIONS}
    if len(moving) > 1 and (name := of_one_moving_scan(options)):
        raise InputError(f"--{name.replace('_', '-')} belongs to one moving image; register each by itself.")
    preset = inputs.as_settings(options["settings"], preset=options["preset"]).preset
    if PRESETS[preset].fits_outlines:
        _check_one_pair(moving, lists)
    elif preset == PHASES_PRESET or not (moving or options["preset"] or options["settings"]):
        return series.run_phases(fixed, moving, Path(out), lists, options)
    elif not moving:
        raise InputError(f"No moving scan was given; give one, or correct a 4D file with --preset {PHASES_PRESET}.")
    elif any(given is not None for given in lists.values()) or any(map(is_series, (fixed, *moving))):
        return series.run_study(fixed, moving, Path(out), lists, options)

    folders = result_folders(Path(out), moving)
    if len(moving) > 1:
        _check_all(fixed, moving, folders, options)
    statuses = [
        conclude(api.register(fixed, scan, out=folder, on_progress=console.show_progress, **options), folder)
        for scan, folder in zip(moving, folders, strict=True)
    ]
    return max(statuses)


def _check_one_pair(moving: list[str], lists: dict[str, Any]) -> None:
    if len(moving) != 1:
        raise InputError("The preset prostate takes two scans; give the ultrasound and then the T2 MRI.")
    for name in (name for name, given in lists.items() if given is not None):
        raise InputError(f"--{name.replace('_', '-')} means nothing for the preset prostate; leave it out.")


def _check_all(fixed: str, moving: list[str], folders: list[Path], options: dict[str, Any]) -> None:
    """Refuse before the first pair is solved. The scans are read again later, so that memory holds one at a time."""
    input_paths = list(paths_in([fixed, moving, options]))
    for number, (scan, folder) in enumerate(zip(moving, folders, strict=True), 1):
        try:
            read_job(fixed, scan, out=folder, **options).check_out(input_paths)
        except InputError as error:
            raise InputError(f"Pair {number} of {len(moving)}: {error}") from None
