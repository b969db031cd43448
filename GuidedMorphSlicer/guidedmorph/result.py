"""What a registration gives back, and reading it from its folder."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from guidedmorph import inputs
from guidedmorph.geometry.transform import Registration, Transform
from guidedmorph.geometry.volume import Segmentation, Volume
from guidedmorph.io import folder
from guidedmorph.io.fusions import load_fusion
from guidedmorph.io.itk import image_on
from guidedmorph.io.results import load_registration
from guidedmorph.io.transforms import to_itk_transform
from guidedmorph.targets.types import Fusion

if TYPE_CHECKING:
    import SimpleITK as sitk


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    registration: Registration
    warped: Volume | None  # the moving scan on the fixed grid
    labels: tuple[Segmentation, ...]  # the moving scan's labels on the fixed grid
    report: dict[str, Any]
    unmatched: Segmentation | None = None  # tissue with no counterpart, on a coarse grid in the fixed scan
    doubt: Volume | None = None  # from 0 (sure) to 1, on such a grid
    fusion: Fusion | None = None  # under the preset prostate: the rigid fit, view, margin, glands, targets and cores
    folder: Path | None = None  # where it is stored
    raw: Transform | None = None  # a network's own answer, fixed point -> moving point, folds included; never stored

    @property
    def verdict(self) -> str:
        """One of good, review and failed."""
        return str(self.report["verdict"])

    def itk_transform(self, *, inverse: bool = False) -> sitk.Transform:
        """Fixed point -> moving point in LPS, which is what `SimpleITK.Resample` takes to warp the moving scan."""
        return to_itk_transform(self._transform(inverse))

    def itk_displacement(self, *, inverse: bool = False) -> sitk.Image:
        """The same transform as a float32 vector image on the fixed grid, or for the inverse on the moving grid."""
        from guidedmorph.geometry.sampling import displacement_lps

        transform = self._transform(inverse)
        return image_on(transform.grid, displacement_lps(transform))

    def _transform(self, inverse: bool) -> Transform:
        return self.registration.inverse if inverse else self.registration.forward

    def __repr__(self) -> str:
        return f"<Result: {self.verdict}>"


def read_result(place: Path, *, with_warped: bool = True) -> Result:
    """A file that has since been removed is left out. So are the large warped scan and labels, unless `with_warped`."""
    report = folder.read_pair_report(place)
    registration = load_registration(place / folder.REGISTRATION)
    present = [name for name in folder.listed_files(report) if (place / name).exists()]

    def volume(name: str, what: str) -> Volume | None:
        image = inputs.as_image(place / name, f"result's {what}") if name in present else None
        return image if isinstance(image, Volume) else None

    def labels(name: str, what: str) -> Segmentation:
        return inputs.as_labels(place / name, f"result's {what}", registration.forward.grid, may_look_like_a_scan=True)

    return Result(
        registration,
        volume(folder.WARPED, "warped volume") if with_warped else None,
        tuple(labels(name, "label map") for name in present if with_warped and name.startswith(folder.LABELS)),
        report,
        labels(folder.UNMATCHED, "unmatched tissue") if folder.UNMATCHED in present else None,
        volume(folder.DOUBT, "map of doubt"),
        load_fusion(place / folder.FUSION) if folder.FUSION in report["files"] else None,
        place.absolute(),
    )
