"""What every page shares: its templates, their way of showing figures, and pictures that live inside the page."""

import base64
import io
from functools import cache

from jinja2 import Environment, PackageLoader
from PIL import Image

from guidedmorph import __version__
from guidedmorph.geometry.space import Array


@cache
def environment() -> Environment:
    """A page extends base.html. Every value is escaped, so users' text stays text."""
    found = Environment(
        loader=PackageLoader("guidedmorph.reporting"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    found.filters |= {"data_url": data_url, "figure": _figure, "percent": _percent}
    found.globals["version"] = __version__
    return found


def data_url(pixels: Array) -> str:
    """A JPEG of bytes (H, W) or (H, W, 3). It is made from the bare pixels, so it has no metadata."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=88, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def _figure(value: object, digits: int = 2, sign: str = "") -> str:
    """A dash for a figure that is null, or that an earlier release did not store."""
    if not isinstance(value, int | float):
        return "\N{EN DASH}"
    return f"{value:{sign}z.{digits}f}".replace("-", "\N{MINUS SIGN}")


def _percent(share: object, digits: int = 0) -> str:
    if not isinstance(share, int | float):
        return _figure(None)
    least = 10**-digits
    return f"under {least:.{digits}f}%" if 0 < 100 * share < least else f"{100 * share:.{digits}f}%"
