"""Read arrays and checkpoints, and never run code that a file holds."""

import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any
lazy from pickle import UnpicklingError

import numpy as np
lazy import torch
lazy from safetensors.torch import load_file

from eoc.cli.loading import legacy
from eoc.cli.loading.shards import files_of
from eoc.core.errors import EocError

_MOST_LISTED = 8
# Training scripts save their settings beside the weights. These load as empty mappings.
_SETTINGS = (
    "argparse.Namespace",
    "types.SimpleNamespace",
    "typing.Any",
    "collections.defaultdict",
    "datetime.datetime",
    "datetime.timedelta",
    "lightning.fabric.utilities.data.AttributeDict",
    "lightning_fabric.utilities.data.AttributeDict",
    "pytorch_lightning.utilities.parsing.AttributeDict",
    "omegaconf.dictconfig.DictConfig",
    "omegaconf.listconfig.ListConfig",
    "omegaconf.base.ContainerMetadata",
    "omegaconf.base.Metadata",
    "omegaconf.nodes.AnyNode",
    *(f"builtins.{name}" for name in ("dict", "list", "int")),
    *(f"pathlib{home}.{os}Path" for home in ("", "._local") for os in ("Posix", "Windows")),
)


class _Skipped:
    def __new__(cls, *_arguments: Any) -> Any:
        return OrderedDict()


def split_key(spec: str) -> tuple[Path, str]:
    """`FILE` or `FILE:KEY`, as the path and the key. A colon may also be part of the path."""
    path, _, key = spec.rpartition(":")
    if Path(spec).expanduser().exists() or not (path and Path(path).expanduser().exists()):
        path, key = spec, ""
    return Path(path).expanduser(), key


def read_file(path: Path) -> Any:
    """What a file holds. Its first bytes tell the format, since checkpoints go by many suffixes."""
    if not path.exists():
        raise EocError(f"There is no file {path}. The current folder is {Path.cwd()}.")
    with path.open("rb") as file:
        start = file.read(512)
    try:
        if start.startswith(b"\x93NUMPY"):
            return np.load(path, mmap_mode="r", allow_pickle=False)
        if start[8:9] == b"{":
            return load_file(path)
        if start.startswith(b"PK") and _is_npz(path):
            with np.load(path, allow_pickle=False) as archive:
                return dict(archive)
        if start.startswith((b"PK", b"\x80")):
            return _read_pickle(path, start)
        if start[257:262] == b"ustar":
            raise EocError(
                f"{path} is a tar archive. Unpack it. If it is a checkpoint from torch 0.1, only "
                "full unpickling reads it, which could run code: if you trust it, save it again."
            )
    except EocError, MemoryError:
        raise
    except Exception as error:
        if "object" in str(error).lower() and isinstance(error, ValueError):
            raise EocError(
                f"{path} holds pickled Python objects, which could run code, so it is refused. "
                "Save arrays of numbers or of text."
            ) from error
        cause = str(error).partition("\n")[0].rstrip(".")
        raise EocError(f"{path} is damaged or cut short ({cause}). Save it again.") from error
    raise EocError(
        f"{path} is {'not a NumPy, safetensors or PyTorch file' if start else 'empty'}. "
        "Save the data with numpy.save, numpy.savez, safetensors or torch.save."
    )


def _is_npz(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return all(name.endswith(".npy") for name in archive.namelist())


def _read_pickle(path: Path, start: bytes) -> Any:
    if not start.startswith(b"PK") and legacy.MAGIC not in start[:32]:
        raise EocError(
            f"{path} is a pickle that torch.save did not write. Loading it could run code, so it "
            "is refused. Save the data with numpy.save, numpy.savez, safetensors or torch.save."
        )
    allowed: list[Any] = [(_Skipped, name) for name in _SETTINGS] + _numpy_parts()
    try:
        with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(allowed):
            zipped = start.startswith(b"PK")
            source = path if zipped else legacy.as_zip(path)
            return torch.load(source, map_location="cpu", weights_only=True, mmap=zipped)
    except (UnpicklingError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "TorchScript" not in str(error):
            raise
        if "Unsupported operand" in str(error):
            raise EocError(
                f"{path} uses a pickle protocol that torch reads only in a way that could run "
                "code, so it is refused. Save it with torch.save's default pickle_protocol."
            ) from error
        found = re.search(r"GLOBAL (\S+)", str(error))
        raise EocError(
            f"{path} is a pickle that holds more than tensors{f' ({found[1]})' if found else ''}. "
            "Loading it could run code, so it is refused. Save only tensors, as in "
            "torch.save(model.state_dict(), FILE)."
        ) from error


def _numpy_parts() -> list[Any]:
    """What rebuilds NumPy's arrays and scalars of numbers, by their names in NumPy 1 and 2."""
    makers: Any = (np.zeros(1).__reduce__()[0], np.float64(0).__reduce__()[0])
    named = [
        (maker, f"numpy.{core}.multiarray.{maker.__name__}")
        for maker in makers
        for core in ("core", "_core")
    ]
    return [*named, np.ndarray, np.dtype, *{type(np.dtype(code)) for code in "?bhilqBHILQefdU"}]


def flatten(value: Any, prefix: str = "") -> dict[str, Any]:
    """The arrays and tensors in nested mappings and lists, by dotted name."""
    if isinstance(value, Mapping | list | tuple):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        parts = (flatten(item, f"{prefix}{key}.") for key, item in items)
        return {name: array for part in parts for name, array in part.items()}
    return {prefix[:-1]: value} if hasattr(value, "shape") else {}


def read_arrays(spec: str) -> dict[str, Any]:
    """The arrays in `FILE`, or under `FILE:KEY`. One without a name has the name ""."""
    path, key = split_key(spec)
    arrays = {n: a for file in files_of(path) for n, a in flatten(read_file(file)).items()}
    if not arrays:
        raise EocError(f"{path} holds no arrays or tensors. Check how it was saved.")
    if not key:
        return arrays
    if key in arrays:
        return {"": arrays[key]}
    inside = {n.removeprefix(f"{key}."): a for n, a in arrays.items() if n.startswith(f"{key}.")}
    if not inside:
        held = "one array, with no name" if "" in arrays else listed(list(arrays))
        raise EocError(f"{path} has nothing under {key!r}. It holds {held}.")
    return inside


def read_array(spec: str) -> Any:
    """The one array in `FILE`, or the one that `FILE:KEY` names."""
    arrays = read_arrays(spec)
    if len(arrays) > 1:
        raise several_arrays(spec, list(arrays))
    return next(iter(arrays.values()))


def several_arrays(spec: str, names: list[str], more: str = "") -> EocError:
    """The error for a file in which one array must be chosen."""
    example = f"{spec}{'.' if split_key(spec)[1] else ':'}{names[0]}"
    return EocError(f"{spec} holds {listed(names)}. Name one, as in {example}{more}.")


def listed(names: list[str]) -> str:
    """The first few names, and how many more there are."""
    rest = len(names) - _MOST_LISTED
    return ", ".join(map(repr, names[:_MOST_LISTED])) + f" and {rest:,} more" * (rest > 0)
