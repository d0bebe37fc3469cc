"""Turn generated text into a function that Numba can cache."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from eoc.core.errors import EocError
from eoc.core.files import Destination


def define(source: str, names: dict[str, Any], depends_on: str = "") -> Callable[..., None]:
    """The function NAME of `source`, with a file in the user's cache folder if possible.

    Numba notices a change only in that file, so pass any other code that it uses as `depends_on`.
    """
    name = "kernel_" + hashlib.sha256((__name__ + source + depends_on).encode()).hexdigest()[:24]
    source = source.replace("NAME", name)
    file = _saved(name, source)
    namespace: dict[str, Any] = names | {"__name__": __name__}
    exec(compile(source, file or "<eoc kernel>", "exec"), namespace)
    return namespace[name]


def _saved(name: str, source: str) -> str | None:
    """Numba caches only functions that have a file."""
    with contextlib.suppress(OSError, RuntimeError, EocError):
        folder = (
            Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "eoc" / "kernels"
        )
        folder.mkdir(parents=True, exist_ok=True)
        file = folder / f"{name}.py"
        if not file.exists():
            Destination(file, lambda found: found[:] == source.encode()).write(source.encode())
        return str(file) if os.access(folder, os.W_OK) else None
    return None
