"""Real pip in a scratch environment, against tiny stand-in wheels. No test reaches a host."""

import json
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import time
import tomllib
import venv
import zipfile
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pip
import pytest

from guidedmorph.errors import InputError
from GuidedMorphSlicerLib import install, install_folder
from GuidedMorphSlicerLib.errors import Cancelled, WorkerError
from GuidedMorphSlicerLib.install import builds, planning
from GuidedMorphSlicerLib.install.builds import TORCH, Gpu, Machine, builds_for
from GuidedMorphSlicerLib.worker import Worker, default_command

ROOT = Path(__file__).parents[2]
NO_GPU, INTEL_MAC = Machine("linux", "x86_64"), Machine("darwin", "x86_64")
NEW_GPU = Machine("linux", "x86_64", Gpu(12.0, 580))
BUNDLED = {"numpy": "2.0.2", "pillow": "11.0", "scipy": "1.13.1", "SimpleITK": "2.5.2", "typing_extensions": "4.0"}
NUMPY = "def ones(count): return [1] * count"
A_TORCH = """
import numpy, types
class Tensor:
    def numpy(self): pass
    def cuda(self):
        if not KERNELS: raise RuntimeError("no kernel image is available for execution on the device")
        return self
    __add__ = lambda self, other: self
    sum = item = lambda self: self
def from_numpy(values):
    if __version__ == "2.2.2" and numpy.__version__ >= "2": raise RuntimeError("Numpy is not available")
    return Tensor()
cuda = types.SimpleNamespace(is_available=lambda: "+cu" in __version__)
KERNELS = True
"""

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the scratch environment is laid out for Unix")


