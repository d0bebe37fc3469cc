"""What a report says of a run folder."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd

from eoc.experiments import Run
from eoc.experiments.claims import BEYOND, NOT_REPRODUCED, REPRODUCED
from eoc.report import Picture, Section, Table
from eoc.report.section import counted

_SETTLED_BY_BUDGET = "A larger --budget can settle the claims that are beyond this one."


def describe_run(run: Run) -> Section:
    """How the claims or the jobs came out, with the run's own figures."""
    results = run.results or {}
    tables, advice = [], []
    if run.results is None:
        planned = counted(len(run.settings.get("jobs", ())), "job")
        headline = f"Not finished: numbers so far from {len(run.metrics):,} of {planned}"
        advice.append("The command that began the run resumes it.")
    elif "claims" in results:
        claims = results["claims"]
        headline = _tally([claim for claim in claims if not claim.get("ours")])
        if ours := [claim for claim in claims if claim.get("ours")]:
            headline += f". Beyond the paper, {_tally(ours)}"
        if any(c["verdict"] == BEYOND for c in claims) and run.settings.get("budget") != "paper":
            advice.append(_SETTLED_BY_BUDGET)
        columns = ["verdict", "statement", "found", "published"]
        columns += [key for key in ("cause", "ours") if any(claim.get(key) for claim in claims)]
        tables.append(Table("Claims", pd.DataFrame(claims, columns=columns)))
    else:
        jobs = results.get("jobs", [])
        statuses = Counter(job["status"] for job in jobs)
        parts = (f"{count:,} {status}" for status, count in statuses.items())
        headline = f"{counted(len(jobs), 'job')}: {', '.join(parts)}"
        tables.append(Table("Jobs", pd.DataFrame(jobs)))
    if run.failures:
        advice.append(f"{counted(len(run.failures), 'job')} failed. The same command tries again.")
        tables.append(
            Table("Failures", pd.DataFrame(run.failures.items(), columns=["job", "error"]))
        )
    shared = {name: value for name, value in run.settings.items() if name != "jobs"}
    tables += [
        Table("Metrics", run.table(), detail=True),
        _listing("Numbers", results.get("numbers", {})),
        _listing("Settings", run.settings),
        *(_listing("Software and hardware", place) for place in run.environments),
    ]
    unpublished = [name for name, same in results.get("published_data", {}).items() if not same]
    return Section(
        title="Experiment" if run.kind == "reproduce" else "Sweep",
        headline=headline,
        phase="undecided" if run.results is None else None,
        findings=[
            f"The files of {name} are not the published ones, so no claim is judged."
            for name in unpublished
        ],
        advice=advice,
        facts={name: value for name, value in shared.items() if isinstance(value, str | int)},
        pictures=[Picture(Path(file).read_bytes(), name) for name, file in run.figures.items()],
        tables=tables,
    )


def _tally(claims: list[dict[str, Any]]) -> str:
    verdicts = Counter(claim["verdict"] for claim in claims)
    parts = (f"{verdicts[v]} {v}" for v in (REPRODUCED, NOT_REPRODUCED, BEYOND) if verdicts[v])
    return f"{counted(len(claims), 'claim')}: {', '.join(parts)}"


def _listing(title: str, values: dict[str, Any]) -> Table:
    flat = pd.json_normalize(values).to_dict("records")[0] if values else {}
    rows = [(name, json.dumps(v) if isinstance(v, list) else v) for name, v in flat.items()]
    return Table(title, pd.DataFrame(rows, columns=["name", "value"], dtype=object), detail=True)
