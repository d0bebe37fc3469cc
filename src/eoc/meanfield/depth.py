"""What depth does at a point: how far signals reach, and how the Jacobian's spectrum spreads."""

from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from eoc.core.errors import require_int
from eoc.core.progress import progress
from eoc.core.result import Result, record
from eoc.meanfield.correlation import POINTS_AT_ONCE, CorrelationStep
from eoc.meanfield.edge import LARGEST_DEPTH
from eoc.meanfield.moments import ROUNDING
from eoc.meanfield.point import Point, plain, require_point, show
lazy from eoc.meanfield.plots import plot_depth_scales, plot_jacobian_spread

# The empirical rule of Schoenholz, Gilmer, Ganguli and Sohl-Dickstein (2017).
TRAINABLE_SCALES = 6


@record
class DepthScales(Result):
    """In layers: the depths over which the `variance` and the `correlation` settle by a factor e.

    Where the variance does not settle, `variance` is the depth over which it moves by that factor.
    `trainable` is six correlation scales; where the variance vanishes, explodes or is unstable,
    six of whichever scale is shorter.
    """

    point: Point
    variance: Any
    correlation: Any
    trainable: Any
    c_star: Any

    def summary(self) -> str:
        lines = [
            f"Depth scales of {self.point.setting}",
            f"variance {show(self.variance)}, correlation {show(self.correlation)}, "
            f"trainable depth about {show(np.round(self.trainable))}",
        ]
        if np.isinf(self.trainable).any():
            lines.append("An infinite scale rules out exponential decay, not a slower drift.")
        return "\n".join(lines)

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_depth_scales(self, ax)


@record
class JacobianSpread(Result):
    """The squared singular values of the Jacobian through `depth` layers.

    `mean` is their mean. `orthogonal` and `gaussian` are their variance over the squared mean, for
    each kind of weights. An isometry has mean 1 and no variance.
    """

    point: Point
    depth: int
    mean: Any
    orthogonal: Any
    gaussian: Any

    def summary(self) -> str:
        return (
            f"Squared singular values through {self.depth:,} layers of {self.point.setting}\n"
            f"mean {show(self.mean)}; relative variance {show(self.orthogonal)} with orthogonal "
            f"weights, {show(self.gaussian)} with Gaussian ones"
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_jacobian_spread(self, ax)


def depth_scales(point: Point) -> DepthScales:
    """-1 / ln V'(q*), -1 / ln C'(c*) and the trainable depth, at one point or at an array of them.

    In chaos or with dropout, an activation with kinks costs ten two-dimensional integrals a point.

    >>> from eoc.meanfield import solve
    >>> round(depth_scales(solve("tanh", 2.5, 0.05)).correlation, 2)
    11.8
    """
    phi, shape = require_point(point)._activation, np.shape(point.q_star)
    weight, bias, q, slope = (
        np.array(field, np.float64).ravel()
        for field in (point.weight_var, point.bias_var, point.q_star, point.chi)
    )
    c_star = np.ones_like(q)
    hard = np.flatnonzero((slope > 1) | (q == 0) | np.isinf(q) | (point.dropout > 0))
    with progress("Correlation fixed points", len(hard)) as advance:
        for first in range(0, len(hard), POINTS_AT_ONCE):
            i = hard[first : first + POINTS_AT_ONCE]
            step = CorrelationStep(phi, weight[i], bias[i], q[i], point.dropout)
            c_star[i], slope[i] = step.fixed_points()
            advance(len(i))
    variance, correlation = _scale(point.variance_slope), _scale(slope.reshape(shape))
    settled = point.stable & (point.q_star > 0)
    trainable = TRAINABLE_SCALES * np.where(settled, correlation, np.minimum(variance, correlation))
    return DepthScales(
        point, *map(plain, (variance, correlation, trainable, c_star.reshape(shape)))
    )


def jacobian_spread(point: Point, depth: int) -> JacobianSpread:
    """The spread through `depth` square layers, all at the point's variance.

    Each layer adds E φ'⁴ / (E φ'²)² - 1 to the relative variance, and Gaussian weights add 1 more.

    >>> from eoc.meanfield import critical_point
    >>> round(jacobian_spread(critical_point("tanh", depth=200), 200).orthogonal, 6)
    0.16
    """
    phi = require_point(point)._activation
    depth = require_int("depth", depth, maximum=LARGEST_DEPTH)
    spread = (phi.moments(point.q_star).spread + point.dropout) / (1 - point.dropout)
    with np.errstate(over="ignore"):
        mean = np.power(point.chi, depth)
    return JacobianSpread(point, depth, *map(plain, (mean, depth * spread, depth * (spread + 1))))


def _scale(slope: Any) -> np.ndarray:
    with np.errstate(divide="ignore"):
        rate = np.abs(np.log(np.abs(slope)))
        return np.where(rate > ROUNDING, 1 / rate, np.inf)
