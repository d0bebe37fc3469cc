"""A user's factory with the source files that it needs, so that it can travel to a worker."""

import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eoc.core.factories import load_factory
from eoc.experiments.learning.imports import files_of, is_own, reachable


@dataclass(frozen=True)
class UserCode:
    """`files` maps paths under `root` to their text. `spec` is read from the folder `home`.

    `elsewhere` has the user's modules that lie outside, which a worker must have for itself.
    """

    spec: str
    root: Path
    home: Path
    files: dict[str, bytes]
    elsewhere: dict[str, bytes]

    @property
    def digests(self) -> dict[str, str]:
        """A checksum of each file. Line endings do not count."""
        texts = sorted((self.files | self.elsewhere).items())
        plain = {name: text.replace(b"\r\n", b"\n") for name, text in texts}
        return {name: hashlib.sha256(text).hexdigest()[:16] for name, text in plain.items()}

    @contextmanager
    def loaded(self) -> Iterator[Callable[..., Any]]:
        """The factory: from its own folder if that is here and unchanged, else from a copy."""
        with ExitStack() as stack:
            root = self.root
            if not (root / self.home).is_dir() or any(
                not (root / name).is_file() or (root / name).read_bytes() != text
                for name, text in self.files.items()
            ):
                root = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
                (root / self.home).mkdir(parents=True, exist_ok=True)
                for name, text in self.files.items():
                    (root / name).parent.mkdir(parents=True, exist_ok=True)
                    (root / name).write_bytes(text)
            stack.enter_context(_importing_in(root / self.home, root))
            yield load_factory(self.spec)


def gather(spec: str, folder: Path) -> UserCode:
    """Import `spec` from `folder`, and collect the user's own modules that it can import.

    Those under `folder` or beside the factory's file travel. Installed packages do not count.
    """
    folder = folder.resolve()
    source, _, name = spec.rpartition(":")
    folders = [folder]
    if source.endswith(".py"):
        file = (folder / Path(source.replace("\\", "/")).expanduser()).resolve()
        spec = f"{Path(os.path.relpath(file, folder)).as_posix()}:{name}"
        packages = [parent for parent in file.parents if (parent / "__init__.py").exists()]
        folders += [file.parent, *packages]
    root = Path(os.path.commonpath(folders))
    with _importing_in(folder, root) as imported:
        factory = load_factory(spec)
        # A script may have imported the factory's module before.
        home = getattr(sys.modules.get(getattr(factory, "__module__", "")), "__file__", None)
        named = [Path(home)] if home else []
        entry = [file] if source.endswith(".py") else files_of(source)
        paths = reachable([*imported().values(), *named, *entry])
    near = {path for path in paths if any(map(path.is_relative_to, folders))}
    files = {path.relative_to(root).as_posix(): path.read_bytes() for path in near}
    elsewhere: dict[str, bytes] = {}
    for path in sorted(paths - near):
        # By its last parts, since the rest of a path differs between machines.
        name = f".../{path.parent.name}/{path.name}"
        elsewhere[name] = elsewhere.get(name, b"") + path.read_bytes()
    return UserCode(spec, root, folder.relative_to(root), files, elsewhere)


@contextmanager
def _importing_in(folder: Path, root: Path) -> Iterator[Callable[[], dict[str, Path]]]:
    """Work in `folder`. Then forget the user's modules, as the next job's may be namesakes."""
    known, search_path = set(sys.modules), list(sys.path)

    def imported() -> dict[str, Path]:
        found = {}
        for name in sys.modules.keys() - known:
            about = getattr(sys.modules[name], "__dict__", {})
            place = about.get("__file__") or next(iter(about.get("__path__") or ()), None)
            if not isinstance(place, str) or not os.path.isabs(place):
                continue
            if is_own(path := Path(place).resolve()) and path.is_relative_to(root):
                found[name] = path
        return found

    try:
        with chdir(folder):
            yield imported
    finally:
        for name in imported():
            del sys.modules[name]
        sys.path[:] = search_path
