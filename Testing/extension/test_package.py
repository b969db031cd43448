"""Configure, build and install with real CMake, under a stand-in for Slicer's macros."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

ROOT = Path(__file__).parents[2]
LITTER = shutil.ignore_patterns("__pycache__", "*.egg-info", ".*")


def run(program, *arguments, **options):
    found = shutil.which(program, path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]))
    assert found, f"This test needs {program}; install it with pip install cmake."
    done = subprocess.run([found, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """From a copy of the checkout, with the litter that a working one has."""
    work = tmp_path_factory.mktemp("extension") / "Ünï cödé"
    source, build = work / "source", work / "build"
    for name in ("GuidedMorphSlicer", "Resources", "docs"):
        shutil.copytree(ROOT / name, source / name, ignore=LITTER)
    for name in ("CMakeLists.txt", "LICENSE", "README.md"):
        shutil.copy(ROOT / name, source)
    module = source / "GuidedMorphSlicer"
    expected = files_in(module)
    del expected["CMakeLists.txt"]
    for name in ("__pycache__/a.pyc", "guidedmorph.egg-info/PKG-INFO", "Resources/.DS_Store"):
        (module / name).parent.mkdir(exist_ok=True)
        (module / name).touch()
    run("cmake", "-S", source, "-B", build, f"-DSlicer_DIR={Path(__file__).with_name('slicer_stand_in')}")

    def install(name):
        run("cmake", "--build", build)
        run("cmake", "--install", build, "--prefix", work / name)
        return work / name / "qt-scripted-modules"

    return SimpleNamespace(module=module, build=build, expected=expected, install=install, installed=install("first"))


def test_every_file_of_the_module_is_installed_and_no_litter(built):
    installed = files_in(built.installed)
    assert installed.keys() == built.expected.keys() and installed == built.expected
    # Slicer would load any other script at the top as a module.
    assert [path.name for path in built.installed.glob("*.py")] == ["GuidedMorphSlicer.py"]


def test_files_added_after_configuring_are_installed_too(built):
    added = {"guidedmorph/new/__init__.py", "guidedmorph/new/model.safetensors"}
    (built.module / "guidedmorph/new").mkdir()
    for name in added:
        (built.module / name).touch()
    assert files_in(built.install("second")).keys() == built.expected.keys() | added


@pytest.mark.slicer
def test_the_installed_module_loads_with_its_own_engine(built):
    code = "import GuidedMorphSlicer as m, guidedmorph; m.GuidedMorphSlicerTest.runTest; print(guidedmorph.__file__)"
    engine = run(sys.executable, "-B", "-X", "utf8", "-c", code, cwd=built.installed, encoding="utf-8")
    assert Path(engine.strip()).parents[1].samefile(built.installed)


def test_the_self_test_is_registered(built):
    assert "py_GuidedMorphSlicer " in run("ctest", "--test-dir", built.build, "--no-tests=error")


def test_the_description_names_files_that_exist(built):
    lines = (built.build / "GuidedMorphSlicer.description").read_text("utf-8").splitlines()
    described = dict(line.split("=", 1) for line in lines)
    assert all(value for name, value in described.items() if name != "SCREENSHOTURLS")
    assert Path(described["LICENSE_FILE"]).read_bytes() == (ROOT / "LICENSE").read_bytes()
    assert Path(described["README_FILE"]).is_file() and Path(described["README_FILE"]).name == "README.md"
    for path in (ROOT / described["ICONURL"], built.installed / "Resources/Icons/GuidedMorphSlicer.png"):
        with Image.open(path) as icon:
            assert icon.size == (128, 128)


def test_the_catalogue_entry_keeps_to_slicers_schema():
    entry = json.loads((ROOT / "GuidedMorphSlicer.json").read_text())
    required = {"$schema": str, "category": str, "scm_url": str}
    optional = {
        "scm_type": str,
        "scm_revision": str,
        "build_dependencies": list,
        "build_subdirectory": str,
        "tier": int,
    }
    assert entry["$schema"].endswith("catalog-entry-schema-v1.0.2.json#") and required.keys() <= entry.keys()
    assert all(type(value) is (required | optional)[name] for name, value in entry.items())
    assert entry["scm_type"] in ("git", "local") and 1 <= entry["tier"] <= 5
    assert f'categories = ["{entry["category"]}"]' in (ROOT / "GuidedMorphSlicer/GuidedMorphSlicer.py").read_text()
