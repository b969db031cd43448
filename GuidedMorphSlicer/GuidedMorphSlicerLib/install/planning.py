"""What is missing, found without importing it, and the question that asks to install it."""

import os
import sys
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from guidedmorph.errors import InputError
from guidedmorph.io.files import FilePath
from GuidedMorphSlicerLib import install_folder
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.install.builds import Build, Machine, builds_for, this_machine
from GuidedMorphSlicerLib.worker import default_command


@dataclass(frozen=True)
class Needs:
    requirements: tuple[str, ...]
    download_mb: int


# As in pyproject.toml, which a built extension does not hold. A test keeps the two alike.
TORCH = "torch>=2.2,<3"
PYDICOM = "pydicom>=2.4,<4"
LIBRARIES = Needs(("numpy>=1.26", "pillow>=10.1", "scipy>=1.13", "SimpleITK>=2.5"), 150)
# einops is named, since finding MONAI installed says nothing of its optional parts.
EXTRAS = {
    "models": Needs(("monai>=1.4,<2", "einops", "safetensors>=0.4"), 10),
    "dicom": Needs(("highdicom>=0.29.1",), 10),
    # pip always installs the rest; registering needs none of them.
    "mammography": Needs((PYDICOM, "safetensors>=0.4"), 5),
    "report": Needs(("Jinja2>=3.1",), 1),
}

OLD_PYDICOM = _(
    "Segmentations can be exported as DICOM SEG only from Slicer 5.12 on, because this Slicer's pydicom is too old; "
    "update Slicer, or save them as .seg.nrrd."
)
DECLINED = _("Nothing was installed, so GuidedMorph cannot register yet; choose to install whenever you are ready.")


@dataclass(frozen=True)
class Python:
    """The interpreter that runs the worker."""

    executable: str = field(default_factory=lambda: default_command()[0])
    paths: tuple[str, ...] = field(default_factory=lambda: tuple(sys.path))
    home: Path = field(default_factory=install_folder.default_home)

    def version(self, name: str) -> str | None:
        """Of the package that the worker would import."""
        paths = [*map(str, install_folder.layers(self.home)), *self.paths]
        return next((found.version for found in metadata.distributions(name=name, path=paths)), None)

    def has(self, requirement: str) -> bool:
        wanted = Requirement(requirement)
        version = self.version(wanted.name)
        return version is not None and wanted.specifier.contains(version, prereleases=True)


@dataclass(frozen=True)
class Plan:
    question: str
    download_mb: int
    builds: tuple[Build, ...]  # of PyTorch, best first; none if the present one will do
    others: dict[str, tuple[str, ...]]  # requirements, by the name of the folder that they go into
    wheels: Path | None
    python: Python
    declined: str = DECLINED


def is_ready(python: Python | None = None) -> bool:
    """Whether a registration has its packages. Unlike `plan`, this never waits for the GPU's driver to answer."""
    python = python or Python()
    return not _torch_fault(python, repair=False) and all(map(python.has, LIBRARIES.requirements))


def suits_highdicom(python: Python | None = None) -> bool:
    """It needs pydicom 3, and Slicer 5.10 bundles 2.4."""
    python = python or Python()
    return python.version("pydicom") is None or python.has("pydicom>=3.0.1")


def plan(
    extra: str | None = None,
    *,
    repair: bool = False,
    wheels: FilePath | None = None,
    python: Python | None = None,
    machine: Machine | None = None,
) -> Plan | None:
    """What a registration, or that extra, still needs; None if nothing.

    `repair` replaces PyTorch whatever its state. `wheels` is a folder to install from, in place of the network.
    """
    if extra is not None and extra not in EXTRAS:
        raise InputError(_("GuidedMorph has no optional part called {name!r}; check its name.").format(name=extra))
    if wheels is not None and not any(Path(wheels).glob("*.whl")):
        raise InputError(_("That folder holds no .whl files; choose the folder that the packages were downloaded to."))
    python = python or Python()
    if extra == "dicom" and not suits_highdicom(python):
        raise InputError(OLD_PYDICOM)
    wanted = {"libraries": LIBRARIES} | ({extra: EXTRAS[extra]} if extra else {})
    others = {name: needs for name, needs in wanted.items() if not all(map(python.has, needs.requirements))}
    names = [Requirement(each).name for needs in others.values() for each in needs.requirements if not python.has(each)]
    download_mb = sum(needs.download_mb for needs in others.values())
    builds, cause = [], _("GuidedMorph needs packages that Slicer does not include.")
    if fault := _torch_fault(python, repair):
        machine = machine or this_machine()
        builds, cause = builds_for(machine), fault
        if wheels is None:
            names.insert(0, _("PyTorch for {hardware}").format(hardware=_hardware(builds[0], machine)))
            download_mb += builds[0].download_mb
        else:  # whichever build has been brought along
            names.insert(0, "PyTorch")
            builds = [Build((TORCH, *builds[0].requirements[1:]), None, 0)]
    if not names:
        return None
    cost = _("The download is up to about {size}") if wheels is None else _("Nothing is downloaded")
    question = _("{cause} Install {names} now? {cost}, and Slicer's own packages stay as they are.")
    return Plan(
        question.format(cause=cause, names=", ".join(names), cost=cost.format(size=_size(download_mb))),
        download_mb if wheels is None else 0,
        tuple(builds),
        {name: needs.requirements for name, needs in others.items()},
        None if wheels is None else Path(os.path.abspath(wheels)),
        python,
    )


def _torch_fault(python: Python, repair: bool) -> str | None:
    version = python.version("torch")
    if version is None:
        return _("GuidedMorph needs PyTorch, which Slicer does not include.")
    if not python.has(TORCH):
        return _("GuidedMorph cannot use the PyTorch {version} that is installed.").format(version=version)
    if not python.has("torch>=2.3") and python.has("numpy>=2"):
        return _("The PyTorch {version} that is installed does not work with Slicer's NumPy 2.").format(version=version)
    text = _("GuidedMorph can use a fresh PyTorch in place of the installed {version}.")
    return text.format(version=version) if repair else None


def _hardware(build: Build, machine: Machine) -> str:
    if build.for_gpu:
        return _("this computer's NVIDIA GPU")
    return _("the CPU (the NVIDIA GPU or its driver is too old)") if machine.gpu else _("the CPU")


def _size(megabytes: int) -> str:
    return f"{megabytes} MB" if megabytes < 1000 else f"{megabytes / 1000:.2g} GB"
