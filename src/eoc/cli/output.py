"""Printing. Results go to standard output, and remarks to standard error."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from typing import Any

from eoc.core.text import printable
lazy from eoc.core.result import Result, to_json

_held: ContextVar[list[str] | None] = ContextVar("held", default=None)


def show(result: Result, as_json: bool) -> None:
    """Print a result: its summary, or its JSON."""
    if as_json:
        show_json(result)
    else:
        say(result.summary())


def show_json(value: Any) -> None:
    """Print a result, or lists and mappings of them, as strict JSON."""
    text = json.dumps(to_json(value), indent=2, allow_nan=False)
    held = _held.get()
    if held is None:
        print(text)
    else:
        held.append(text)


def say(text: str) -> None:
    """Print text, on a stream that may lack signs such as ± and χ."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def remark(text: str) -> None:
    """Tell the person at the terminal something that is no part of the result."""
    print(printable(text), file=sys.stderr)


@contextmanager
def reserved_stdout() -> Iterator[None]:
    """Send all printing but `show_json` to standard error, from C and child processes too."""
    held: list[str] = []
    token = _held.set(held)
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
        _held.reset(token)
        for text in held:
            print(text)
