"""Whatever the manual points to exists: pages, headings, pictures, files, commands and options."""

import re

import pytest
from Testing.manual.pages import FENCE, PAGES, ROOT, commands

from guidedmorph.cli.arguments import parser

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
PACKAGE = ROOT / "GuidedMorphSlicer"


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The path and the anchor of each link or picture that stays in the repository."""
    targets = re.findall(r'(?:\]\(|src=")(?!https?:)([^)"#]*)#?([^)"]*)', prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


@each_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = [(to.name, at) for to, at in links(page) if not to.exists() or (at and at not in anchors(to))]
    assert not broken


def test_the_readme_leads_to_every_page():
    readme = ROOT / "README.md"
    assert set(PAGES) - {path for path, _ in links(readme)} == {readme}


@each_page
def test_every_command_is_one_that_the_program_takes(page):
    for language, code in FENCE.findall(page.read_text("utf-8")):
        for arguments in commands(code) if language == "sh" else ():
            parser().parse_args(arguments)


@each_page
def test_every_option_in_the_text_belongs_to_a_command_or_a_benchmark(page):
    helps = [command.format_help() for command in parser()._subparsers._group_actions[0].choices.values()]
    scripts = [path.read_text("utf-8") for path in ROOT.glob("Testing/**/*.py") if "benchmark" in str(path)]
    scripts.append((ROOT / "scripts/test").read_text("utf-8"))
    others = {"--help", "--moving", "--additional-module-paths", "--no-deps", "--memory-limit", "--gpus-per-task"}
    option = re.compile(r"(?<![\w-])--[a-z][a-z-]+")
    known = {*option.findall(" ".join(helps + scripts)), *others, "--nthreads", "--index-url"}
    assert not set(option.findall(prose(page))) - known


@each_page
def test_every_source_file_and_benchmark_that_it_names_exists(page):
    text = page.read_text("utf-8")
    names = set(re.findall(r"\b(?:Testing|scripts)/[\w/.-]*\w", text))
    names |= {module.replace(".", "/") for module in re.findall(r"-m (Testing[\w.]*\w)", text)}
    if page.name == "CONTRIBUTING.md":
        names |= set(re.findall(r"`([\w/*]+(?:\.py|\.ui|/))`", text))
    homes = [ROOT, PACKAGE, PACKAGE / "guidedmorph", *PACKAGE.glob("GuidedMorphSlicerLib/**/")]
    assert not [name for name in names if not any([*home.glob(name), *home.glob(f"{name}.py")] for home in homes)]
