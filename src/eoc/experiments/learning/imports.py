"""The user's source files that a file can import, found without running any of them.

A module that is imported inside a function, or that a script loaded earlier, counts like any other.
"""

import ast
import importlib.util
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

import eoc

_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_IMPORTERS = {"import_module", "__import__", "spec_from_file_location", "run_path", "run_module"}


def reachable(files: Iterable[Path]) -> set[Path]:
    """These files and all that they import, other than Python's library and installed packages."""
    found, waiting = set[Path](), list(files)
    while waiting:
        path = waiting.pop().resolve()
        if path not in found and path.suffix == ".py" and path.is_file() and is_own(path):
            found.add(path)
            waiting += _imported_by(path)
    return found


def is_own(path: Path) -> bool:
    """Whether a file is the user's, and so may be edited between two runs."""
    libraries = (sysconfig.get_path("stdlib"), Path(eoc.__file__).parent)
    installed = any(path.is_relative_to(Path(library).resolve()) for library in libraries)
    return not installed and _PACKAGE_FOLDERS.isdisjoint(path.parts)


def _imported_by(path: Path) -> Iterator[Path]:
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError, ValueError:  # If it is ever imported, that will say where.
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                for alias in names:
                    yield from files_of(alias.name)
            case ast.ImportFrom(module, names, level):
                dotted = [f"{module or ''}.{alias.name}".lstrip(".") for alias in names]
                for name in dotted:
                    if not level:
                        yield from files_of(name)
                    elif level <= len(path.parents):
                        yield from _files_under(path.parents[level - 1], name.split("."))
            case ast.Call(ast.Name(id=called) | ast.Attribute(attr=called), arguments) if (
                called in _IMPORTERS
            ):
                match arguments:
                    case [ast.Constant(str(name))] if all(map(str.isidentifier, name.split("."))):
                        yield from files_of(name)
                    case _:  # The name is worked out as it runs, so any neighbour may be meant.
                        yield from path.parent.glob("*.py")
                        yield from path.parent.glob("[!.]*/*.py")


def files_of(name: str) -> Iterator[Path]:
    """The files that importing this module may run. Some may not exist."""
    top, *rest = name.split(".")
    loaded = sys.modules.get(top)
    spec = (
        getattr(loaded, "__spec__", None) if top in sys.modules else importlib.util.find_spec(top)
    )
    if spec is None:
        return
    if spec.has_location and spec.origin:
        yield Path(spec.origin)
    for folder in spec.submodule_search_locations or ():
        yield from _files_under(Path(folder), rest)


def _files_under(folder: Path, parts: list[str]) -> Iterator[Path]:
    yield folder / "__init__.py"
    for part in parts:
        if part == "*":  # `__all__` may name submodules.
            yield from folder.glob("*.py") if (folder / "__init__.py").is_file() else ()
            return
        yield folder / f"{part}.py"
        folder /= part
        yield folder / "__init__.py"
