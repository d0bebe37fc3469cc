"""A progress bar that appears only on a terminal, and only once the work has proved slow."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from rich.console import Console
lazy from rich.markup import escape
lazy from rich.progress import Progress

from eoc.core.text import printable

_PATIENCE_SECONDS = 1.5


class _Bar:
    # One at a time: work nested in work that already reports stays silent.
    in_use = False

    def __init__(self, description: str, total: float | None) -> None:
        self.description, self.total = description, total
        self.done = 0.0
        self.due = time.monotonic() + _PATIENCE_SECONDS
        self.display: Progress | None = None

    def advance(self, amount: float = 1) -> None:
        self.done += amount
        if self.display is not None:
            self.display.update(self.display.task_ids[0], completed=self.done)
        elif time.monotonic() >= self.due:
            self.display = Progress(
                console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            description = escape(printable(self.description))
            self.display.add_task(description, total=self.total, completed=int(self.done))
            self.display.start()


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Callable[..., None]]:
    """Yield `advance(amount=1)`, to call as the work proceeds."""
    if _Bar.in_use or sys.stderr is None or not sys.stderr.isatty():
        yield lambda amount=1: None
        return
    bar = _Bar(description, total)
    _Bar.in_use = True
    try:
        yield bar.advance
    finally:
        _Bar.in_use = False
        if bar.display is not None:
            bar.display.stop()
