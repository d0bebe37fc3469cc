"""Read a run folder, finished or not."""

import os
from pathlib import Path
from typing import Any

lazy import pandas as pd

from eoc.core.result import Result, record
from eoc.experiments.runs import files

_SHOWN = ("validation_accuracy", "test_accuracy", "phase", "verdict")
_MOST_JOBS_SHOWN = 60


@record
class Run(Result):
    """What a run folder holds.

    Attributes:
        folder: Where it is.
        kind: "reproduce" or "sweep".
        name: The experiment's, or the sweep file's.
        settings: All that fixes the numbers, with every job's own under "jobs".
        environments: The library versions and hardware of each place where jobs ran.
        results: The content of `results.json`; None until the run has ended. An experiment's has
            "claims", each with "statement", "published", "found", "verdict", "cause" and "ours",
            and "numbers". A sweep's has "jobs", a row for each.
        metrics: Each job's rows so far. A training job has a row an epoch.
        failures: The error of each job that failed.
        figures: The PNG files, by name.
    """

    folder: str
    kind: str
    name: str
    settings: dict[str, Any]
    environments: list[dict[str, Any]]
    results: dict[str, Any] | None
    metrics: dict[str, list[dict[str, Any]]]
    failures: dict[str, str]
    figures: dict[str, str]

    def summary(self) -> str:
        budget = f", budget {self.settings['budget']}" if "budget" in self.settings else ""
        jobs = len(self.settings.get("jobs", ()))
        lines = [f"{self.kind} {self.name}{budget}: {jobs} jobs in {self.folder}"]
        if self.results is None:
            lines.append("Not finished. The command that began it resumes it.")
        results = self.results or {}
        for name, published in results.get("published_data", {}).items():
            if not published:
                lines.append(f"The files of {name} are not the published ones: no claim is judged.")
        for claim in results.get("claims", ()):
            whose = " (beyond the paper)" if claim.get("ours") else ""
            lines.append(f"{claim['verdict'].capitalize()}{whose}: {claim['statement']}")
            lines.append(f"    ours: {claim['found']}\n    published: {claim['published']}")
            if claim.get("cause"):
                lines.append(f"    cause: {claim['cause']}")
        if "jobs" in results:
            lines.append(_sweep_table(results["jobs"]))
        lines += [f"Job {job} failed: {error}" for job, error in self.failures.items()]
        return "\n".join(lines)

    def table(self) -> pd.DataFrame:
        """The metrics that are single values: a row for each row of each job."""
        rows = [{"job": job} | scalars(row) for job, own in self.metrics.items() for row in own]
        return pd.DataFrame(rows)


def _sweep_table(jobs: list[dict[str, Any]]) -> str:
    table = pd.DataFrame(jobs)
    settings = table.loc[:, :"status"].columns.tolist()
    chosen = [name for name in _SHOWN if name in table]
    return table[settings + chosen].fillna("").to_string(index=False, max_rows=_MOST_JOBS_SHOWN)


def scalars(row: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in row.items() if not isinstance(value, list | dict)}


def read_run(folder: str | os.PathLike[str]) -> Run:
    """The settings, results, metrics and figures of a run. It may still be running."""
    path = Path(folder).expanduser()
    run = files.read_record(path)
    results = path / files.RESULTS
    return Run(
        folder=str(path),
        kind=run["kind"],
        name=run["name"],
        settings=run["settings"],
        environments=run["environments"],
        results=files.read_json(results, dict) if results.exists() else None,
        metrics={
            file.parent.name: files.read_json(file, list)
            for file in sorted(path.glob(f"{files.JOBS}/*/{files.METRICS}"))
        },
        failures={
            file.parent.name: file.read_text("utf-8").partition("\n")[0]
            for file in sorted(path.glob(f"{files.JOBS}/*/{files.FAILURE}"))
        },
        figures={file.stem: str(file) for file in sorted(path.glob(f"{files.FIGURES}/[!.]*.png"))},
    )
