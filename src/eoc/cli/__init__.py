"""The `eoc` command: parse arguments, call the library, print.

A command is a function in a module of its own name, listed in `COMMANDS`. Its docstring is its
help. It takes its shared options from `options`, prints with `output.show`, raises `EocError` for
bad input, and imports torch, NumPy and the library lazily, so that `--help` stays quick.
"""

import gc
import os
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from eoc import __version__
from eoc.cli.failures import guarded

COMMANDS = (
    "demo",
    "diagnose",
    "init",
    "stability",
    "plane",
    "critical",
    "mi",
    "report",
    "reproduce",
    "sweep",
)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    if arguments is None:
        _tune_own_process()
    typer.main.get_command(build_app()).main(arguments, prog_name="eoc")


def _tune_own_process() -> None:
    # Searching all of torch's objects for garbage as they load slows a short command. The search
    # at exit must stay: without it, extensions such as Triton print a report of leaks.
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    # By default torch's threads spin for milliseconds after each operation. If another program
    # holds a core, that makes small operations fifty times slower. It is read as torch loads.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "300")


def build_app() -> typer.Typer:
    """The application, with every command."""
    # Plain help, because loading Rich to draw it would take most of the time.
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_eoc)
    for name in COMMANDS:
        app.command(name)(guarded(getattr(import_module(f"eoc.cli.{name}"), name)))
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(f"eoc {__version__}")
        raise typer.Exit


def _eoc(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Tell where a PyTorch network stands between order and chaos, and put it on the edge.

    Start with `eoc demo`, or with `eoc diagnose model.py:make_model --shape 64,3,32,32`.
    """