def files_of(name, version, code="", requires=()):
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    return {
        f"{name}/__init__.py": f"__version__ = {version!r}\n{NUMPY if name == 'numpy' else code}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }


class Slicer:
    """A Python with Slicer's packages, and folders that stand for PyPI and for PyTorch's indexes."""

    def __init__(self, folder):
        self.folder = folder
        venv.create(folder / "python", symlinks=True)
        (self.site,) = folder.glob("python/lib/python*/site-packages")
        (self.site / "pip").symlink_to(Path(pip.__file__).parent)
        home = folder / "python" / install_folder.default_home().name
        launcher = folder / "PythonSlicer"  # as Slicer's does, it puts its own paths first and runs Python as a child
        launcher.write_text(f'#!/bin/sh\nPYTHONPATH="{self.site}:$PYTHONPATH" "{folder}/python/bin/python" "$@"\n')
        launcher.chmod(0o755)
        self.python = install.Python(str(launcher), (str(self.site),), home)
        for name, version in BUNDLED.items():
            self.bundle(name, version)
        self.publish("typing_extensions", "4.15")
        self.publish("torch", f"{TORCH}+cpu", A_TORCH, ["typing_extensions>=4.10"], index="cpu")

    def bundle(self, *package):
        for path, text in files_of(*package).items():
            (self.site / path).parent.mkdir(exist_ok=True)
            (self.site / path).write_text(text)

    def publish(self, name, version, code="", requires=(), index="pypi"):
        folder = self.folder / index / name.lower().replace("_", "-")
        folder.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            for path, text in files_of(name, version, code, requires).items():
                wheel.writestr(path, text)
        links = [f'<a href="{wheel.name}">wheel</a>' for wheel in folder.glob("*.whl")]
        (folder / "index.html").write_text("<!DOCTYPE html>" + "".join(links))
        return folder

    def plan(self, *extra, machine=NO_GPU, **options):
        return install.plan(*extra, python=self.python, machine=machine, **options)

    def install(self, *extra, **options):
        return install.start(self.plan(*extra, **options)).result()

    def own_files(self):
        paths = [path for path in self.site.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
        return {path: path.read_bytes() for path in paths}

    def versions(self, *names, in_worker=True):
        activate = "from GuidedMorphSlicerLib.install_folder import activate; activate(); " * in_worker
        code = f"{activate}print(*[__import__(name).__version__ for name in {names}])"
        return (
            subprocess.check_output([self.python.executable, "-c", code], cwd=ROOT / "GuidedMorphSlicer")
            .decode()
            .split()
        )

    def kept(self):
        """What is in the extension's folder once the litter has been swept."""
        for child in install.job._sweepers:
            child.wait()
        return sorted(path.name for path in self.python.home.glob("*") if path.name != "lock")


@pytest.fixture
def a_slicer(tmp_path, monkeypatch):
    folder = tmp_path / "Ünï cödé"
    for name in [name for name in os.environ if name.upper().startswith("PIP_") or name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    monkeypatch.setenv("PIP_USER", "1")
    monkeypatch.setenv("PIP_INDEX_URL", (folder / "pypi").as_uri())
    monkeypatch.setattr(builds, "_INDEX", folder.as_uri() + "/")
    return Slicer(folder)


def worker_failure(a_slicer):
    """Why the real worker cannot start in that Python, whose stand-in for the engine only imports torch."""
    script = a_slicer.folder / "module/GuidedMorphSlicerLib"
    (script.parent / "guidedmorph").mkdir(parents=True, exist_ok=True)
    script.mkdir(exist_ok=True)
    for name in ("__init__.py", "worker_main.py", "install_folder.py"):
        (script / name).write_bytes(Path(default_command()[1]).with_name(name).read_bytes())
    (script.parent / "guidedmorph/threads.py").write_text("def spare_the_cores(): import numpy")
    (script / "tasks.py").write_text("import torch\ndef warm(): return {'torch': torch.__version__}")
    worker = Worker([a_slicer.python.executable, str(script / "worker_main.py")])
    worker.warm()
    while not (worker.ready or worker.failure):
        time.sleep(0.01)
        worker.poll()
    worker.close()
    return worker.failure


def test_asking_states_the_size_and_declining_changes_nothing(a_slicer):
    plan = a_slicer.plan()
    assert "Install PyTorch for the CPU now? The download is up to about 300 MB" in plan.question
    assert "NVIDIA GPU now? The download is up to about 4 GB" in a_slicer.plan(machine=NEW_GPU).question
    assert "Nothing was installed" in plan.declined and not a_slicer.python.home.exists()
    assert a_slicer.plan() == plan and not install.is_ready(a_slicer.python)


def test_a_first_install_changes_no_package_of_slicers_even_one_too_old_for_torch(a_slicer):
    before, lines = a_slicer.own_files(), set()
    job = install.start(a_slicer.plan())
    while not job.poll():
        lines.add(job.last_line)
        time.sleep(0.005)
    assert job.result() == f"PyTorch {TORCH}+cpu is installed and runs on the CPU." and len(lines) > 2
    assert a_slicer.own_files() == before and a_slicer.kept() == ["0001-torch"]
    assert a_slicer.versions("torch", "typing_extensions", "numpy") == [f"{TORCH}+cpu", "4.15", "2.0.2"]
    assert a_slicer.versions("typing_extensions", in_worker=False) == ["4.0"]
    assert a_slicer.plan() is None and install.is_ready(a_slicer.python)


@pytest.mark.slow
def test_a_torch_that_raises_on_import_is_explained_and_repaired(a_slicer):
    a_slicer.bundle("torch", "2.6.0", "raise ImportError('compiled using NumPy 1.x')")
    assert a_slicer.plan() is None
    failure = worker_failure(a_slicer)
    assert isinstance(failure, WorkerError) and "reinstall PyTorch" in str(failure)
    a_slicer.install(repair=True)
    assert worker_failure(a_slicer) is None

    (a_slicer.python.home / "0001-torch/torch/__init__.py").write_text("raise OSError")
    assert worker_failure(a_slicer)
    a_slicer.install(repair=True)
    assert worker_failure(a_slicer) is None and a_slicer.kept() == ["0002-torch"]


@pytest.mark.slow
def test_an_intel_mac_gets_a_numpy_of_its_own_that_its_torch_works_with(a_slicer):
    a_slicer.bundle("torch", "2.2.2", A_TORCH)
    for package in [("torch", "2.2.2", A_TORCH), ("numpy", "1.26.4"), ("numpy", "2.4.6")]:
        a_slicer.publish(*package)
    a_slicer.publish("scipy", "1.17.1", "", ["numpy>=1.26.4"])
    a_slicer.publish("scipy", "1.18.0", "", ["numpy>=2"])
    assert "does not work with Slicer's NumPy 2" in a_slicer.plan(machine=INTEL_MAC).question
    a_slicer.install(machine=INTEL_MAC)
    assert a_slicer.versions("torch", "numpy", "scipy") == ["2.2.2", "1.26.4", "1.17.1"]
    assert a_slicer.versions("numpy", in_worker=False) == ["2.0.2"] and a_slicer.plan(machine=INTEL_MAC) is None


def test_an_obsolete_torch_is_named_and_a_new_gpu_gets_its_build(a_slicer):
    a_slicer.bundle("torch", "1.8.1")
    a_slicer.publish("torch", f"{TORCH}+cu132", A_TORCH, index="cu132")
    a_slicer.publish("torch", TORCH, "raise ImportError")
    assert "cannot use the PyTorch 1.8.1" in a_slicer.plan(machine=NEW_GPU).question
    assert a_slicer.install(machine=NEW_GPU) == f"PyTorch {TORCH}+cu132 is installed and runs on the GPU."
    assert a_slicer.versions("torch", in_worker=False) == ["1.8.1"]


@pytest.mark.slow
def test_a_build_that_cannot_use_the_gpu_gives_way_to_the_cpus_and_says_so(a_slicer):
    a_slicer.publish("torch", f"{TORCH}+cu132", A_TORCH + "KERNELS = False", index="cu132")
    assert "+cpu is installed and runs on the CPU; the GPU could not be used" in a_slicer.install(machine=NEW_GPU)
    assert a_slicer.versions("torch") == [f"{TORCH}+cpu"]


@pytest.mark.parametrize(
    ("code", "detail"), [("raise OSError('DLL load failed')", "DLL load failed"), ("import os; os.abort()", "Aborted")]
)
@pytest.mark.slow
def test_a_download_that_does_not_load_is_not_kept(a_slicer, code, detail):
    a_slicer.publish("torch", f"{TORCH}+cpu", code, index="cpu")
    with pytest.raises(install.InstallError, match="does not run on this computer") as caught:
        a_slicer.install()
    assert detail in caught.value.details and a_slicer.kept() == []


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        (Machine("win32", "amd64", Gpu(8.9, 581)), f"{TORCH}+cu132"),
        (Machine("win32", "amd64", Gpu(8.6, 552)), "2.13.0+cu126"),
        (Machine("linux", "x86_64", Gpu(6.1, 580)), "2.13.0+cu126"),
        (Machine("linux", "x86_64", Gpu(12.0, 570)), "2.11.0+cu128"),
        (Machine("linux", "x86_64", Gpu(8.6, 515)), f"{TORCH}+cpu"),
        (Machine("win32", "amd64", Gpu(3.5, 580)), TORCH),
        (Machine("darwin", "arm64"), TORCH),
    ],
)
def test_the_build_suits_both_the_gpu_and_its_driver(machine, expected):
    build = builds_for(machine)[0]
    assert build.requirements == (f"torch=={expected}",)
    assert build.index == (f"https://download.pytorch.org/whl/{expected.split('+')[1]}" if "+" in expected else None)


@pytest.mark.parametrize(
    ("says", "gpu"),
    [("6.1, 580.65.06\n8.9, 580.65.06", Gpu(8.9, 580)), ("NVIDIA-SMI has failed", None), (None, None)],
)
def test_the_gpu_is_read_from_nvidia_smi(tmp_path, monkeypatch, says, gpu):
    if says:
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{says}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert builds._nvidia_gpu() == gpu


@pytest.mark.slow
def test_no_network_is_explained_and_a_retry_works(a_slicer, monkeypatch):
    with socket.socket() as closed, monkeypatch.context() as offline:
        closed.bind(("127.0.0.1", 0))  # our own port, on which nothing listens
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/"
        offline.setenv("PIP_INDEX_URL", url)
        offline.setenv("PIP_RETRIES", "0")
        offline.setattr(builds, "_INDEX", url)
        with pytest.raises(install.InstallError, match="check the network connection"):
            a_slicer.install()
    assert a_slicer.kept() == [] and "is installed" in a_slicer.install()


@pytest.mark.parametrize(
    "how",
    [
        pytest.param("cancelled", marks=pytest.mark.slow),
        "killed",
        pytest.param("Slicer crashed", marks=pytest.mark.slow),
    ],
)
def test_an_interrupted_install_leaves_nothing_half_done_and_a_retry_works(a_slicer, how):
    """It is stopped at the worst moment, with every file unpacked."""
    pid_file = a_slicer.folder / "pid"
    hangs = f"import os, time; open({str(pid_file)!a}, 'w').write(f'{{os.getpid()}} '); time.sleep(60)"
    a_slicer.publish("torch", f"{TORCH}+cpu", hangs, index="cpu")
    if how == "Slicer crashed":
        code = (
            "import pickle, sys; from GuidedMorphSlicerLib import install; "
            "install.start(pickle.load(sys.stdin.buffer)).result()"
        )
        slicer = subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, cwd=ROOT / "GuidedMorphSlicer")
        with slicer.stdin:
            pickle.dump(a_slicer.plan(), slicer.stdin)
        has_ended = slicer.poll
    else:
        job = install.start(a_slicer.plan())
        has_ended = job.poll
    while not (pid_file.exists() and pid_file.read_text()):
        assert not has_ended()
        time.sleep(0.01)
    pid = int(pid_file.read_text())
    with pytest.raises(install.InstallError, match="Another GuidedMorph install"):
        a_slicer.install()

    if how == "Slicer crashed":
        slicer.kill()
        slicer.wait()
    elif how == "cancelled":
        job.cancel()
        with pytest.raises(Cancelled, match="start it again"):
            job.result()
    else:
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(install.InstallError, match="stopped before it was complete"):
            job.result()
    assert "needs PyTorch" in a_slicer.plan().question
    a_slicer.publish("torch", f"{TORCH}+cpu", A_TORCH, index="cpu")
    a_slicer.install()
    assert a_slicer.kept() == ["0001-torch"]
    state = Path(f"/proc/{pid}/stat")
    assert not state.exists() or state.read_text().split()[2] == "Z"


