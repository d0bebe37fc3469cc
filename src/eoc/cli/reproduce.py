"""`eoc reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from eoc.cli.options import Data, Device, Json, Seed
from eoc.cli.output import say, show, show_json
from eoc.experiments.papers import EXPERIMENTS

Workers = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Jobs at once. Default: one a core, or one on a GPU."),
]
Threads = Annotated[int, typer.Option(min=1, metavar="N", help="Threads for each job.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
]


def reproduce(
    name: Annotated[
        str | None,
        typer.Argument(metavar="NAME", help=f"{', '.join(EXPERIMENTS)}. Omit it for a list."),
    ] = None,
    budget: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="smoke (seconds), short (minutes), long (hours) or paper."
        ),
    ] = "short",
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run folder. Default: runs/NAME-BUDGET.")
    ] = None,
    data: Data = None,
    workers: Workers = None,
    threads: Threads = 1,
    scheduler: Scheduler = None,
    as_json: Json = False,
    device: Device = "cpu",
    seed: Seed = 0,
) -> None:
    """Run one of the papers' experiments, or resume it, and judge its claims."""
    if name is None:
        listing = "\n".join(f"{key:16}{about}" for key, about in EXPERIMENTS.items())
        return show_json(EXPERIMENTS) if as_json else say(listing)

    from eoc import experiments

    resources = experiments.Resources(data, device, workers, threads, scheduler)
    folder = out or Path("runs", f"{name}-{budget}")
    run = experiments.reproduce(name, folder, budget, resources, seed=seed)
    return show_json(run.results) if as_json else show(run, as_json)
