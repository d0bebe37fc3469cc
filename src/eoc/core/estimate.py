"""A sampled number with its standard error."""

import math
from typing import Any

import numpy as np

from eoc.core.result import Result, record

_MOST_SHOWN = 6


@record
class Estimate[V: (float, np.ndarray)](Result):
    """A value and its standard error: two floats, or two arrays of one shape.

    >>> Estimate(0.41922, 0.0013)
    0.4192 ± 0.0013
    """

    value: V
    stderr: V

    def summary(self) -> str:
        if np.ndim(self.value) == 0:
            return format_estimate(self.value, self.stderr)
        values, errors = np.ravel(self.value), np.ravel(self.stderr)
        shown = list(map(format_estimate, values[:_MOST_SHOWN], errors, strict=False))
        if values.size > _MOST_SHOWN:
            shown.append(f"... {values.size} in all")
        return f"[{', '.join(shown)}]"

    def __float__(self) -> float:
        return float(self.value)


def format_estimate(value: Any, stderr: Any) -> str:
    """Show two digits of the error, and the value to the same place."""
    if not math.isfinite(value):
        return str(float(value))
    if not 1e-6 <= stderr < 1e4 or abs(value) >= 1e6:
        return f"{value:.6g} ± {stderr:.2g}"
    places = max(0, 1 - math.floor(math.log10(stderr)))
    return f"{value:.{places}f} ± {stderr:.{places}f}"
