"""Find a data set in the user's folder, or download it into the cache."""

import logging
import os
import sys
import tempfile
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
lazy import pooch
lazy import torch
lazy from torch import Tensor

from eoc.core.errors import EocError, require_choice
from eoc.core.files import set_aside
from eoc.experiments.data.formats import BadFile, read_cifar_set, read_idx_set
from eoc.experiments.data.sources import CIFAR_ARCHIVE, SOURCES, Source

DATASETS = tuple(SOURCES)

_TIMEOUT_SECONDS = 30


@dataclass(frozen=True, eq=False)
class DataSet:
    """Images as bytes, of shape (n, channels, height, width), and their classes."""

    name: str
    train_images: np.ndarray = field(repr=False)
    train_labels: np.ndarray = field(repr=False)
    test_images: np.ndarray = field(repr=False)
    test_labels: np.ndarray = field(repr=False)

    def tensors(self, split: str = "test", count: int | None = None) -> tuple[Tensor, Tensor]:
        """The first `count` images of "train" or "test", scaled to [0, 1], and their labels."""
        require_choice("split", split, ("train", "test"))
        images, labels = (getattr(self, f"{split}_{part}") for part in ("images", "labels"))
        return torch.tensor(images[:count]) / 255, torch.tensor(labels[:count], dtype=torch.long)

    @cached_property
    def fingerprint(self) -> str:
        """A checksum of the content."""
        checksum = 0
        for array in (self.train_images, self.train_labels, self.test_images, self.test_labels):
            checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
        return f"{checksum:08x}"

    @property
    def published(self) -> bool:
        """Whether the content is exactly what the makers published."""
        return self.fingerprint == SOURCES[self.name].fingerprint


def load_dataset(name: str, folder: str | os.PathLike[str] | None = None) -> DataSet:
    """Load "mnist", "fashion-mnist" or "cifar-10".

    It is read from `folder`, or else from the folder that `EOC_DATA` names. With neither, it is
    downloaded once into the user's cache and checked against the published checksums.
    """
    source = SOURCES[require_choice("The data set", name, DATASETS)]
    folder = folder or os.environ.get("EOC_DATA")
    if not folder:
        return _from_cache(name, source)
    root = Path(folder).expanduser()
    try:
        data = _read(name, _find(root, source))
    except BadFile as fault:
        raise EocError(f"{fault}. {_remedy(source, fault.path)}") from None
    for other in SOURCES.values():
        if other is not source and other.fingerprint == data.fingerprint:
            raise EocError(
                f"{_find(root, source)} holds {other.title}, not {source.title}. Put the files "
                f"from {source.url} in {root / source.folders[0]}."
            )
    return data


def _find(root: Path, source: Source) -> Path:
    """The folder under `root`, or `root` itself, that holds any of the set's files."""
    patterns = ("*_batch*.bin", CIFAR_ARCHIVE) if _is_cifar(source) else ("*-ubyte*",)
    for folder in (*(root / name for name in source.folders), root):
        if any(any(folder.glob(pattern)) for pattern in patterns):
            return folder
    return root / source.folders[0]


def _read(name: str, folder: Path) -> DataSet:
    reader = read_cifar_set if _is_cifar(SOURCES[name]) else read_idx_set
    return DataSet(name, *reader(folder))


def _is_cifar(source: Source) -> bool:
    return CIFAR_ARCHIVE in source.downloads


def _remedy(source: Source, path: Path) -> str:
    if path.suffix == ".bin":
        return f"Take {path.name} from {source.url}{CIFAR_ARCHIVE}, and put it in {path.parent}."
    name = path.name.removesuffix(".gz") + ".gz"
    return f"Download {source.url}{name}, and put it in {path.parent}."


def _from_cache(name: str, source: Source) -> DataSet:
    folder = Path(pooch.os_cache("eoc")) / source.folders[0]
    try:
        if (data := _read(name, folder)).published:
            return data
    except BadFile:
        pass
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:  # A read-only home. The download then serves this once.
        with tempfile.TemporaryDirectory() as scratch:
            return _downloaded(name, source, Path(scratch), folder)
    return _downloaded(name, source, folder, folder)


def _downloaded(name: str, source: Source, folder: Path, cache: Path) -> DataSet:
    for file, md5 in source.downloads.items():
        # Pooch would replace it, and people are told to put files here.
        if (folder / file).exists() and pooch.file_hash(folder / file, "md5") != md5:
            set_aside(folder / file)
        _download(source, file, md5, folder, cache)
    try:
        return _read(name, folder)
    except BadFile as fault:
        raise EocError(f"{fault}. Delete {folder} to have it downloaded again.") from None


def _download(source: Source, file: str, md5: str, folder: Path, cache: Path) -> None:
    logger = pooch.get_logger()
    level = logger.level
    logger.setLevel(logging.INFO if sys.stderr.isatty() else logging.WARNING)
    try:
        downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
        pooch.retrieve(source.url + file, f"md5:{md5}", file, folder, downloader=downloader)
    except (OSError, ValueError) as error:
        # Pooch raises ValueError for a wrong checksum; requests' errors are OSErrors.
        cause = "its checksum is wrong" if "hash" in str(error) else type(error).__name__
        raise EocError(
            f"Could not download {source.title} ({getattr(error, 'strerror', None) or cause}). "
            f"{_remedy(source, cache / file)} Or name a folder that holds "
            f"{source.folders[0]}/ with --data or EOC_DATA."
        ) from error
    finally:
        logger.setLevel(level)
