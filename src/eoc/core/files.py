"""The one rule for the files that eoc writes: what eoc did not write is never replaced unasked.

A file is known by its content, never by its name. It appears whole or not at all, and one that is
replaced keeps its permissions.
"""

import itertools
import mmap
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from eoc.core.errors import EocError
from eoc.core.seals import Content, is_intact

# Version 0.1.0 marked these kinds without a checksum: all that stands before the mark is its own.
_FIRST_MARKS = {
    "page": re.compile(
        rb'(?s)\s*<!DOCTYPE html>\s*<html lang="en">\s*<head>.*<footer class="small">'
        rb"Made by eoc 0\.1\.0\.</footer>\s*</main>\s*</body>\s*</html>\s*\Z"
    ),
    "weights": re.compile(
        rb'(?s).{8}\{"__metadata__":\{(?:"format":"pt","written_by":"eoc init"'
        rb'|"written_by":"eoc init","format":"pt")\}'
    ),
}


@dataclass(frozen=True)
class Destination:
    """A file to write.

    Attributes:
        may_replace: given the content that is there, whether it may go.
        remedy: what the user can do if it may not.
    """

    path: Path
    may_replace: Callable[[Content], bool]
    remedy: str = "Move it away."

    @classmethod
    def of_kind(cls, path: Path, kind: str, overwrite: bool) -> Destination:
        """It replaces only an unchanged file of eoc's of the same kind, unless asked to."""
        remedy = "Choose another name, or pass --overwrite to replace it."
        return cls(path, lambda content: overwrite or _is_ours(content, kind), remedy)

    def check(self) -> None:
        """Raise unless the file may be written. Call it before long work, too."""
        if not self.path.exists():
            return
        if not self.path.is_file():
            raise EocError(f"Cannot write {self.path}: it is a folder or a device. Name a file.")
        with _mapped(self.path) as content:
            if not self.may_replace(content):
                raise EocError(
                    f"{self.path} holds something that eoc did not write for this purpose, or "
                    f"that has been changed since. {self.remedy}"
                )

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a scratch path to write to. It becomes the file only if the block finishes."""
        target = Path(os.path.realpath(self.path))
        scratch = target.with_name(f".{secrets.randbits(64)}.partial{target.suffix}")
        try:
            scratch.touch(0o600 if target.exists() else 0o666, exist_ok=False)
            try:
                new_mode = scratch.stat().st_mode
                yield scratch
                with scratch.open("rb+") as file:
                    os.fsync(file.fileno())
                self.check()
                if target.exists():
                    _inherit(scratch, target)
                elif scratch.stat().st_mode != new_mode:  # safetensors makes a private file.
                    scratch.chmod(new_mode)
                scratch.replace(target)
            finally:
                scratch.unlink(missing_ok=True)
        except OSError as error:
            raise EocError(f"Cannot write {self.path}: {error.strerror or error}.") from error

    def write(self, content: bytes) -> None:
        with self.writing() as scratch:
            scratch.write_bytes(content)


def is_scratch(path: Path) -> bool:
    """Whether `Destination.writing` was killed before it could remove this file."""
    return re.fullmatch(r"\.\d+\.partial(\.\w+)?", path.name) is not None and path.is_file()


def set_aside(path: Path) -> Path:
    """Clear a name that eoc needs, and return where the file went. It may be the user's."""
    names = (path.with_name(f"{path.name}.damaged-{number}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not os.path.lexists(name)))


def _is_ours(content: Content, kind: str) -> bool:
    if content.find(f"eoc {kind} checksum".encode()) >= 0:
        return is_intact(content, kind)
    return kind in _FIRST_MARKS and _FIRST_MARKS[kind].match(content) is not None


@contextmanager
def _mapped(path: Path) -> Iterator[Content]:
    if not path.stat().st_size:
        yield b""
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        yield content


def _inherit(scratch: Path, target: Path) -> None:
    if hasattr(os, "chown"):
        with suppress(PermissionError):  # Only a member of the group may give a file to it.
            os.chown(scratch, -1, target.stat().st_gid)
    with suppress(PermissionError):  # Some network drives have no permissions to set.
        shutil.copymode(target, scratch)
