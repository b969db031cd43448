"""Running pip and the check of PyTorch, a step at a time."""

import errno
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from packaging.requirements import Requirement

from GuidedMorphSlicerLib import install_folder
from GuidedMorphSlicerLib.errors import Cancelled, WorkerError
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.install import planning
from GuidedMorphSlicerLib.install.builds import Build, no_console
from GuidedMorphSlicerLib.install.planning import Plan
from GuidedMorphSlicerLib.turns import wait_for

type _Steps[Outcome] = Generator[None, None, Outcome]  # yields whenever it would have to wait

_BUSY = _("Another GuidedMorph install is running; wait for it to end and try again.")
_CANCELLED = _("The install was stopped, and harmed nothing; start it again whenever you are ready.")
_NO_ROOM = _("The disk filled up during the install; free some space and try again.")
_NO_ACCESS = _("Slicer's folder cannot be written to; install Slicer in a folder of your own and try again.")
_NO_NETWORK = _(
    "The packages could not be downloaded; check the network connection and any proxy and try again, "
    "or install from a folder as the manual describes."
)
_NO_WHEEL = _("The folder lacks a package that is needed, or holds one for another computer; download them again.")
_CONFLICT = _(
    "The packages that are needed do not go with those that Slicer bundles, or with an older PyTorch; "
    "reinstall PyTorch or update Slicer, and try again."
)
_INTERRUPTED = _("The install stopped before it was complete, and harmed nothing; try again.")
_NO_LOAD = _(
    "PyTorch was downloaded but does not run on this computer, so it was not kept; "
    "install the system's updates and try again."
)
_ON_GPU = _("PyTorch {version} is installed and runs on the GPU.")
_ON_CPU = _("PyTorch {version} is installed and runs on the CPU.")
_FELL_BACK = _(
    "PyTorch {version} is installed and runs on the CPU; the GPU could not be used, so update its driver and reinstall."
)
_POLL_S = 0.02


class InstallError(WorkerError):
    """The message is one sentence that says what to do; `details` holds pip's last output."""


