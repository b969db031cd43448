"""Keeping the page in a prostate result's folder true to the user's decision, without the scans to draw it again."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from guidedmorph.io import folder
from guidedmorph.io.files import replacing, writing
from guidedmorph.quality.figures import Figures

_DECISION = re.compile(rb'(?<=<b id="decision">Decision: )\w+')


@contextmanager
def following_decision(place: Path, report: Figures) -> Iterator[None]:
    """Round the storing of a decision. The page shows targets, so it goes before a rejection is stored."""
    page, decision = place / folder.PAGE, report["decision"]
    is_ours = folder.has_page(place)
    if is_ours and decision == "rejected" and report["verdict"] != "failed":
        with writing("result folder"):
            page.unlink()
    yield
    if is_ours and page.is_file():
        with replacing(page) as scratch:
            scratch.write_bytes(_DECISION.sub(decision.encode(), page.read_bytes()))
