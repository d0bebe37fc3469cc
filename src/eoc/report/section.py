"""What is said about a result, apart from whether a page or a terminal shows it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes

from eoc.core.text import printable


@dataclass(frozen=True)
class Picture:
    """A plot: a function that draws on the axes that it is given, or the bytes of a PNG file.

    `height` is in inches, for a drawing 8 inches wide.
    """

    source: "Callable[[Axes], Any] | bytes"
    caption: str = ""
    height: float = 4.4


@dataclass(frozen=True)
class Table:
    """Rows under a title.

    Attributes:
        marked: the position of a row to point out.
        detail: folded away on a page, and left out on a terminal.
        meanings: column -> what it holds.
    """

    title: str
    frame: "pd.DataFrame"
    marked: int | None = None
    detail: bool = False
    meanings: Mapping[str, str] = field(default_factory=dict)

    def excerpt(self, most: int) -> list[int]:
        """Up to `most` positions: the marked row with its neighbours, the rest evenly spread."""
        count = len(self.frame)
        if count <= most:
            return list(range(count))
        near = [] if self.marked is None else range(self.marked - 2, self.marked + 3)
        spread = np.linspace(0, count - 1, most - len(near)).round().astype(int).tolist()
        return sorted({*spread, *(row for row in near if 0 <= row < count)})

    def cells(self, positions: Sequence[int]) -> list[list[str]]:
        """Those rows, as text."""
        rows = self.frame.iloc[list(positions)].itertuples(index=False, name=None)
        return [[as_text(value) for value in row] for row in rows]

    def numeric(self) -> list[bool]:
        """For each column, whether it holds numbers."""
        return [dtype.kind in "iuf" for dtype in self.frame.dtypes]


@dataclass(frozen=True)
class Section:
    """One result, in the order of reading. All of it is plain text.

    Attributes:
        title: what was measured.
        headline: the answer, in a line.
        phase: a key of `eoc.core.style.PHASE_COLOURS`, for the colour.
        findings, advice: paragraphs on what was seen, and on what to do.
        verbatim: text whose layout must be kept.
        facts: a few figures, by name.
        notes: what the figures do not cover.
    """

    title: str
    headline: str
    phase: str | None = None
    findings: Sequence[str] = ()
    advice: Sequence[str] = ()
    verbatim: str = ""
    facts: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    pictures: Sequence[Picture] = ()
    tables: Sequence[Table] = ()


def as_text(value: Any) -> str:
    """A value for a cell: four digits of a number, and nothing for what is missing.

    >>> [as_text(value) for value in (0.123456, 12345, 1e-9, True, float("nan"))]
    ['0.1235', '12,345', '1e-09', 'yes', '']
    """
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        return "" if math.isnan(value) else f"{value:.4g}"
    return "" if value is None else printable(str(value))


def counted(count: int, noun: str) -> str:
    """As in "1 layer" and "1,000 layers"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
