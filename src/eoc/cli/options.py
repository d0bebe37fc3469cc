"""Options that several commands share. Use them as `as_json: Json = False, seed: Seed = 0`."""

import ast
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from eoc.core.errors import EocError
from eoc.core.text import printable


def writable(path: Path | None) -> Path | None:
    """Refuse an output file that cannot be written, before the work and not after it."""
    if path is None:
        return None
    if path.is_dir():
        raise typer.BadParameter(printable(f"{path} is a folder. Name a file."))
    if not path.parent.is_dir():
        raise typer.BadParameter(printable(f"There is no folder {path.parent}. Make it first."))
    if not os.access(path.parent, os.W_OK):
        raise typer.BadParameter(printable(f"The folder {path.parent} is read-only. Name another."))
    return path


Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="Seeds every draw.")]
Device = Annotated[str, typer.Option("--device", metavar="NAME", help="cpu, cuda, cuda:1 or mps.")]
Html = Annotated[
    Path | None,
    typer.Option(metavar="FILE", callback=writable, help="Also write a self-contained page."),
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace an output file that eoc did not write.")
]
Data = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The folder of the data sets. Default: $EOC_DATA or a cache."),
]


def parse_settings(option: str, pairs: list[str] | None) -> dict[str, Any]:
    """Read NAME=VALUE pairs. A value is a Python literal, true or false, or else text.

    >>> parse_settings("--arg", ["depth=50", "widths=8,8", "bias=false", "act=relu"])
    {'depth': 50, 'widths': (8, 8), 'bias': False, 'act': 'relu'}
    """
    settings = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        name = name.strip().replace("-", "_")
        if not equals or not name.isidentifier():
            raise EocError(f"{option} takes NAME=VALUE, not {pair!r}.")
        try:
            settings[name] = ast.literal_eval(text.title() if text in ("true", "false") else text)
        except ValueError, SyntaxError:
            settings[name] = text
    return settings
