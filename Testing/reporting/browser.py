"""Opening a page's file in headless Chromium, and reading a page without it."""

import base64
import html
import io
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")
_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--allow-file-access-from-files",
    "--hide-scrollbars",
]


def chromium(page, *flags):
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *_FLAGS, *as_root, f"--user-data-dir={page.parent / 'profile'}", *flags, page.as_uri()]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout


def evaluated(pages, widths, function):
    """What a JavaScript function of a document gives for each page, in a window of each width."""
    frames = "".join(f'<iframe src="{page.as_uri()}" width="{w}"></iframe>' for page in pages for w in widths)
    script = f"[...document.querySelectorAll('iframe')].map(frame => ({function})(frame.contentDocument))"
    holder = pages[0].with_name("holder.html")
    holder.write_text(
        f"{frames}<pre id=found></pre><script>onload = () => found.append(JSON.stringify({script}))</script>"
    )
    return json.loads(html.unescape(re.search('<pre id="found">(.*)</pre>', chromium(holder, "--dump-dom"))[1]))


def words(page):
    """The text that a reader sees."""
    return " ".join(html.unescape(re.sub(r"(?s)<style>.*?</style>|<[^>]+>", " ", page)).split())


def decoded(url):
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


def figures(page, section, kind):
    """The axial, coronal and sagittal figure of one kind, from the element with this id on."""
    return re.findall(rf'(?s)<figure data-kind="{kind}">.*?</figure>', page[page.index(f'id="{section}"') :])[:3]


def pixels(figure):
    return np.asarray(decoded(re.search('src="([^"]+)"', figure)[1]), float)


def mm_per_pixel(figure):
    """As a reader would take it from the scale bar."""
    percent, mm = map(float, re.search(r'width: ([\d.]+)%">([\d.]+) mm', figure).groups())
    return mm / (percent / 100 * pixels(figure).shape[1])


def outline_xy(figure, kind):
    return np.array(re.findall(r"-?[\d.]+", re.search(f'class="{kind}" d="([^"]+)"', figure)[1]), float).reshape(-1, 2)
