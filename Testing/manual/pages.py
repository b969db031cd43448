"""The manual's pages, and the examples in them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def console_examples(heading):
    """The Python under a second-level heading of the page on Slicer's console, as one program."""
    page = (ROOT / "docs" / "slicer.md").read_text("utf-8")
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    blocks = [code for language, code in FENCE.findall(section) if language == "python"]
    assert blocks
    return "\n".join(blocks)


def commands(script):
    """The arguments of each line of a shell example that starts `guidedmorph`."""
    lines = re.findall(r"^(?:\S*|torchrun .* )guidedmorph (.*)", script.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]
