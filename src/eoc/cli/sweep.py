"""`eoc sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from eoc.cli.options import Data, Device, Json
from eoc.cli.output import show, show_json
from eoc.cli.reproduce import Scheduler, Threads, Workers
from eoc.core.errors import EocError
lazy from eoc import experiments


def sweep(
    file: Annotated[Path, typer.Argument(metavar="FILE.toml", help="The grid to train.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run folder. Default: runs/FILE.")
    ] = None,
    data: Data = None,
    workers: Workers = None,
    threads: Threads = 1,
    scheduler: Scheduler = None,
    as_json: Json = False,
    device: Device = "cpu",
) -> None:
    """Train a grid of architectures, starts, recipes and seeds, or resume it."""
    resources = experiments.Resources(data, device, workers, threads, scheduler)
    run = experiments.sweep(file, out or Path("runs", file.stem), resources)
    show_json(run.results) if as_json else show(run, as_json)
    if run.failures:
        raise EocError(
            f"{len(run.failures)} of {len(run.settings['jobs'])} jobs failed; their tracebacks "
            f"are in {Path(run.folder, 'jobs')}. The same command tries only those again."
        )
