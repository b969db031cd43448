"""The broad differences of brightness that coils and scanners make."""

from torch import Tensor

from guidedmorph.geometry.blur import Blur
from guidedmorph.registration.scan import Image

_SHADING_MM = 25.0


def broad_gain(image: Image, other: Tensor, weight: Tensor, scale: float) -> Tensor:
    """What to multiply the image by for it to be shaded as the other one on its grid is, where the weight is."""
    coarse = image.grid.coarsened(_SHADING_MM * scale / 3)
    blur = Blur(image.grid, coarse, _SHADING_MM * scale, other.device)
    gain = (blur(other * weight) + 1e-4) / (blur(image.values * weight) + 1e-4)
    return Image(gain.clamp_(0.1, 10), coarse).on_parallel(image.grid)
