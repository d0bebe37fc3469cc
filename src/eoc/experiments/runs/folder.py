"""The one writer of a run folder."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from eoc.core.errors import EocError
from eoc.core.files import is_scratch, set_aside
from eoc.core.result import to_json
from eoc.core.text import printable
from eoc.experiments.runs import checkpoints, files
from eoc.experiments.runs.jobs import Job, Row
from eoc.experiments.runs.tasks import Outcome


class RunFolder:
    """Get one from `open_run`.

    A job's checkpoint holds its rows too and is written first, so it alone says where to resume.
    """

    def __init__(self, path: Path, record: dict[str, Any]) -> None:
        self.path, self._record = path, record

    def rows(self, job: Job) -> list[Row]:
        """The rows that need not be worked out again."""
        metrics, checkpoint = self._file(job, files.METRICS), self._file(job, files.CHECKPOINT)
        written = files.read_json(metrics, list) if metrics.exists() else []
        if len(written) == job.length:
            return written
        if not checkpoint.exists():
            return []
        rows = checkpoints.rows_in(checkpoint)
        if rows is None:
            kept = set_aside(checkpoint)
            notice = f"{checkpoint} is damaged, so that job starts again. It is now {kept.name}."
            print(printable(notice), file=sys.stderr)
            rows = []
        if rows != written:
            files.write_json(metrics, rows, indent=None)
        return rows

    def checkpoint(self, job: Job) -> bytes | None:
        path = self._file(job, files.CHECKPOINT)
        return path.read_bytes() if path.exists() else None

    def save(self, job: Job, outcome: Outcome) -> None:
        """Keep what a task reached, or why it failed."""
        failure = self._file(job, files.FAILURE)
        if outcome.checkpoint is None:
            files.write_bytes(failure, f"{outcome.error}\n".encode(errors="replace"))
            return
        if outcome.environment not in self._record["environments"]:
            self._record["environments"].append(outcome.environment)
            files.write_json(self.path / files.RECORD, self._record)
        failure.unlink(missing_ok=True)
        files.write_bytes(self._file(job, files.CHECKPOINT), checkpoints.sealed(outcome.checkpoint))
        files.write_json(self._file(job, files.METRICS), outcome.rows, indent=None)

    def _file(self, job: Job, name: str) -> Path:
        return self.path / files.JOBS / job.name / name


@contextmanager
def open_run(
    folder: str | os.PathLike[str], kind: str, name: str, settings: dict[str, Any]
) -> Iterator[RunFolder]:
    """Begin a run, or resume the one with these very settings, and hold its lock."""
    path = Path(folder).expanduser()
    wanted = to_json({"kind": kind, "name": name, "settings": settings})
    # Before the lock, so that a refusal leaves nothing behind; and again once nobody can write.
    _existing_record(path, wanted)
    files.make_folder(path)
    # The system releases this lock when its holder dies, however that happens. Without flock,
    # filelock would by default use a marker file, which a killed run on another host leaves locked.
    lock = FileLock(path / files.LOCK, timeout=0, fallback_to_soft=False)
    try:
        lock.acquire()
    except Timeout:
        raise EocError(
            f"Another process is writing to {path}. Wait for it, or choose another --out."
        ) from None
    except (OSError, NotImplementedError) as error:
        raise EocError(
            f"Cannot lock {path}: {error}. Choose an --out on a drive with file locks."
        ) from error
    try:
        record = _existing_record(path, wanted)
        for scratch in filter(is_scratch, path.rglob(".*")):
            scratch.unlink()
        if record is None:
            record = {"format": files.FORMAT, **wanted, "environments": []}
        if not (path / files.RECORD).exists() or record != files.read_record(path):
            files.write_json(path / files.RECORD, record)
        yield RunFolder(path, record)
    finally:
        lock.release()


def _existing_record(path: Path, wanted: dict[str, Any]) -> dict[str, Any] | None:
    if not path.exists():
        return None
    if not path.is_dir():
        raise EocError(f"{path} is a file. Name a folder with --out.")
    names = {file.name for file in path.iterdir() if not is_scratch(file)} - {files.LOCK}
    if not names:
        return None
    if files.RECORD not in names:
        raise EocError(f"{path} holds other files, and no run. Name a new or empty folder.")
    record = files.read_record(path)
    # Version 0.1.0 missed some of a model's source files. They count from now on.
    for name, job in record["settings"].get("jobs", {}).items():
        if "source" in job:
            found = wanted["settings"].get("jobs", {}).get(name, {}).get("source", {})
            job["source"] = dict(sorted((found | job["source"]).items()))
    if difference := _difference({key: record[key] for key in wanted}, wanted, ()):
        raise EocError(
            f"{path} holds a run with other settings: {difference}. Choose another --out, or "
            "delete that folder."
        )
    return record


def _difference(old: Any, new: Any, executor: tuple[str, ...]) -> str | None:
    """The first place where two settings differ, in words."""
    if isinstance(old, dict) and isinstance(new, dict):
        differences = (
            _difference(old.get(key), new.get(key), (*executor, key)) for key in old | new
        )
        return next(filter(None, differences), None)
    if old == new:
        return None
    there, here = ("absent" if value is None else f"{value!r:.50}" for value in (old, new))
    return f"{'.'.join(executor).removeprefix('settings.')} is {there} there, and {here} here"
