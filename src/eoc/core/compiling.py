"""Numba with its cache on, where a damaged or unwritable cache costs only the time to compile.

Numba loads its cache files unchecked, and damaged machine code would crash the process. So each
file gets a checksum at its end, where unpickling does not look.
"""

import functools
import glob
import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numba

_CHECKSUM_BYTES = 32


def jit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A decorator like `numba.njit(cache=True, **options)`."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            dispatcher = numba.njit(cache=True, **options)(function)
        except RuntimeError:  # No folder can be written, or the function has no file.
            return numba.njit(**options)(function)
        if dispatcher is function:  # NUMBA_DISABLE_JIT
            return function
        compile_for = dispatcher.compile

        @functools.wraps(compile_for)
        def compile_checked(signature: Any) -> Any:
            with suppress(OSError), _checked_cache(dispatcher):
                return compile_for(signature)
            # Saving failed, as on a full disk. The dispatcher has kept what it compiled.
            return compile_for(signature)

        dispatcher.compile = compile_checked
        return dispatcher

    return decorate


def cfunc(function: Callable[..., Any], signature: Any, **options: Any) -> Any:
    """Like `numba.cfunc(signature, cache=True, **options)(function)`."""
    with suppress(RuntimeError, OSError), _checked_cache(numba.njit(cache=True)(function)):
        return numba.cfunc(signature, cache=True, **options)(function)
    return numba.cfunc(signature, **options)(function)


@contextmanager
def _checked_cache(dispatcher: Any) -> Iterator[None]:
    function, folder = dispatcher.py_func, Path(dispatcher.stats.cache_path)
    name = f"{Path(function.__code__.co_filename).stem}.{function.__qualname__}"
    pattern = f"{glob.escape(name)}-*.nb[ci]"
    for file in folder.glob(pattern):
        if not _is_whole(file):
            file.unlink(missing_ok=True)
    yield
    for file in folder.glob(pattern):
        if not _is_whole(file):
            with suppress(OSError), file.open("rb+") as opened:
                opened.write(hashlib.sha256(opened.read()).digest())


def _is_whole(file: Path) -> bool:
    try:
        content = file.read_bytes()
    except OSError:
        return False
    return hashlib.sha256(content[:-_CHECKSUM_BYTES]).digest() == content[-_CHECKSUM_BYTES:]
