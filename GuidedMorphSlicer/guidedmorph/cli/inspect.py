"""`guidedmorph inspect`."""

import json
from collections.abc import Iterator
from typing import Any

from guidedmorph.cli import console
from guidedmorph.inspecting import Facts, inspect

_TITLES = {
    "image": "A 3D image",
    "series": "A 4D series",
    "segmentation": "A segmentation",
    "vectors": "A 3D image of colours or vectors, such as a displacement field",
    "picture": "A 2D picture",
    "points": "A point list",
    "surface": "A surface model",
    "transform": "An ITK transform",
    "result": "A result",
    "model": "A model",
    "settings": "Settings",
    "manifest": "A manifest",
}
_IN_OTHER_LINES = ("kind", "size", "spacing_mm", "axes", "ijk_to_ras", "value_type", "phases", "times_s", "missing")


def run(path: str, as_json: bool, names: bool) -> int:
    facts = inspect(path, names=names)
    if as_json:
        console.say(json.dumps(facts, indent=2, allow_nan=False))
    else:
        console.say("\n".join(_dicom_lines(facts) if facts["kind"] == "dicom" else _file_lines(facts)))
    return 0


def _dicom_lines(facts: Facts) -> Iterator[str]:
    volumes = facts["volumes"]
    yield f"DICOM: {_count(facts['patients'], 'patient')}, {_count(facts['studies'], 'study', 'studies')}"
    for volume in volumes:
        whose = f"patient {volume['patient']}" if facts["patients"] > 1 else None
        when = f"study {volume['study']}" if facts["studies"] > 1 else None
        name = volume["description"] and f'"{volume["description"]}"'
        words = [whose, when, volume["modality"], name, *map(volume.get, ("side", "plane", "contrast", "compression"))]
        yield f"{volume['choice']}  {', '.join(filter(None, [*words, _count(volume['files'], 'file')]))}"
        lines = [volume["problem"]] if volume["problem"] else _image_lines(volume)
        yield from (f"    {line}" for line in lines)
    if facts["other_files"]:
        yield f"Ignored: {_count(facts['other_files'], 'other file')}"
    if facts["damaged_files"]:
        yield f"Unreadable: {_count(facts['damaged_files'], 'file')}"
    usable = [volume for volume in volumes if not volume["problem"]]
    if facts["patients"] > 1:
        yield "To choose, give one patient's folder, or one file of the series."
    elif len(usable) > 1:
        yield f"To choose, follow the path with a choice, as in PATH{usable[0]['choice']}"
    if any(volume.get("phases", 1) > 1 for volume in usable):
        yield "For one phase, end the path with ::phase=N, counted from 0; for a series or a study, with ::phase=all."


def _file_lines(facts: Facts) -> Iterator[str]:
    yield _TITLES[facts["kind"]]
    yield from (f"    {line}" for line in _image_lines(facts))
    for name, value in facts.items():
        if name not in (*_IN_OTHER_LINES, "segments") and value not in (None, [], {}):
            yield f"    {name.replace('_', ' ').capitalize().replace(' ras', ', in RAS')}: {_shown(value)}"


def _image_lines(facts: Facts) -> Iterator[str]:
    if "size" in facts:
        yield _geometry(facts)
    if facts.get("missing"):
        yield f"It does not state its {' or '.join(facts['missing'])}."
    if facts.get("phases", 1) > 1:
        yield f"{facts['phases']} phases, " + (
            f"at {_shown(facts['times_s'])} s" if facts["times_s"] else "with no times"
        )
    for segment in facts.get("segments", ()):
        name = "".join(filter(str.isprintable, segment["name"] or ""))
        layer = f" in layer {segment['layer']}" if facts.get("layers", 1) > 1 else ""
        words = ", ".join(filter(None, [name, f"{segment['volume_ml']:g} ml" if "volume_ml" in segment else ""]))
        yield f"Segment {segment['value']}{layer}: {words}".removesuffix(": ")


def _geometry(facts: Facts) -> str:
    missing = facts.get("missing", ())
    words = [f"{' x '.join(map(str, facts['size']))} {'voxels' if len(facts['size']) == 3 else 'pixels'}"]
    if "spacing_mm" in facts and "spacing" not in missing:
        words[0] += f" of {' x '.join(f'{step:.4g}' for step in facts['spacing_mm'])} mm"
    if "axes" in facts and "orientation" not in missing:
        words.append(f"axes {facts['axes']}")
    return ", ".join(filter(None, [*words, facts.get("value_type"), "in colour" if facts.get("is_colour") else None]))


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        return _geometry(value) if "size" in value else ", ".join(f"{k} {_shown(v)}" for k, v in value.items())
    if isinstance(value, list):
        return ("; " if value and isinstance(value[0], list) else ", ").join(map(_shown, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def _count(number: int, one: str, many: str = "") -> str:
    return f"{number} {one if number == 1 else many or one + 's'}"
