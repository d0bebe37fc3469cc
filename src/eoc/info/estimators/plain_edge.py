"""The hashed grids of Noshad, Zeng and Hero, without the corrections of our `EDGE`."""

import dataclasses
import math

import numpy as np
from numpy.random import Generator

from eoc.core.errors import require_positive
from eoc.info.counting import counted
from eoc.info.estimator import Estimator
from eoc.info.result import Information
from eoc.info.variables import Classes, Values, Variable
from eoc.info.verdict import Trouble, judged, tolerance
lazy from eoc.info.numerics.hashing import cells

# An odd number, so that the median is one grid's.
_WIDTHS = np.linspace(1, 1.1, 9)
_MOST_BITS = 10.0


@dataclasses.dataclass(frozen=True, repr=False)
class PlainEDGE(Estimator):
    """EDGE as the literature runs it, for comparing with published curves. Prefer `EDGE`.

    A variable of more than log2(rows / 10) columns is projected at random on that many. Pairs are
    counted in nine randomly offset grids, each row's share is held within 0 and 10 bits, and the
    value is the median grid's. Nothing is taken off for chance, so in many dimensions independent
    data read high, and are marked unreliable.

    Args:
        width: The side of the finest grid's cells, in the data's own units. As with `Binning`,
            the value is about the variables at that resolution.
    """

    width: float = 1.0

    draws_rows = True

    def __post_init__(self) -> None:
        self._settle(width=require_positive("width", self.width))

    def about_classes(self, x: Values, y: Variable, random: Generator) -> Information:
        room = max(1, int(math.log2(len(x) / 10)))
        pair = [_projected(variable, room, random) for variable in (x, y)]
        grids = [[_gridded(v, self.width * factor, random) for v in pair] for factor in _WIDTHS]
        grids.sort(key=lambda grid: _terms(*grid).mean())
        first, second = grids[len(grids) // 2]
        terms = _terms(first, second)
        plain = counted(self, first, second, "Use wider cells, more rows, or EDGE.")
        moved = float(terms.mean()) - plain.value
        trouble = None
        if not plain.reliable:
            trouble = Trouble(plain.verdict, plain.reason)
        elif pair[0] is not x or pair[1] is not y:
            reason = f"Only {room} random directions were counted. Use EDGE, or Probe for classes."
            trouble = Trouble("undersampled", reason)
        elif abs(moved) > tolerance(plain.value) / 2:
            reason = f"Holding each row within 0 and 10 bits adds {moved:.2f} bits. Use EDGE."
            trouble = Trouble("impossible" if moved > 0 else "ceiling", reason)
        return judged(self, terms, trouble, ceiling=min(_MOST_BITS, math.log2(len(x))))

    about_values = about_classes


def _projected(variable: Variable, room: int, random: Generator) -> Variable:
    """A direction has about the mean square of a column."""
    if isinstance(variable, Classes) or variable.width <= room:
        return variable
    directions = random.standard_normal((variable.width, room)) / math.sqrt(variable.width)
    return Values(np.vstack([variable.array[rows] @ directions for rows in variable.chunks()]))


def _gridded(variable: Variable, width: float, random: Generator) -> Classes:
    if isinstance(variable, Classes):
        return variable
    offset = random.random(variable.width)
    return cells(variable, lambda rows: np.floor(rows / width + offset))


def _terms(x: Classes, y: Classes) -> np.ndarray:
    return np.log2(len(x) / x.sizes * x.crossed(y).sizes / y.sizes).clip(0, _MOST_BITS)
