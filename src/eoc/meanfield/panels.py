"""Cut the line into panels on which an activation is as good as a polynomial.

Gauss-Legendre rules on such panels keep their digits at kinks and at any variance, where
Gauss-Hermite rules lose them. Panels lie on x > 0, and each stands for its mirror image too.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from eoc.core.errors import EocError
from eoc.meanfield.named import Formula

# Breaks that resolve a Gaussian, in standard deviations from its mean.
DEVIATIONS = np.array([-8.5, -5.5, -3.5, -2, -1, 0, 1, 2, 3.5, 5.5, 8.5])

_ORDER = 16
_TOLERANCE = 1e-12
# torch's own hardswish and hardsigmoid round a constant of their derivative to float32, and its
# softplus jumps by 2e-9 where it turns linear.
_SLOPE_SLACK = 1e-7
_JUMP_SLACK = 1e-6
# Octaves resolve a Gaussian of any width. The innermost panel gives the slopes at zero.
_OCTAVES = np.r_[0.0, 2.0**-50, 2.0 ** np.arange(-24, 25)]
_SPLIT = np.linspace(0, 1, 5)
_MOST_UNRESOLVED = 256
_LEAST_REACH = 16.0
_LARGEST_VALUE = 1e60
_NEAR_ZERO = 2.0**-4
_SIGNS = np.array([1.0, -1.0])[:, None, None]


@cache
def _legendre_rule(order: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = legendre.leggauss(order)
    return (nodes + 1) / 2, weights / 2


def gauss_legendre(breaks: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights of a composite rule between sorted breaks, along the last axis."""
    nodes, weights = _legendre_rule(order)
    widths = np.diff(breaks)[..., None]
    shape = (*breaks.shape[:-1], -1)
    points = breaks[..., :-1, None] + widths * nodes
    return points.reshape(shape), (widths * weights).reshape(shape)


_NODES, _WEIGHTS = _legendre_rule(_ORDER)
_TO_SERIES = np.linalg.inv(legendre.legvander(2 * _NODES - 1, _ORDER - 1))
_TO_INTEGRAL = legendre.legval(2 * _NODES - 1, legendre.legint(_TO_SERIES, lbnd=-1)) / 2


class Samples(NamedTuple):
    """A quadrature rule on x > 0. `values` and `slopes` have a row for x and a row for -x."""

    x: np.ndarray
    weights: np.ndarray
    values: np.ndarray
    slopes: np.ndarray


class Panels:
    """`breaks` run from 0 to as far as the activation is finite and can be resolved."""

    def __init__(self, name: str, function: Formula) -> None:
        self._name, self._function = name, function
        near = np.abs(function(np.linspace(-2, 2, 16)))
        self._size = float(np.max(near, where=np.isfinite(near), initial=0.0))
        self.breaks = self._subdivide()

    def samples(self) -> Samples:
        x, weights = gauss_legendre(self.breaks, _ORDER)
        values, slopes = self._function(_SIGNS * x.reshape(-1, _ORDER))
        # Near zero a centred function such as sigmoid(x) - 1/2 has lost its digits to
        # cancellation. The integral of its slope has not.
        inner = int(np.searchsorted(self.breaks, _NEAR_ZERO))
        rises = _SIGNS * np.diff(self.breaks)[:inner, None] * slopes[:, :inner]
        steps = rises @ _WEIGHTS
        starts = self._function(np.zeros(1))[0] + (np.cumsum(steps, axis=1) - steps)
        values[:, :inner] = starts[..., None] + rises @ _TO_INTEGRAL
        return Samples(x, weights, values.reshape(2, -1), slopes.reshape(2, -1))

    def knots(self) -> np.ndarray:
        """The fewest breaks above zero that still resolve the activation."""
        breaks, kept = self.breaks, [0]
        while kept[-1] < len(breaks) - 1:
            ends = breaks[kept[-1] + 2 :]
            smooth = self._resolved(np.full_like(ends, breaks[kept[-1]]), ends)
            kept.append(kept[-1] + 1 + int(np.argmin(np.append(smooth, False))))
        return breaks[kept[1:-1]]

    def is_kink(self, knots: np.ndarray) -> np.ndarray:
        """Whether a short panel across each of the `knots` fails to be smooth."""
        spans = np.minimum(np.diff(knots, prepend=0).max(initial=0) / 4, knots / 200)
        return ~self._resolved(knots - spans, knots + 0.8 * spans)

    def _resolved(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return self._misfit(low, high) <= _TOLERANCE

    def _misfit(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Each panel's error, relative to the activation's size; NaN where that is not finite."""
        width = high - low
        x = low[:, None] + width[:, None] * np.r_[0.0, _NODES, 1.0]
        values, slopes = self._function(_SIGNS * x)
        slopes = slopes[..., 1:-1]
        with np.errstate(all="ignore"):
            size = np.abs(values).max(-1) + high * np.abs(slopes).max(-1) + self._size
            roughness = width * np.abs(slopes @ _TO_SERIES[-2:].T).max(-1)
            # A jump, or a kink outside the outermost nodes, shows only in the rise.
            rise = _SIGNS[..., 0] * (values[..., -1] - values[..., 0])
            gap = np.abs(width * (slopes @ _WEIGHTS) - rise)
            slack = _SLOPE_SLACK * width * np.abs(slopes).max(-1)
            misfit = np.maximum(roughness, gap - slack) / size
            return np.where(size < _LARGEST_VALUE, misfit, np.nan).max(0)

    def _subdivide(self) -> np.ndarray:
        name = self._name
        found, reach, cause = [_OCTAVES], _OCTAVES[-1], ""
        low, high = _OCTAVES[:-1], _OCTAVES[1:]
        while len(low):
            misfit = self._misfit(low, high)
            if np.isnan(misfit).any():
                reach, cause = low[np.isnan(misfit)][0], "is not finite, or is constant"
            rough = (misfit > _TOLERANCE) & (high <= reach)
            narrow = high - low < 1e-13 * np.maximum(high, 1e-3)
            jumps = rough & narrow & (misfit > _JUMP_SLACK)
            if jumps.any():
                raise EocError(
                    f"The activation {name} jumps at |x| = {low[jumps][0]:.6g}, where its gain "
                    "is infinite. The theory needs a continuous activation."
                )
            low, high = low[rough & ~narrow], high[rough & ~narrow]
            if len(low) > _MOST_UNRESOLVED:
                reach = low[_MOST_UNRESOLVED]
                cause = "is too rough, or has a gradient that does not match its values"
                low, high = low[:_MOST_UNRESOLVED], high[:_MOST_UNRESOLVED]
            if reach < _LEAST_REACH:
                raise EocError(
                    f"The activation {name} {cause}, at |x| below {_LEAST_REACH:g}. The theory "
                    "needs a continuous function on the whole line, and its true derivative."
                )
            cuts = low[:, None] + (high - low)[:, None] * _SPLIT
            found.append(cuts[:, 1:-1].ravel())
            low, high = cuts[:, :-1].ravel(), cuts[:, 1:].ravel()
        breaks = np.unique(np.concatenate(found))
        return breaks[breaks <= reach]
