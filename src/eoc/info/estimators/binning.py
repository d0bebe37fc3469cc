"""Quantise every unit, and count (Shwartz-Ziv and Tishby)."""

import dataclasses
import math

import numpy as np
from numpy.random import Generator

from eoc.core.errors import EocError, require_int, require_positive
from eoc.info.counting import counted
from eoc.info.estimator import Estimator
from eoc.info.estimators.ksg import second_opinion
from eoc.info.ordering import canonical_pair
from eoc.info.result import Information, LayerInformation
from eoc.info.variables import Classes, Values, Variable
from eoc.info.verdict import tolerance
lazy from eoc.info.numerics.hashing import cells

_REMEDY = "Use fewer bins or units, or more rows."


@dataclasses.dataclass(frozen=True, repr=False)
class Binning(Estimator):
    """The information of the binned variables, where a row's symbol is its vector of bins.

    I(X;M) = H(M) - H(M|X), from counts, in time linear in the rows. It suits a few units; with
    many, every row is its own symbol and the value is at its ceiling.

    Args:
        bins: Equal bins over each unit's own range; 30 unless `width` is given.
        width: The width of a bin, with edges at its multiples.
        span: One (low, high) range for all units, such as (-1, 1) for tanh, to cut into `bins`.
            Values beyond it join the end bins.

    >>> from eoc.info import layer_information
    >>> layer_information([2.0, 3.0, 4.0, 5.0], None, Binning()).input.value
    2.0
    """

    bins: int | None = None
    width: float | None = None
    span: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.width is None:
            self._settle(bins=require_int("bins", 30 if self.bins is None else self.bins, 2, 2**50))
        elif self.bins is None and self.span is None:
            self._settle(width=require_positive("width", self.width))
        else:
            raise EocError("width sets the bins by itself. Leave out either it, or bins and span.")
        if self.span is not None:
            try:
                low, high = map(float, self.span)
            except TypeError, ValueError:
                low = high = math.nan
            if not 0 < high - low < math.inf:
                raise EocError(f"span must be finite (low, high), low < high, not {self.span!r}.")
            self._settle(span=(low, high))

    def about_classes(self, x: Values, y: Variable, random: Generator) -> Information:
        return self._about(x, self._symbols(x), y, random)

    about_values = about_classes

    def layer(
        self, hidden: Values, labels: Variable | None, inputs: Values | None, random: Generator
    ) -> LayerInformation:
        symbols = self._symbols(hidden)
        identity = Classes(np.arange(len(hidden))) if inputs is None else inputs.symbols
        label = None if labels is None else self._about(hidden, symbols, labels, random)
        return LayerInformation(counted(self, symbols, identity, _REMEDY), label)

    def _about(self, x: Values, symbols: Classes, y: Variable, random: Generator) -> Information:
        result = counted(self, symbols, self._symbols(y), _REMEDY)
        if not result.reliable:
            return result
        x, y = canonical_pair(x, y)
        trouble = second_opinion(x, y, result.value, random)
        if trouble is None:
            return result
        full = (result.ceiling or 0) - result.value < tolerance(result.value)
        reason = f"The value is that of the binned variables. {trouble.reason}"
        return dataclasses.replace(
            result, verdict="ceiling" if full else "unconverged", reason=reason
        )

    def quantise(self, rows: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The number of each value's bin, for data that reach from `low` to `high`."""
        if self.width is not None:
            return np.floor(np.divide(rows, self.width, dtype=float))
        if self.span is not None:
            low, high = np.array(self.span)
        place = np.subtract(rows, low, dtype=float)
        count = self.bins or 0
        place *= count
        place /= np.where(high > low, high - low, 1)
        return np.floor(place, out=place).clip(0, count - 1, out=place)

    def _symbols(self, variable: Variable) -> Classes:
        if isinstance(variable, Classes):
            return variable
        extremes = variable.extremes
        return cells(variable, lambda rows: self.quantise(rows, *extremes))
