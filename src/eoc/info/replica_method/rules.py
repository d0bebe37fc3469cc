"""Composite Gauss-Legendre rules that are fine near given features and widen away from them."""

from functools import cache

import numpy as np

from eoc.core.compiling import jit
from eoc.meanfield.panels import gauss_legendre

# Gaussians are cut off this many deviations out, and take panels of this many at their centre.
TAIL = 7.0
PANEL = 1.5

_WIDENING = 0.75
_MOST_PANELS = 1000
_HIGHEST_ORDER = 48


@cache
def unit_rules() -> np.ndarray:
    """`[n, 0, :n]` are the n nodes on [0, 1], and `[n, 1, :n]` their weights."""
    rules = np.zeros((_HIGHEST_ORDER + 1, 2, _HIGHEST_ORDER))
    for order in range(1, _HIGHEST_ORDER + 1):
        rules[order, :, :order] = gauss_legendre(np.array([0.0, 1.0]), order)
    return rules


@jit(error_model="numpy")
def graded_breaks(low: float, high: float, centres: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Breaks from `low` to `high`, with panels of at most `widths` at the `centres`.

    They move continuously with the features, so an iteration over such integrals can settle.
    """
    breaks = np.empty(_MOST_PANELS + 1)
    breaks[0] = x = low
    count = 1
    while x < high and count < _MOST_PANELS:
        step = high - x
        for i in range(len(centres)):
            ahead, width = centres[i] - x, widths[i]
            if ahead > width:
                step = min(step, (width + _WIDENING * ahead) / (1 + _WIDENING))
            else:
                step = min(step, width + _WIDENING * max(-ahead, 0.0))
        x += max(step, 1e-14 * abs(x))
        breaks[count] = x
        count += 1
    breaks[count - 1] = high
    return breaks[:count]
