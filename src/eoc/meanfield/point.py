"""Where a choice of variances puts an infinitely wide network."""

from functools import cached_property
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from eoc.core.errors import EocError, require_positive
from eoc.core.result import Result, record, to_json
from eoc.meanfield.activation import Activation, ActivationLike, as_activation
from eoc.meanfield.arguments import require_variances
from eoc.meanfield.fixed_points import require_in_reach, settle
from eoc.meanfield.holding import all_starts_agree
from eoc.meanfield.moments import ROUNDING
lazy from eoc.meanfield.maps import variance_map
lazy from eoc.meanfield.plane_plots import plot_phases

# Wide enough for variances that were copied to seven digits.
EDGE_WIDTH = 1e-6

_PHASES = np.array(["ordered", "edge", "chaotic", "unbounded"])


@record
class Point(Result):
    """A fixed point of the variance map. Fields are numbers, or arrays of one shape.

    `chi` is a layer's squared gain at `q_star`, and `variance_slope` the variance map's slope.
    `stable` means that `q_star` is finite and the slope is not above 1.
    """

    activation: str
    weight_var: Any
    bias_var: Any
    dropout: float
    q_star: Any
    chi: Any
    variance_slope: Any
    stable: Any
    _activation: Activation

    @cached_property
    def unique(self) -> Any:
        """False where another starting variance would end elsewhere."""
        scale = np.ravel(self.weight_var) / (1 - self.dropout)
        shared = all_starts_agree(self._activation.moments, scale, np.ravel(self.bias_var))
        return plain(shared.reshape(np.shape(self.q_star)))

    @property
    def phase(self) -> Any:
        """By `chi`, "ordered", "edge" or "chaotic"; "unbounded" where `q_star` is infinite."""
        side = np.add(self.chi >= 1 - EDGE_WIDTH, self.chi > 1 + EDGE_WIDTH, dtype=int)
        return plain(_PHASES[np.where(np.isinf(self.q_star), 3, side)])

    @property
    def setting(self) -> str:
        """The activation and the variances, in a few words."""
        text = f"{self.activation}, weight_var {show(self.weight_var)}"
        text += f", bias_var {show(self.bias_var)}"
        return text + (f", dropout {self.dropout:g}" if self.dropout else "")

    def summary(self) -> str:
        phase = self.phase
        if np.ndim(phase):
            counts = zip(*np.unique(phase, return_counts=True), strict=True)
            phase = ", ".join(f"{count:,} {name}" for name, count in counts)
        lines = [f"{self.setting}: {phase}", f"q* {show(self.q_star)}, χ {show(self.chi)}"]
        where = " at some points" if np.ndim(self.q_star) else ""
        if np.any(np.isfinite(self.q_star) & ~np.asarray(self.stable)):
            lines.append(f"Unstable{where}: the variance drifts away from q*.")
        elif not np.all(self.unique):
            lines.append(f"Another starting variance ends elsewhere{where}.")
        if self.dropout:
            lines.append("Dropout leaves no true edge: correlations decay even where χ is 1.")
        return "\n".join(lines)

    def plot(self, ax: Axes | None = None) -> Axes:
        """One point's variance map, or the phases of many."""
        return plot_phases(self, ax) if np.ndim(self.q_star) else variance_map(self).plot(ax)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | to_json({"phase": self.phase, "unique": self.unique})


def solve(
    activation: ActivationLike,
    weight_var: Any,
    bias_var: Any = 0.0,
    *,
    dropout: float = 0.0,
    q_start: float = 1.0,
) -> Point:
    """Where the variance of the pre-activations settles with depth, and the gain χ there.

    Weights have variance `weight_var / fan_in`. Arrays broadcast. Of several fixed points, as
    GELU has, the result is the one that a first layer of variance `q_start` leads to; `q_star` is
    infinite where that variance grows without bound. `dropout` is the rate, as in `nn.Dropout`.

    >>> solve("tanh", 2.5, 0.05)
    tanh, weight_var 2.5, bias_var 0.05: chaotic
    q* 1.06396, χ 1.13352
    """
    phi = as_activation(activation)
    weight, bias = require_variances(weight_var=weight_var, bias_var=bias_var)
    if require_positive("dropout", dropout, or_zero=True) >= 1:
        raise EocError(
            f"dropout is the share of units dropped, and must be below 1, not {dropout}."
        )
    dropout = float(dropout)
    start = require_in_reach(phi, "q_start", require_positive("q_start", q_start))
    q = settle(phi, weight.ravel() / (1 - dropout), bias.ravel(), start)
    return point_at(phi, weight, bias, q.reshape(bias.shape), dropout)


def point_at(
    activation: Activation, weight_var: Any, bias_var: Any, q: Any, dropout: float = 0
) -> Point:
    """The record for a fixed point `q` that is already known."""
    growth, gain = activation.moments.rows(q, slice(1, 3))
    scale = weight_var / (1 - dropout)
    slope = scale * growth
    return Point(
        activation=activation.name,
        weight_var=plain(weight_var),
        bias_var=plain(bias_var),
        dropout=float(dropout),
        q_star=plain(q),
        chi=plain(scale * np.maximum(gain, 0)),
        variance_slope=plain(slope),
        stable=plain(np.isfinite(q) & (slope <= 1 + ROUNDING)),
        _activation=activation,
    )


def require_point(point: Any) -> Point:
    if not isinstance(point, Point):
        raise EocError(f"Pass a point, as `solve` and `critical_point` return, not {point!r}.")
    return point


def plain(value: Any) -> Any:
    """A Python scalar for an array of no dimensions; any other array as it is."""
    return np.asarray(value).item() if np.ndim(value) == 0 else value


def show(value: Any) -> str:
    """A number, or an array's range."""
    low, high = f"{np.min(value):.6g}", f"{np.max(value):.6g}"
    return low if low == high else f"{low} to {high}"
