"""Settings as a JSON file."""

import json
from dataclasses import asdict, fields
from pathlib import Path

from guidedmorph.errors import InputError
from guidedmorph.io.files import FilePath, check_format_version, read_json, replacing
from guidedmorph.settings import Settings

FORMAT_VERSION = 1


def read_settings(path: FilePath) -> Settings:
    """A setting that the file leaves out keeps its default."""
    content = read_json(path, "settings file")
    check_format_version(content.pop("format_version", 1), FORMAT_VERSION, "settings file")
    known = [field.name for field in fields(Settings)]
    for name in content:
        if name not in known:
            raise InputError(f"The settings file has an unknown setting {name!r}; use {', '.join(known)}.")
    return Settings(**content)


def write_settings(path: FilePath, settings: Settings) -> None:
    with replacing(Path(path)) as scratch:
        scratch.write_text(json.dumps({"format_version": FORMAT_VERSION, **asdict(settings)}, indent=2) + "\n", "utf-8")
