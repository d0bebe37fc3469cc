"""`eoc report`."""

from pathlib import Path
from typing import Annotated

import typer

from eoc.cli.options import Json, Overwrite, writable
from eoc.cli.reporting import deliver, plan_page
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
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Summarise a run, finished or not, and write its page.

    Example: eoc report runs/mlp --html mlp.html
    """
    result = read_run(run)
    folder = Path(result.folder)
    read = (str(path) for path in folder.rglob("*") if path.suffix != ".html" and path.is_file())
    page = plan_page(html or folder / "report.html", overwrite, read)
    deliver(result, f"eoc {result.kind} {result.name}", as_json, page, describe_run(result))
