"""Imports point one way."""

import ast
from pathlib import Path

import eoc

ROWS = [
    {"core"},
    {"probe"},
    {"meanfield"},
    {"depth", "dynamics", "info"},
    {"initialize"},
    {"training", "report"},
    {"experiments"},
    {"cli"},
]
LEVEL = {package: level for level, row in enumerate(ROWS) for package in row}


def packages_imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom | ast.Import):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                top, _, rest = (prefix + alias.name).partition(".")
                name = rest.partition(".")[0]
                if top == "eoc" and name in eoc.__all__ and name not in LEVEL:
                    name = getattr(eoc, name).__module__.split(".")[1]
                if top == "eoc" and name in LEVEL:
                    yield name


def test_a_package_imports_only_from_the_rows_below_it():
    root = Path(eoc.__file__).parent
    imports = [
        (path.relative_to(root), other)
        for path in root.glob("*/**/*.py")
        for other in packages_imported(path)
    ]
    assert len(imports) > 100
    upward = [
        f"{path} imports {other}"
        for path, other in imports
        if other != path.parts[0] and LEVEL[other] >= LEVEL[path.parts[0]]
    ]
    assert upward == []
