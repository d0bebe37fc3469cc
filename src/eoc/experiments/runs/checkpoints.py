"""A job's checkpoint on disk: safetensors, with the rows and a seal among its metadata."""

import json
from pathlib import Path

from safetensors import SafetensorError, safe_open

from eoc.core import seals
from eoc.experiments.runs.jobs import Row

_KIND = "checkpoint"


def sealed(checkpoint: bytes) -> bytes:
    """The same tensors and rows, with a checksum."""
    # Written here, since safetensors orders several entries anew each time.
    end = 8 + int.from_bytes(checkpoint[:8], "little")
    header = json.loads(checkpoint[8:end])
    metadata = {"seal": seals.blank(_KIND), **header.pop("__metadata__")}
    text = json.dumps({"__metadata__": metadata, **header}, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    content = bytearray().join(
        [len(text).to_bytes(8, "little"), text, memoryview(checkpoint)[end:]]
    )
    seals.fill(content, _KIND)
    return bytes(content)


def rows_in(path: Path) -> list[Row] | None:
    """The rows that a checkpoint was saved after, or None if it is damaged."""
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata()
        rows = json.loads(metadata["rows"])
    except SafetensorError, KeyError, TypeError, ValueError:
        return None
    # Version 0.1.0 saved the rows alone.
    is_whole = metadata.keys() == {"rows"} or seals.is_intact(path.read_bytes(), _KIND)
    return rows if is_whole and isinstance(rows, list) else None
