"""Keeping a patient out of free text, however the name is spelt there."""

from __future__ import annotations

import re
import unicodedata
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydicom import Dataset

_IDENTIFIERS = ("PatientID", "OtherPatientIDs", "AccessionNumber", "InstitutionName")
_DATES_AND_NUMBERS = (r"\d{1,4}[-./]\w{1,3}[-./]\d{2,4}", r"\d{5,}")
# Letters that Unicode does not split into a plain one and its accent.
_PLAIN = str.maketrans(
    dict(zip("øłđðħŧŋ\N{LATIN SMALL LETTER DOTLESS I}", "olddhtni", strict=True)) | {"æ": "ae", "œ": "oe", "þ": "th"}
)
# A letter with what may stand for its accent: ä as ae, å as aa, š as sh, đ as dj.
_SPELT_OUT = {"a": "a[ae]*", "o": "oe*", "u": "ue*", "c": "ch?", "s": "sh?", "z": "zh?", "d": "d[hj]?"}
_LETTER = re.compile("|".join([*_SPELT_OUT.values(), "."]))


def masked(text: str, dataset: Dataset) -> str:
    """With `*` for every person's name in the file, its IDs, dates and long numbers."""
    text = unicodedata.normalize("NFC", text)
    letters = list(map(_plain, text))
    places = [place for place, plain in enumerate(letters) for _ in plain] + [len(text)]
    for found in reversed(list(_identifiers(dataset).finditer("".join(letters)))):
        end = max(places[found.end()], places[found.end() - 1] + 1)
        text = f"{text[: places[found.start()]]}*{text[end:]}"
    return text


def _plain(text: str) -> str:
    """In lower case and without accents."""
    parts = unicodedata.normalize("NFKD", text).casefold().translate(_PLAIN)
    return unicodedata.normalize("NFC", "".join(part for part in parts if not unicodedata.combining(part)))


def _identifiers(dataset: Dataset) -> re.Pattern[str]:
    from pydicom.datadict import dictionary_has_tag, dictionary_VR

    tags = filter(dictionary_has_tag, list(dataset.keys()))
    people = [str(dataset[tag].value) for tag in tags if dictionary_VR(tag) == "PN"]
    words = [_plain(str(dataset.get(keyword) or "")).strip() for keyword in _IDENTIFIERS]
    words += re.findall(r"[^\W_]+", _plain(" ".join(people)))
    patterns = []
    for word in sorted((word for word in words if len(word) > 1), key=len, reverse=True):
        letters = [_SPELT_OUT.get(letter[0], re.escape(letter)) for letter in _LETTER.findall(word)]
        patterns += [_whole_if_short("".join(letters), len(letters)), _whole_if_short(re.escape(word), len(word))]
    return re.compile("|".join([*patterns, *_DATES_AND_NUMBERS]))


def _whole_if_short(pattern: str, length: int) -> str:
    """Two letters turn up inside many words, and two digits inside many numbers."""
    joined = r"[^\W_]" if pattern.isdecimal() else r"[^\W\d_]"
    return pattern if length > 2 else f"(?<!{joined}){pattern}(?!{joined})"