def test_an_extra_adds_only_what_is_missing_and_never_forces_a_bundled_version(a_slicer, monkeypatch):
    monkeypatch.setitem(planning.EXTRAS, "networks", planning.Needs(("blocks",), 5))
    a_slicer.publish("SimpleITK", "3.0")
    a_slicer.publish("blocks", "2.0", "", ["torch", "SimpleITK>=3"])
    before = a_slicer.own_files()
    with pytest.raises(install.InstallError, match="do not go with those that Slicer bundles"):
        a_slicer.install("networks")
    a_slicer.publish("blocks", "1.0", "", ["torch", "SimpleITK"])
    assert "Install blocks now? The download is up to about 5 MB" in a_slicer.plan("networks").question
    a_slicer.install("networks")
    assert a_slicer.versions("blocks", "SimpleITK") == ["1.0", "2.5.2"] and a_slicer.own_files() == before
    assert [path.name for path in a_slicer.python.home.glob("*-networks/*/__init__.py")] == ["__init__.py"]
    assert a_slicer.plan("networks") is None
    with pytest.raises(InputError, match="no optional part"):
        a_slicer.plan("network")


def test_highdicom_is_refused_by_an_old_pydicom_and_names_the_slicer_that_it_needs(a_slicer):
    a_slicer.bundle("pydicom", "2.4.4")
    with pytest.raises(InputError, match=r"Slicer 5\.12"):
        a_slicer.plan("dicom")


