"""The engine's file of glands and targets as text, which is how a scene holds it."""

import base64
import tempfile
from functools import lru_cache
from pathlib import Path

from guidedmorph.io.fusions import load_fusion, save_fusion
from guidedmorph.targets.types import Fusion


def as_text(fusion: Fusion) -> str:
    with tempfile.TemporaryDirectory() as folder:
        save_fusion(path := Path(folder, "fusion.npz"), fusion)
        return base64.encodebytes(path.read_bytes()).decode("ascii")


@lru_cache(maxsize=4)
def from_text(text: str) -> Fusion:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "fusion.npz")).write_bytes(base64.decodebytes(text.encode("ascii")))
        return load_fusion(path)