class InstallJob:
    """Call `poll` from a timer until it is true, then `result`."""

    def __init__(self, plan: Plan) -> None:
        self.last_line = _("Starting the install")
        self._plan, self._home = plan, plan.python.home
        self._details = self._sentence = ""
        self._error: Exception | None = None
        self._steps = self._install()
        self.poll()

    def poll(self) -> bool:
        """Whether the install has ended, well or not. Never waits."""
        try:
            next(self._steps)
        except StopIteration:
            return True
        except InstallError as error:
            self._error = error
        except OSError as error:
            is_denied = isinstance(error, PermissionError) or error.errno == errno.EROFS
            sentence = _NO_ACCESS if is_denied else _NO_ROOM if error.errno == errno.ENOSPC else _INTERRUPTED
            self._error = InstallError(sentence, repr(error))
        return self._error is not None

    def cancel(self) -> None:
        if not self._sentence and not self._error:
            self._error = Cancelled(_CANCELLED)
            self._steps.close()

    def result(self) -> str:
        """Wait, and return a sentence with PyTorch's version and device; or raise InstallError or Cancelled."""
        wait_for(self.poll, self.cancel, _POLL_S)
        if self._error:
            raise self._error
        return self._sentence

    def _install(self) -> _Steps[None]:
        with ExitStack() as stack:
            self._home.mkdir(exist_ok=True)
            stack.enter_context(_alone_in(self._home))
            self._sweep()  # what an install that ended with Slicer left behind
            stack.callback(self._sweep)
            self._scratch = Path(tempfile.mkdtemp(prefix="tmp", dir=self._home))
            sentence = _("Everything that GuidedMorph needs is installed.")
            # PyTorch's check needs NumPy, and an extra may need PyTorch.
            others = dict(self._plan.others)
            if "libraries" in others:
                yield from self._add("libraries", others.pop("libraries"))
            if self._plan.builds:
                sentence = yield from self._add_torch(self._plan.builds)
            for name, requirements in others.items():
                yield from self._add(name, requirements)
        self._sentence = self.last_line = sentence

    def _add_torch(self, builds: Sequence[Build]) -> _Steps[str]:
        """With its own copy of every package that it needs, so that a broken one of Slicer's cannot spoil it."""
        answer_path = self._scratch / "check.json"
        for number, build in enumerate(builds):
            folder = self._scratch / str(number)
            index = ["--extra-index-url", build.index] if build.index else []
            yield from self._pip("--target", str(folder), *index, *build.requirements)
            self.last_line = _("Checking PyTorch")
            if not (yield from self._run("check", str(answer_path), first=folder)):
                if "most recent call" in self._details:
                    continue
                raise InstallError(_INTERRUPTED)  # ended from outside, which says nothing against this build
            answer = json.loads(answer_path.read_text())
            if answer["device"] == "cuda" or (answer["device"] == "cpu" and not build.for_gpu):
                folder.rename(install_folder.next_layer(self._home, "torch"))
                text = _ON_GPU if answer["device"] == "cuda" else _FELL_BACK if number else _ON_CPU
                return text.format(version=answer["torch"])
            if answer["device"] == "unusable" and self._plan.wheels:
                raise InstallError(_NO_WHEEL)
        raise InstallError(_NO_LOAD, self._details)

    def _add(self, name: str, requirements: Sequence[str]) -> _Steps[None]:
        """Fetch only what is missing. pip's `--target` overlooks what is installed, so a dry run lists that first."""
        python, folder = self._plan.python, self._scratch / name
        constraints, report = self._scratch / "constraints.txt", self._scratch / "report.json"
        kept = [Requirement(each).name for each in _engine_requirements() if python.has(each)]
        constraints.write_text("".join(f"{each}==={python.version(each)}\n" for each in kept))
        dry_run = ["--dry-run", "--report", str(report), "--constraint", str(constraints)]
        yield from self._pip(*dry_run, *requirements, replacing=name)
        missing = [each["metadata"] for each in json.loads(report.read_text("utf-8"))["install"]]
        if missing:
            pins = [f"{each['name']}=={each['version']}" for each in missing]
            yield from self._pip("--target", str(folder), "--no-deps", *pins)
            folder.rename(install_folder.next_layer(self._home, name))

    def _pip(self, *arguments: str, replacing: str = "") -> _Steps[None]:
        wheels = self._plan.wheels
        source = ["--no-index", "--find-links", wheels.as_uri()] if wheels else []
        options = ["--only-binary", ":all:", "--no-input", "--disable-pip-version-check", "--no-warn-conflicts"]
        options.append("--no-user")  # a user's pip settings may ask for it, which `--target` refuses
        if not (yield from self._run("pip", "install", *options, *source, *arguments, replacing=replacing)):
            raise InstallError(_cause(self._details, has_wheels=wheels is not None), self._details)

    def _run(self, *arguments: str, first: Path | None = None, replacing: str = "") -> _Steps[bool]:
        """Run a step, with the packages that the worker would have once `first` or `replacing` is in place."""
        replaced = "torch" if first else replacing
        layers = [layer for layer in install_folder.layers(self._home) if layer.name.partition("-")[2] != replaced]
        paths = os.pathsep.join(map(str, filter(None, [first, *layers])))
        environment = os.environ | {"GUIDEDMORPH_PATH": paths, "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
        if sys.platform != "win32":  # /tmp is often too small for PyTorch; on Windows the paths would grow too long
            environment["TMPDIR"] = str(self._scratch)
        log = self._scratch / "output.txt"
        with log.open("wb") as output:
            child = self._spawn(arguments, stdin=subprocess.PIPE, stdout=output.fileno(), env=environment)
        try:
            while child.poll() is None:
                lines = _tail(log).strip().splitlines()
                self.last_line = lines[-1].strip() if lines else self.last_line
                yield
        finally:
            assert child.stdin
            child.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.5)
        self._details = _tail(log)
        return child.returncode == 0

    def _sweep(self) -> None:
        in_use = install_folder.layers(self._home)
        folders = [*self._home.glob("tmp*"), *self._home.glob("[0-9]*-*")]
        if litter := [str(folder) for folder in folders if folder not in in_use]:
            with suppress(OSError):  # the next install tries again
                _sweepers[:] = [child for child in _sweepers if child.poll() is None]
                _sweepers.append(self._spawn(["remove", *litter], subprocess.DEVNULL, subprocess.DEVNULL))

    def _spawn(
        self, arguments: Sequence[str], stdin: int, stdout: int, env: dict[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        command = [self._plan.python.executable, str(Path(__file__).with_name("step_main.py")), *arguments]
        return subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=subprocess.STDOUT, env=env, **no_console())


_sweepers: list[subprocess.Popen[bytes]] = []  # held until they have ended, so that none is left as a zombie


def start(plan: Plan) -> InstallJob:
    """Begin, and return at once. Close a running worker afterwards: the next one finds the new packages."""
    return InstallJob(plan)


def _engine_requirements() -> tuple[str, ...]:
    return planning.TORCH, planning.PYDICOM, *planning.LIBRARIES.requirements


@contextmanager
def _alone_in(home: Path) -> Iterator[None]:
    """The system lifts the lock if Slicer ends, so that none is ever left over."""
    with (home / "lock").open("ab") as file:
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise InstallError(_BUSY) from None
        yield


def _tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 8000))
        return file.read().decode(errors="replace")


def _cause(output: str, has_wheels: bool) -> str:
    if f"[Errno {errno.ENOSPC}]" in output:
        return _NO_ROOM
    # pip reports an index that it cannot reach as one that lacks the package.
    not_found = "No matching distribution" in output
    if "ResolutionImpossible" in output:
        return _CONFLICT
    if has_wheels:
        return _NO_WHEEL if not_found or "is invalid" in output else _INTERRUPTED
    return _NO_NETWORK if not_found or "connection" in output.lower() else _INTERRUPTED