@pytest.mark.slow
def test_highdicom_comes_in_a_release_that_suits_the_bundled_pydicom(a_slicer):
    a_slicer.bundle("pydicom", "3.0.2")
    a_slicer.bundle("torch", TORCH)
    a_slicer.publish("pydicom", "4.0")
    a_slicer.publish("highdicom", "0.29.1", "", ["pydicom>=3.0.1"])
    a_slicer.publish("highdicom", "1.0", "", ["pydicom>=4"])
    a_slicer.install("dicom")
    assert a_slicer.versions("highdicom", "pydicom") == ["0.29.1", "3.0.2"]


def test_the_documented_install_from_a_folder_needs_no_index(a_slicer, monkeypatch, capsys):
    monkeypatch.chdir(a_slicer.folder)
    with pytest.raises(InputError, match=r"no \.whl files"):
        a_slicer.plan(wheels="wheels")
    (a_slicer.folder / "cpu/torch").rename("wheels")
    with pytest.raises(install.InstallError, match="folder lacks a package"):
        a_slicer.install(wheels="wheels")
    for wheel in [*Path("pypi").rglob("*.whl"), *a_slicer.publish("pillow", "12.0").glob("*.whl")]:
        wheel.rename(Path("wheels", wheel.name))
    (a_slicer.site / "pillow-11.0.dist-info").rename(a_slicer.site / "gone")

    monkeypatch.setattr(planning, "Python", lambda: a_slicer.python)
    monkeypatch.setattr(planning, "this_machine", lambda: NO_GPU)
    page = (ROOT / "docs/install.md").read_text(encoding="utf-8")
    online, offline = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    names = {"logic": SimpleNamespace(worker=Worker())}
    exec(offline, names)
    assert a_slicer.versions("torch", "pillow") == [f"{TORCH}+cpu", "12.0"]
    exec(online, names)
    assert capsys.readouterr().out == f"PyTorch {TORCH}+cpu is installed and runs on the CPU.\n"


