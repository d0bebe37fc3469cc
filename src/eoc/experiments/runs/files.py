"""The layout of a run folder, and writes that either happen whole or not at all."""

import hashlib
import json
from pathlib import Path
from typing import Any

lazy import pandas as pd

from eoc.core.errors import EocError
from eoc.core.files import Destination
from eoc.core.result import to_json
from eoc.core.seals import Content

FORMAT = 1

RECORD = "run.json"
RESULTS = "results.json"
FIGURES = "figures"
JOBS = "jobs"
METRICS = "metrics.json"
CHECKPOINT = "checkpoint.safetensors"
FAILURE = "error.txt"
LOCK = ".lock"
TABLE = "results.csv"
WRITTEN = ".written.json"

# Copying a folder may give its files new times, in any order.
_COPYING_SECONDS = 60
_RESUME = "What was written before is kept. Put that right, and the same command will resume."


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file of a run. `run.json` shows that it and the jobs' own files are eoc's."""
    make_folder(path.parent)
    folder = path.parent.parent if path.parent.name == FIGURES else path.parent
    try:
        if path.name not in (RECORD, WRITTEN) and (folder / RECORD).is_file():
            _write_summary(folder, path, content)
        else:
            Destination(path, lambda _: True).write(content)
    except EocError as error:
        raise EocError(f"{error} {_RESUME}") from error


def _write_summary(folder: Path, path: Path, content: bytes) -> None:
    """People edit tables and figures, and put their own beside them, so ours are listed."""
    written = _written(folder)
    own = written.setdefault(path.relative_to(folder).as_posix(), [])
    # Listed first, so that no kill leaves a file of ours that the list lacks.
    if (checksum := _checksum(content)) not in own:
        own.append(checksum)
    write_json(folder / WRITTEN, written)
    Destination(path, lambda found: _checksum(found) in own).write(content)


def _written(folder: Path) -> dict[str, list[str]]:
    """The checksums of what eoc has written under each name."""
    if (folder / WRITTEN).exists():
        return read_json(folder / WRITTEN, dict)
    # Version 0.1.0 kept no list. It wrote the results last, and the table from the same rows.
    results, table = folder / RESULTS, folder / TABLE
    saved = read_json(results, dict) if results.exists() else {}
    if not saved.keys() & {"jobs", "claims"}:
        return {}
    latest = results.stat().st_mtime + _COPYING_SECONDS
    own = [results, *(f for f in folder.glob(f"{FIGURES}/*.png") if f.stat().st_mtime <= latest)]
    if table.is_file():
        plain = pd.DataFrame(saved.get("jobs")).to_csv(index=False).encode()
        if plain.replace(b"'", b"").split() == table.read_bytes().replace(b"'", b"").split():
            own.append(table)
    return {f.relative_to(folder).as_posix(): [_checksum(f.read_bytes())] for f in sorted(own)}


def _checksum(content: Content) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise EocError(f"Cannot make the folder {path}: {error.strerror}. {_RESUME}") from error


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    text = json.dumps(to_json(value), indent=indent, allow_nan=False, ensure_ascii=False)
    write_bytes(path, f"{text}\n".encode())


def read_json(path: Path, kind: type) -> Any:
    """The file's value, which must be a `kind`."""
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise EocError(f"Could not read {path}: {error}. Restore or delete the file.") from error
    if not isinstance(value, kind):
        raise EocError(f"{path} was not written by eoc. Restore or delete the file.")
    return value


def read_record(folder: Path) -> dict[str, Any]:
    """The content of `run.json`, in a format that this version knows."""
    if not (folder / RECORD).is_file():
        raise EocError(
            f"{folder} is not a run folder: it has no {RECORD}. Name a folder that "
            "`eoc reproduce` or `eoc sweep` wrote."
        )
    record = read_json(folder / RECORD, dict)
    if record.get("format") != FORMAT:
        raise EocError(
            f"{folder} has run format {record.get('format')!r}, and this eoc reads format "
            f"{FORMAT}. Use the version of eoc that wrote it, or another folder."
        )
    if missing := {"kind", "name", "settings", "environments"} - record.keys():
        raise EocError(f"{folder / RECORD} lacks {min(missing)!r}. Restore the file.")
    return record
