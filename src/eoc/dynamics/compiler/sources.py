"""Turn generated text into a function that Numba can cache."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any


def define(
    source: str, names: dict[str, Any], depends_on: str = ""
) -> tuple[Callable[..., None], bool]:
    """The function NAME of `source`, and whether it has a file in the user's cache folder.

    Numba notices a change only in that file, so pass any other code that it uses as `depends_on`.
    """
    name = "kernel_" + hashlib.sha256((__name__ + source + depends_on).encode()).hexdigest()[:24]
    source = source.replace("NAME", name)
    file = _saved(name, source)
    namespace: dict[str, Any] = names | {"__name__": __name__}
    exec(compile(source, file or "<eoc kernel>", "exec"), namespace)
    return namespace[name], file is not None


def _saved(name: str, source: str) -> str | None:
    """Numba caches only functions that have a file."""
    with contextlib.suppress(OSError, RuntimeError):
        folder = (
            Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "eoc" / "kernels"
        )
        folder.mkdir(parents=True, exist_ok=True)
        file = folder / f"{name}.py"
        if not file.exists():
            file.write_text(source)
        return str(file) if os.access(folder, os.W_OK) else None
    return None
