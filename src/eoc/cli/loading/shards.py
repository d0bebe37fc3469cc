"""Find the files of a checkpoint that is a folder, or is split into shards."""

import json
from pathlib import Path

from eoc.core.errors import EocError

_INDEX = ".index.json"
_USUAL_NAMES = (
    f"model.safetensors{_INDEX}",
    "model.safetensors",
    f"pytorch_model.bin{_INDEX}",
    "pytorch_model.bin",
)


def files_of(path: Path) -> list[Path]:
    """The files with the tensors of a folder, of an index, or of the set that a shard is in."""
    if path.is_dir():
        path = _main_file(path)
    if path.name.endswith(_INDEX) and path.exists():
        return _shards(path)
    if "-of-" in path.name:
        for index in sorted(path.parent.glob(f"*{path.suffix}{_INDEX}")):
            if path in (shards := _shards(index)):
                return shards
    return [path]


def _main_file(folder: Path) -> Path:
    for name in _USUAL_NAMES:
        if (folder / name).is_file():
            return folder / name
    found = sorted(folder.glob(f"*{_INDEX}")) or sorted(folder.glob("*.safetensors"))
    if len(found) != 1:
        example = f", such as {found[0]}" if found else ""
        raise EocError(
            f"{folder} is a folder, and has no model.safetensors and no single index of shards. "
            f"Name a file{example}."
        )
    return found[0]


def _shards(index: Path) -> list[Path]:
    try:
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        shards = [index.with_name(name) for name in names]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise EocError(
            f"{index} does not list the shards beside it under 'weight_map' ({error}). "
            "Save or download the model again."
        ) from error
    if missing := [shard.name for shard in shards if not shard.is_file()]:
        raise EocError(f"{index} lists {missing[0]}, which is missing. Put every shard beside it.")
    return shards
