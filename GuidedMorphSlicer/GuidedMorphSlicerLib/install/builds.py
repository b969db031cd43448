"""Which build of PyTorch suits this computer.

The builds are of fixed releases, so what is said of them stays true. The GPUs of each come from the CUDA support
matrix in PyTorch's RELEASE.md and the table in `torch.cuda`, and the oldest drivers from NVIDIA's CUDA release notes.
"""

import platform
import re
import subprocess
import sys
from dataclasses import dataclass
from typing import Any

TORCH = "2.16.0"  # the release that the tests run on
_INDEX = "https://download.pytorch.org/whl/"
_GPU_MB, _CPU_MB = 4000, 300  # generous estimates: nothing is asked of the network before the user agrees


@dataclass(frozen=True)
class Gpu:
    capability: float
    driver: int


@dataclass(frozen=True)
class Machine:
    system: str  # as sys.platform
    processor: str
    gpu: Gpu | None = None


@dataclass(frozen=True)
class Build:
    requirements: tuple[str, ...]
    index: str | None  # besides pip's own
    download_mb: int
    for_gpu: bool = False


# Best first: (version, oldest and newest compute capability, oldest driver).
_CUDA = (
    (f"{TORCH}+cu132", 7.5, 99.0, 580),
    ("2.13.0+cu126", 5.0, 9.0, 528),  # CUDA 13 needs a newer GPU and driver
    ("2.11.0+cu128", 7.5, 12.0, 528),  # the last release for a Blackwell GPU on a driver from before CUDA 13
)


def this_machine() -> Machine:
    return Machine(sys.platform, platform.machine().lower(), None if sys.platform == "darwin" else _nvidia_gpu())


def builds_for(machine: Machine) -> list[Build]:
    """The best build, and after a GPU build the one to fall back on."""
    if machine.system == "darwin" and machine.processor == "x86_64":
        # The last release for Intel needs NumPy 1, so the worker gets its own, and a SciPy that accepts it.
        return [Build(("torch==2.2.2", "numpy>=1.26,<2", "scipy>=1.13"), None, _CPU_MB)]
    if machine.system == "linux":  # here alone, PyPI's build is for CUDA
        cpu = Build((f"torch=={TORCH}+cpu",), _INDEX + "cpu", _CPU_MB)
    else:
        cpu = Build((f"torch=={TORCH}",), None, _CPU_MB)
    gpu = machine.gpu
    for version, oldest, newest, driver in _CUDA:
        if gpu and oldest <= gpu.capability <= newest and gpu.driver >= driver:
            return [Build((f"torch=={version}",), _INDEX + version.partition("+")[2], _GPU_MB, for_gpu=True), cpu]
    return [cpu]


def no_console() -> dict[str, Any]:
    """Options for a subprocess, so that Windows opens no console for it."""
    return {"creationflags": getattr(subprocess, "CREATE_NO_WINDOW", 0)}


def _nvidia_gpu() -> Gpu | None:
    """Of several GPUs, CUDA puts the fastest first."""
    command = ["nvidia-smi", "--query-gpu=compute_cap,driver_version", "--format=csv,noheader"]
    try:
        listed = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, **no_console())
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.findall(rb"^(\d+\.\d+), *(\d+)\.", listed.stdout, re.MULTILINE)
    gpus = [Gpu(float(capability), int(driver)) for capability, driver in found]
    return max(gpus, key=lambda gpu: gpu.capability, default=None)
