"""Run one of the papers' experiments."""

import os
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from eoc.core.errors import EocError, require_choice, require_int
from eoc.core.seeds import DEFAULT_SEED
from eoc.experiments.drawing import save_figures
from eoc.experiments.learning.loop import training_job
from eoc.experiments.learning.settings import Training
from eoc.experiments.papers import BUDGETS, EXPERIMENTS, WITH_LONG
from eoc.experiments.runs import files
from eoc.experiments.runs.execution import Resources, executed
from eoc.experiments.runs.jobs import Job
from eoc.experiments.runs.reading import Run, read_run


def reproduce(
    name: str,
    out: str | os.PathLike[str],
    budget: str = "short",
    resources: Resources | None = None,
    *,
    seed: int = DEFAULT_SEED,
) -> Run:
    """Run the experiment `name` into the run folder `out`, or resume it, and judge its claims.

    `budget` is "smoke", "short", "long" or "paper". A smoke run judges no claim.
    """
    require_choice("The experiment", name, EXPERIMENTS)
    settings = {
        "budget": require_choice("budget", budget, BUDGETS),
        "seed": require_int("seed", seed, 0),
    }
    if budget == "long" and name not in WITH_LONG:
        raise EocError(
            f"Only {', '.join(WITH_LONG)} have the budget 'long'. Run {name} at 'short' or 'paper'."
        )
    experiment = import_module(f"eoc.experiments.papers.{name.replace('-', '_')}")
    jobs = _as_begun(
        experiment.jobs(budget, settings["seed"]), Path(out).expanduser(), name, settings
    )
    with executed(jobs, out, "reproduce", name, settings, resources or Resources()) as finished:
        folder = finished.folder.path
        if failures := read_run(folder).failures:
            job, error = next(iter(failures.items()))
            raise EocError(
                f"{len(failures)} of {len(jobs)} jobs failed, such as {job}: {error} The others "
                f"are kept in {folder}, and the same command tries these again."
            )
        findings = experiment.conclude(finished.rows, budget)
        # Verdicts on a part of the data, or on other data, would not be about the paper.
        published = {name: data.published for name, data in finished.data.items()}
        judged = budget != "smoke" and all(published.values())
        save_figures(folder, experiment.draw(finished.rows))
        results = {
            "experiment": name,
            "source": EXPERIMENTS[name],
            **settings,
            "published_data": published,
            "claims": [claim.to_dict(judged) for claim in findings.claims],
            "numbers": findings.numbers,
        }
        files.write_json(folder / files.RESULTS, results)
        return read_run(folder)


def _as_begun(jobs: list[Job], folder: Path, name: str, settings: dict[str, Any]) -> list[Job]:
    """A folder keeps the jobs and settings that its budget stood for when the run began."""
    if not (folder / files.RECORD).is_file():
        return jobs
    record = files.read_record(folder)
    begun, now = record["settings"], {job.name: job for job in jobs}
    if (record["kind"], record["name"]) != ("reproduce", name) or begun | settings != begun:
        return jobs
    return [
        _with_settings(job, own, now.get(job))
        for job, own in begun["jobs"].items()
        if "recipe" in own or job in now
    ]


def _with_settings(name: str, settings: dict[str, Any], planned: Job | None) -> Job:
    if planned is None:
        return training_job(name, Training(**settings))
    training = "recipe" in settings
    length = settings["recipe"]["epochs"] + 1 if training else len(settings["values"])
    return replace(planned, settings=settings, length=length)
