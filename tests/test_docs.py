"""The manual's examples run, its links lead somewhere, and its references miss nothing."""

import inspect
import re
import shlex
from importlib import import_module
from pathlib import Path

import pytest
import typer

from eoc.cli import build_app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PACKAGES = [
    "eoc",
    "eoc.depth",
    "eoc.initialize",
    "eoc.dynamics",
    "eoc.dynamics.maps",
    "eoc.meanfield",
    "eoc.info",
    "eoc.training",
    "eoc.report",
    "eoc.experiments",
]
COMMANDS = typer.main.get_command(build_app()).commands


def blocks(page, language):
    """Each block of that language, behind enough empty lines to keep its line numbers."""
    text = page.read_text("utf-8")
    for found in re.finditer(rf"^```(?:{language})\n(.*?)^```", text, re.M | re.S):
        yield "\n" * text.count("\n", 0, found.start(1)) + found[1]


def named(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@named([page for page in PAGES if any(blocks(page, "python"))])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), namespace)


@named(PAGES)
def test_command_lines_parse(page):
    for block in blocks(page, "sh|bash|shell|console|"):
        for line in re.findall(r"^(?:\$ )?eoc ([a-z].*)", block.replace("\\\n", " "), re.M):
            name, *arguments = shlex.split(line, comments=True)
            known = {option for parameter in COMMANDS[name].params for option in parameter.opts}
            assert {word for word in arguments if word.startswith("--")} <= {*known, "--help"}, line


@named(PAGES)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    links = [link for link in re.findall(r"\]\(([^)#]+)", prose) if "://" not in link]
    assert [link for link in links if not (page.parent / link).exists()] == []


def lazy_names(module):
    return re.findall(r"^lazy from .* as (\w+)$", inspect.getsource(module), re.M)


def public_names(package):
    module = import_module(package)
    if hasattr(module, "__all__"):
        return set(module.__all__)
    values = {name: getattr(module, name) for name in dir(module) if not name.startswith("_")}
    return {
        name
        for name, value in values.items()
        if (name.isupper() and name in lazy_names(module))
        or (callable(value) and value.__module__.startswith(package))
    }


@pytest.mark.parametrize("package", PACKAGES)
def test_the_reference_has_every_public_name_and_no_other(package):
    text = (ROOT / "docs/api.md").read_text("utf-8")
    section = text.partition(f"\n## `{package}`\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \|", section, re.M)
    entries = dict(entry for row in rows for entry in re.findall(r"`(\w+)(\(.*?\))?`", row))
    assert set(entries) == public_names(package)
    for name, arguments in entries.items():
        if arguments:
            parameters = inspect.signature(getattr(import_module(package), name)).parameters
            assert re.findall(r"\w+", arguments) == [p for p in parameters if p[0] != "_"], name


@pytest.mark.parametrize("name", sorted(set(COMMANDS) - {"reproduce", "sweep"}))
def test_the_manual_has_every_option(name):
    text = (ROOT / "docs/cli.md").read_text("utf-8")
    options = [o for parameter in COMMANDS[name].params for o in parameter.opts if o[0] == "-"]
    assert [option for option in options if not re.search(rf"`{option}[ `]", text)] == []
