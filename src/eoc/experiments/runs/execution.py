"""Bring every job of a run to its end."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from queue import Empty
from typing import Any

from eoc.core.errors import EocError, require_device, require_int
from eoc.core.progress import progress
from eoc.experiments.data import DataSet, load_dataset
from eoc.experiments.runs.executors import Executor, Processes, default_workers
from eoc.experiments.runs.folder import RunFolder, open_run
from eoc.experiments.runs.jobs import Job, Row
from eoc.experiments.runs.tasks import Task
lazy from eoc.experiments.runs.cluster import Cluster

TASK_SECONDS = 20.0

_RECOUNT_SECONDS = 2.0


@dataclass(frozen=True)
class Resources:
    """Where a run's jobs go. None of it is part of the run's settings.

    Attributes:
        data: The folder of data sets; by default `EOC_DATA`, or a download.
        device: Where each job trains.
        workers: How many jobs run at once on this machine. None is as many as suit it.
        threads: For each job. Equal counts give equal numbers, locally and on a cluster.
        scheduler: The address of a Dask scheduler, to run there instead.
    """

    data: str | os.PathLike[str] | None = None
    device: str = "cpu"
    workers: int | None = 1
    threads: int = 1
    scheduler: str | None = None


@dataclass(frozen=True)
class Finished:
    """The rows of the jobs that ended well, the data that they used, and the open folder."""

    rows: dict[str, list[Row]]
    data: dict[str, DataSet]
    folder: RunFolder


@contextmanager
def executed(
    jobs: Sequence[Job],
    out: str | os.PathLike[str],
    kind: str,
    name: str,
    settings: dict[str, Any],
    resources: Resources,
) -> Iterator[Finished]:
    """Run what is left of `jobs`, and keep the folder's lock while the caller sums them up."""
    _check(resources)
    if len({job.name for job in jobs}) < len(jobs):
        raise EocError("Two jobs have one name, and would share a folder. Name them apart.")
    names = sorted({job.settings["data"] for job in jobs if "data" in job.settings})
    data = {name: load_dataset(name, resources.data) for name in names}
    settings = settings | {
        "data": {name: each.fingerprint for name, each in data.items()},
        "jobs": {job.name: job.settings for job in jobs},
    }
    with open_run(out, kind, name, settings) as folder:
        rows = {job.name: folder.rows(job) for job in jobs}
        if left := [job for job in jobs if len(rows[job.name]) < job.length]:
            with closing(_executor(resources, data, len(left))) as executor:
                _work_through(left, rows, folder, executor, resources, name)
        whole = {job.name: rows[job.name] for job in jobs if len(rows[job.name]) == job.length}
        yield Finished(whole, data, folder)


def _check(resources: Resources) -> None:
    require_int("threads", resources.threads, 1, 1024)
    if resources.workers is not None:
        require_int("workers", resources.workers, 1, 1024)
    require_device(resources.device, here=resources.scheduler is None)


def _executor(resources: Resources, data: dict[str, DataSet], jobs: int) -> Executor:
    if resources.scheduler is not None:
        return Cluster(data, resources.scheduler)
    workers = min(jobs, resources.workers or default_workers(resources.device, resources.threads))
    return Processes(data, workers) if workers > 1 else Executor(data)


def _work_through(
    jobs: list[Job],
    rows: dict[str, list[Row]],
    folder: RunFolder,
    executor: Executor,
    resources: Resources,
    title: str,
) -> None:
    """Hand out tasks and save their outcomes, bringing `rows` up to date."""
    waiting, running = deque(jobs), dict[str, Job]()
    with progress(title, sum(job.length - len(rows[job.name]) for job in jobs)) as advance:
        while waiting or running:
            for _ in range(min(len(waiting), executor.capacity() - len(running))):
                job = waiting.popleft()
                running[job.name] = job
                where = resources.device, resources.threads
                executor.start(
                    Task(job, rows[job.name], folder.checkpoint(job), *where, TASK_SECONDS)
                )
            # Workers may join meanwhile, so look at the capacity again now and then.
            with suppress(Empty):
                name, outcome = executor.ended.get(timeout=_RECOUNT_SECONDS)()
                job = running.pop(name)
                folder.save(job, outcome)
                advance(len(outcome.rows) - len(rows[name]))
                rows[name] = outcome.rows
                if outcome.error is None and len(outcome.rows) < job.length:
                    waiting.appendleft(job)
