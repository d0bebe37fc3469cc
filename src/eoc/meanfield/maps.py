"""The variance and correlation maps of one point, with their fixed points."""

from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from eoc.core.errors import EocError
from eoc.core.result import Result, record
from eoc.meanfield.arguments import require_numbers, require_variances
from eoc.meanfield.correlation import POINTS_AT_ONCE, CorrelationStep
from eoc.meanfield.fixed_points import every_fixed_point, require_in_reach
from eoc.meanfield.point import Point, plain, require_point
lazy from eoc.meanfield.plots import plot_correlation_map, plot_variance_map


@record
class VarianceMap(Result):
    """`next_q` is V(`q`). `fixed_points` are all that are finite, and `slopes` the V' at each."""

    point: Point
    q: Any
    next_q: Any
    fixed_points: np.ndarray
    slopes: np.ndarray

    def summary(self) -> str:
        found = zip(self.fixed_points, self.slopes, strict=True)
        lines = [f"fixed point {q:.6g}, slope {slope:.6g}" for q, slope in found]
        return "\n".join([f"Variance map of {self.point.setting}", *(lines or ["no fixed point"])])

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_variance_map(self, ax)


@record
class CorrelationMap(Result):
    """`next_c` is C(`c`). Correlations tend to `c_star`, where the map has `slope`."""

    point: Point
    c: Any
    next_c: Any
    c_star: float
    slope: float

    def summary(self) -> str:
        return (
            f"Correlation map of {self.point.setting}\nc* {self.c_star:.6g}, slope {self.slope:.6g}"
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_correlation_map(self, ax)


def variance_map(point: Point, q: Any = None) -> VarianceMap:
    """The variance that each `q` becomes one layer on; by default, around the fixed points.

    Where a whole range is fixed, as on ReLU's edge, `q_star` stands for it.

    >>> from eoc.meanfield import solve
    >>> variance_map(solve("gelu", 2.4, 0.02)).fixed_points.round(3)
    array([0.059, 0.734])
    """
    phi = _require_single(point)._activation
    weight, bias = point.weight_var / (1 - point.dropout), point.bias_var
    fixed = every_fixed_point(phi.moments, weight, bias)
    if np.isfinite(point.q_star) and not np.isclose(fixed, point.q_star, 1e-4, 0).any():
        fixed = np.sort(np.append(fixed, point.q_star))
    if q is None:
        top = 1.6 * fixed.max(initial=0) or 2.0
        q = np.linspace(0, min(top, phi.moments.largest_q), 201)
    q = require_in_reach(phi, "q", *require_variances(q=q))
    next_q = weight * phi.moments.mean_square(q) + bias
    slopes = weight * phi.moments(fixed).growth
    return VarianceMap(point, plain(q), plain(next_q), fixed, slopes)


def correlation_map(point: Point, c: Any = None) -> CorrelationMap:
    """The correlation that each `c` becomes one layer on, once the variance has settled.

    >>> from eoc.meanfield import solve
    >>> round(correlation_map(solve("relu", 2.0), 0.0).next_c, 6)  # 1 / π
    0.31831
    """
    phi = _require_single(point)._activation
    c = np.linspace(-1, 1, 81) if c is None else require_numbers("c", c, -1, 1).astype(np.float64)
    step = CorrelationStep(phi, point.weight_var, point.bias_var, point.q_star, point.dropout)
    parts = np.array_split(1 - c.ravel(), -(-c.size // POINTS_AT_ONCE))
    gaps = np.concatenate([step(gap, np.zeros(len(gap), int))[0] for gap in parts])
    c_star, slope = (array.item() for array in step.fixed_points())
    return CorrelationMap(point, plain(c), plain(1 - gaps.reshape(c.shape)), c_star, slope)


def _require_single(point: Point) -> Point:
    if np.ndim(require_point(point).q_star):
        raise EocError("A map belongs to one point. Solve for numbers, not for arrays.")
    return point