def test_a_folder_that_cannot_be_made_is_explained(a_slicer, monkeypatch):
    def denied(*_, **__):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Path, "mkdir", denied)
    with pytest.raises(install.InstallError, match="cannot be written to"):
        a_slicer.install()


@pytest.mark.slow
def test_the_check_passes_the_real_torch(tmp_path):
    command = [sys.executable, Path(install.__file__).with_name("step_main.py"), "check", tmp_path / "answer"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as child:
        assert child.wait() == 0
    release = metadata.version("torch").partition("+")[0]  # only the module names the build, as in 2.16.0+cu132
    assert json.loads((tmp_path / "answer").read_text())["torch"].partition("+")[0] == release
    assert install.plan() is None


def test_the_requirements_are_the_projects():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = {name: set(needs.requirements) for name, needs in planning.EXTRAS.items()}
    required = {
        planning.TORCH,
        *planning.LIBRARIES.requirements,
        *extras.pop("mammography"),
        *extras.pop("report"),
    }
    for_intel_macs = {each for each in project["dependencies"] if "darwin" in each}  # its build brings that NumPy
    assert required == set(project["dependencies"]) - for_intel_macs
    assert extras.pop("dicom") == set(project["optional-dependencies"]["dicom"])
    wanted = project["optional-dependencies"]["models"]
    spelt_out = {re.sub(r"\[.*\]", "", each) for each in wanted} | set(re.findall(r"\[(.*?)\]", " ".join(wanted)))
    assert extras == {"models": spelt_out | {"safetensors>=0.4"}} and "safetensors>=0.4" in required
    assert f"torch=={TORCH}" in (ROOT / "scripts/set-up").read_text()
