"""One job, done by eoc and by others."""

from collections.abc import Callable
from dataclasses import dataclass, field

RACES = {}


@dataclass(frozen=True)
class Race:
    """Each side returns numbers, which must agree with ours to `tolerance`, times 1 + their size.

    A side that is a list of words is a command, and is timed from start to exit.
    """

    job: str
    ours: Callable | list[str]
    others: dict[str, Callable | list[str]] = field(default_factory=dict)
    tolerance: float | None = None


def race(name):
    """Register `build(large) -> Race` under `name`."""
    return lambda build: RACES.setdefault(name, build)
