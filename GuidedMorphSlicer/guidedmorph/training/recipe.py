"""The settings of one training run: a paper's file at one size, then the user's file, then single changes.

A paper's file has the tables `[PURPOSE.TABLE]` with the published values, and `[PURPOSE.small.TABLE]` with what differs
at the small size. It names every setting that exists, and so fixes each one's type.
"""

import math
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from guidedmorph.errors import InputError
from guidedmorph.io.files import FilePath, read_text
from guidedmorph.training.purposes import PURPOSES, SIZES

type Table = dict[str, Any]
type Changes = Mapping[str, Any] | Sequence[str]
"""{"objective.alpha": 2}, or ["objective.alpha=2"]."""

TABLES = ("architecture", "preprocessing", "objective", "training")
_SCHEDULES = ("constant", "cosine")
# The loop's own settings: default, least and most. A paper's file may change the defaults, and add its task's.
_TRAINING: dict[str, tuple[float, float, float]] = {
    "steps": (1000, 1, 10**8),
    "batch": (1, 1, 4096),
    "rate": (5e-4, 1e-12, 1e6),
    "weight_decay": (0.01, 0, 1),
    "warmup_share": (0.0, 0, 1),
    "gradient_limit": (0.0, 0, 1e9),
    "validations": (10, 1, 10**6),
    "validation_share": (0.15, 0.001, 0.9),
    "test_share": (0.2, 0, 0.9),
    "folds": (0, 0, 1000),
    "fold": (0, 0, 1000),
    "seed": (0, 0, 2**32 - 1),
    "split_seed": (0, 0, 2**32 - 1),
    "save_seconds": (30.0, 0, 10**6),
}
TRAINING_DEFAULTS: Table = {name: limits[0] for name, limits in _TRAINING.items()}
TRAINING_DEFAULTS |= {"schedule": "constant", "mixed_precision": True}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "a word", list: "a list like"}


@dataclass(frozen=True)
class Recipe:
    purpose: str
    architecture: Table
    preprocessing: Table
    objective: Table
    training: Table

    def choice(self, key: str, choices: Sequence[Any]) -> Any:
        """The setting "table.name", which must be one of the choices."""
        if (value := self._value(key)) not in choices:
            raise InputError(f"The setting {key} cannot be {value!r}; choose one of {', '.join(map(str, choices))}.")
        return value

    def within(self, key: str, low: float, high: float) -> Any:
        """The setting "table.name", which must be a number in this range, or a list of such."""
        value = self._value(key)
        if not all(low <= number <= high for number in (value if isinstance(value, list) else [value])):
            raise InputError(f"The setting {key} cannot be {value!r}; keep it from {low:g} to {high:g}.")
        return value

    def _value(self, key: str) -> Any:
        table, name = key.split(".")
        return getattr(self, table)[name]


def check_choices(purpose: str, size: str) -> None:
    if purpose not in PURPOSES:
        raise InputError(f"The purpose cannot be {purpose!r}; choose one of {', '.join(PURPOSES)}.")
    if size not in SIZES:
        raise InputError(f"The size cannot be {size!r}; choose {' or '.join(SIZES)}.")


def read_recipe(purpose: str, size: str = "small", settings: FilePath | None = None, changes: Changes = ()) -> Recipe:
    check_choices(purpose, size)
    paper = (files(__package__) / "papers" / PURPOSES[purpose].paper).read_text("utf-8")
    values = _flat({"training": TRAINING_DEFAULTS}) | _at_size(tomllib.loads(paper), purpose, size)
    own = {} if settings is None else _at_size(_read_toml(settings), purpose, size)
    for key, value in (own | as_changes(changes)).items():
        values[key] = _like(values, key, value)
    tables: dict[str, Table] = {table: {} for table in TABLES}
    for key, value in values.items():
        table, name = key.split(".")
        tables[table][name] = value
    recipe = Recipe(purpose, **tables)
    recipe.choice("training.schedule", _SCHEDULES)
    for name, (_, low, high) in _TRAINING.items():
        recipe.within(f"training.{name}", low, high)
    return recipe


def with_training(changes: Changes, **given: int | None) -> Table:
    """The changes, overridden by the settings of the table `training` that have options of their own."""
    return as_changes(changes) | {f"training.{name}": value for name, value in given.items() if value is not None}


def as_changes(changes: Changes) -> Table:
    if isinstance(changes, Mapping):
        return dict(changes)
    found = {}
    for change in [changes] if isinstance(changes, str) else changes:
        key, equals, text = (part.strip() for part in change.partition("="))
        if not equals:
            raise InputError(f"The change {change!r} has no value; write it like objective.alpha=2.")
        try:
            found[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:  # a shell has eaten the quotes round a word
            found[key] = text
    return found


def _read_toml(path: FilePath) -> Table:
    try:
        return tomllib.loads(read_text(path, "settings file"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The settings file is not valid TOML ({error}); correct it.") from None


def _at_size(content: Table, purpose: str, size: str) -> Table:
    """Flat, from plain tables or from a paper's layout."""
    if content and set(content) <= set(PURPOSES):
        if not isinstance(content.get(purpose), dict):
            raise InputError(f"The settings file has no tables for {purpose}; add them, or choose another purpose.")
        content = content[purpose]
    general = {name: table for name, table in content.items() if name not in SIZES}
    return _flat(general) | _flat(content.get(size, {}))


def _flat(tables: Any) -> Table:
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise InputError(f"The settings file has a setting outside the tables; put it under {', '.join(TABLES)}.")
    return {f"{table}.{name}": value for table, content in tables.items() for name, value in content.items()}


def _like(values: Table, key: str, value: Any) -> Any:
    """The value, in the type of the one that it replaces."""
    if key not in values:
        near = [known for known in values if known.split(".")[0] == key.split(".")[0]]
        hint = ", ".join(near) or f"TABLE.NAME, with a table among {', '.join(TABLES)}"
        raise InputError(f"There is no setting {key!r}; use {hint}.")
    usual = values[key]
    try:
        return _converted(value, usual)
    except TypeError:
        example = f" {usual}" if isinstance(usual, list) else ""
        raise InputError(f"The setting {key} cannot be {value!r}; give {_KINDS[type(usual)]}{example}.") from None


def _converted(value: Any, usual: Any) -> Any:
    if isinstance(usual, list) and isinstance(value, list | tuple):
        return [_converted(item, usual[0]) if usual else item for item in value]
    if isinstance(usual, float) and type(value) is int:
        return float(value)
    if type(value) is not type(usual) or (isinstance(value, float) and not math.isfinite(value)):
        raise TypeError
    return value
