"""Run a sweep, and tabulate it."""

import dataclasses
import json
import math
import os
import re
from pathlib import Path
from typing import Any

lazy import pandas as pd

from eoc.core.errors import EocError
from eoc.core.text import printable
from eoc.experiments.drawing import save_figures
from eoc.experiments.learning.loop import training_job
from eoc.experiments.learning.settings import Recipe, Training
from eoc.experiments.learning.user_code import UserCode, gather
from eoc.experiments.networks import ARCHITECTURES
from eoc.experiments.runs import files
from eoc.experiments.runs.execution import Resources, executed
from eoc.experiments.runs.jobs import Job, Row
from eoc.experiments.runs.reading import Run, read_run, scalars
from eoc.experiments.sweeps.file import read_grid, require_arguments
from eoc.experiments.sweeps.plots import draw_curves

# Spreadsheets skip blanks before a formula, and in many countries split cells at semicolons.
_FORMULA = re.compile(r"(^|[;\n])(?=[\s\x00-\x1f]*[=+\-@＝＋－＠])")


def sweep(
    file: str | os.PathLike[str], out: str | os.PathLike[str], resources: Resources | None = None
) -> Run:
    """Train every combination in a sweep file, into the run folder `out`, or resume doing so.

    A job that fails is listed in the result's `failures`, and the next call tries it again.
    """
    path = Path(file).expanduser()
    jobs = _jobs(read_grid(path), path.parent)
    varied = _varied(jobs)
    with executed(jobs, out, "sweep", path.stem, {}, resources or Resources()) as finished:
        table = [_line(job.name, varied[job.name], finished.rows.get(job.name)) for job in jobs]
        folder = finished.folder.path
        save_figures(folder, draw_curves(finished.rows, varied))
        files.write_bytes(folder / files.TABLE, as_csv(table).encode())
        files.write_json(folder / files.RESULTS, {"jobs": table})
        return read_run(folder)


def as_csv(table: list[dict[str, Any]]) -> str:
    """The table, with a quote before any text that a spreadsheet would run as a formula."""

    def inert(value: Any) -> Any:
        if not isinstance(value, str) or value == "-inf":
            return value
        return printable(_FORMULA.sub(r"\1'", value))

    rows = [{inert(key): inert(value) for key, value in line.items()} for line in table]
    return pd.DataFrame(rows).to_csv(index=False)


def _jobs(grid: list[Training], folder: Path) -> list[Job]:
    codes: dict[str, UserCode] = {}
    for name in dict.fromkeys(t.architecture for t in grid if t.architecture not in ARCHITECTURES):
        codes[name] = gather(name, folder)
        with codes[name].loaded() as factory:
            for training in grid:
                if training.architecture == name:
                    require_arguments(name, factory, training.arguments)
    digits = max(3, 1 + int(math.log10(len(grid))))
    jobs = []
    for number, training in enumerate(grid):
        code = codes.get(training.architecture)
        job = training_job(f"{number:0{digits}}", training, code=code)
        try:
            json.dumps(job.settings)
        except TypeError as error:
            raise EocError("An argument is a date or a time. Put it in quotes.") from error
        # An edited model is another run, so its source counts among the settings.
        source = {"source": code.digests} if code else {}
        jobs.append(dataclasses.replace(job, settings=job.settings | source))
    return jobs


def _varied(jobs: list[Job]) -> dict[str, dict[str, Any]]:
    """For each job, the settings on which the jobs differ."""
    flat = {job.name: _flattened(job.settings) for job in jobs}
    first = flat[jobs[0].name]
    keys = dict.fromkeys(key for settings in flat.values() for key in settings)
    varied = [key for key in keys if any(own.get(key) != first.get(key) for own in flat.values())]
    return {name: {key: own.get(key) for key in varied} for name, own in flat.items()}


def _flattened(settings: dict[str, Any]) -> dict[str, Any]:
    flat = {key: settings[key] for key in ("data", "architecture")}
    flat |= {f"architecture.{key}": value for key, value in settings["arguments"].items()}
    flat |= {"init" if key == "weights" else key: value for key, value in settings["init"].items()}
    return flat | vars(Recipe(**settings["recipe"])) | {"seed": settings["seed"]}


def _line(name: str, varied: dict[str, Any], rows: list[Row] | None) -> dict[str, Any]:
    if rows is None:
        return {"job": name, **varied, "status": "failed"}
    loss = rows[-1]["test_loss"]
    status = "finished" if isinstance(loss, float) else "diverged"
    return {"job": name, **varied, "status": status, **scalars(rows[-1])}
