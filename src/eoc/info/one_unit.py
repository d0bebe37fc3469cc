"""The exact binned information of one unit with a Gaussian input (Saxe and others)."""

import math
from typing import Any

import numpy as np
from scipy.special import entr, ndtr

from eoc.core.errors import EocError, require_positive
from eoc.info.estimators.binning import Binning
from eoc.info.result import Information
from eoc.meanfield.activation import ActivationLike, as_activation

# Beyond this many standard deviations lies less than 1e-16 of the input.
_REACH = 8.5
_MOST_BINS = 1_000_000
_POINTS_A_CALL, _NARROWEST = 4096, 1e-16


def one_unit_information(
    activation: ActivationLike, weight: float, binning: Binning, *, bias: float = 0.0
) -> Information:
    """I(X;M) in bits for M = the bin of activation(weight × X + bias), with X standard normal.

    A monotone activation maps an interval of X to each bin, so the normal distribution function
    gives each bin's mass, and nothing is sampled.

    Args:
        activation: A name, a function or a module.
        binning: With a `width`, or with `bins` over a `span`.

    >>> round(one_unit_information("tanh", 1e6, Binning(bins=30, span=(-1, 1))).value, 3)
    1.0
    """
    if not isinstance(binning, Binning) or (binning.width is None and binning.span is None):
        raise EocError("There are no data to set the bins. Pass Binning(width=) or Binning(span=).")
    function = as_activation(activation)
    # X is symmetric, so the weight's sign changes nothing.
    gain, shift = abs(_finite("weight", weight)), _finite("bias", bias)

    def bins(x: np.ndarray) -> np.ndarray:
        return binning.quantise(function(gain * x + shift)[0], x, x)

    near_origin = np.clip((np.linspace(-10, 10, 2001) - shift) / (gain or 1), -_REACH, _REACH)
    grid = np.sort(np.r_[np.linspace(-_REACH, _REACH, 2001), near_origin])
    trial = bins(grid)
    direction = 1 if trial[-1] >= trial[0] else -1
    if (direction * np.diff(trial) < 0).any():
        raise EocError(
            f"{function.name} is not monotone, so a bin is not one interval of the input. "
            "Sample the unit, and pass it to layer_information."
        )
    if not abs(trial[-1] - trial[0]) <= _MOST_BINS:
        raise EocError(f"The unit spans more than {_MOST_BINS:,} bins. Use wider ones.")
    levels = np.arange(direction * trial[0] + 1, direction * trial[-1] + 1)
    cells = np.searchsorted(direction * trial, levels)
    low, width = grid[cells - 1], grid[cells] - grid[cells - 1]
    # Cut each bracket into as many parts as one call of the activation takes at little cost.
    parts = max(2, _POINTS_A_CALL // (len(levels) + 1))
    while width.max(initial=0) > _NARROWEST:
        width = width / parts
        inside = low[:, None] + width[:, None] * np.arange(1, parts)
        low = low + width * (direction * bins(inside) < levels[:, None]).sum(1)
    masses = np.diff(np.r_[0, ndtr(low + width), 1]).clip(0)
    ceiling = None if binning.bins is None else math.log2(binning.bins)
    return Information(float(entr(masses).sum() / math.log(2)), f"exact {binning}", ceiling=ceiling)


def _finite(name: str, value: Any) -> float:
    try:
        return math.copysign(require_positive(name, abs(value), or_zero=True), value)
    except TypeError, EocError:
        raise EocError(f"{name} must be one finite number, not {value!r:.60}.") from None
