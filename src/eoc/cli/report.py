"""`eoc report`."""

from pathlib import Path
from typing import Annotated

import typer

from eoc.cli.options import Json, writable
from eoc.cli.reporting import deliver, protect
lazy from eoc.cli.runs import describe_run
lazy from eoc.experiments import read_run


def report(
    run: Annotated[
        Path, typer.Argument(metavar="RUN", help="A folder that reproduce or sweep wrote.")
    ],
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", callback=writable, help="Default: report.html in RUN."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Summarise a run, finished or not, and write its page.

    Example: eoc report runs/mlp --html mlp.html
    """
    result = read_run(run)
    page = html or Path(result.folder) / "report.html"
    protect((str(path) for path in run.rglob("*") if path.suffix != ".html"), html=page)
    deliver(result, f"eoc {result.kind} {result.name}", as_json, page, describe_run(result))
