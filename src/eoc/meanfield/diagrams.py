"""The plane of weight and bias variances: the edge as a curve, and the phases around it."""

from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from eoc.core.errors import EocError
from eoc.core.result import Result, record
from eoc.meanfield.activation import ActivationLike, as_activation
from eoc.meanfield.arguments import require_variances
from eoc.meanfield.edge import edge_at, no_edge
from eoc.meanfield.fixed_points import require_in_reach
from eoc.meanfield.point import Point, show, solve
lazy from eoc.meanfield.plane_plots import plot_edge_curve

_SIDE = 200


@record
class EdgeCurve(Result):
    """The variances that give χ = 1 at each `q_star`, and whether each is `stable`."""

    activation: str
    q_star: np.ndarray
    weight_var: np.ndarray
    bias_var: np.ndarray
    stable: np.ndarray

    def summary(self) -> str:
        return (
            f"Edge of {self.activation} for q* {show(self.q_star)}\n"
            f"weight_var {show(self.weight_var)}, bias_var {show(self.bias_var)}; "
            f"{self.stable.sum():,} of {self.stable.size:,} points are stable"
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_edge_curve(self, ax)


def edge_curve(activation: ActivationLike, q_star: Any = None) -> EdgeCurve:
    """The edge at each `q_star` that has one; by default from 1e-4 to 25.

    >>> edge_curve("tanh", [0.5, 1.0]).weight_var.round(3)
    array([1.688, 2.153])
    """
    phi = as_activation(activation)
    if q_star is None:
        q_star = np.geomspace(1e-4, min(25, phi.moments.largest_q), _SIDE)
    q = require_in_reach(phi, "q_star", *require_variances(q_star=q_star)).ravel()
    edge = edge_at(phi, q)
    if not edge.exists.any():
        raise no_edge(phi, f"at q* {show(q)}")
    fields = (q, edge.weight_var, edge.bias_var, edge.stable)
    return EdgeCurve(phi.name, *(field[edge.exists] for field in fields))


def phase_diagram(
    activation: ActivationLike,
    weight_var: Any = None,
    bias_var: Any = None,
    *,
    dropout: float = 0.0,
    q_start: float = 1.0,
) -> Point:
    """`solve` on a grid, with a row for each `bias_var` and a column for each `weight_var`.

    The default is 200 by 200, with weight variances up to twice the one that gives χ = 1 at q = 1.

    >>> phase_diagram("tanh", [0.5, 3.0], [0.1]).phase.tolist()
    [['ordered', 'chaotic']]
    """
    phi = as_activation(activation)
    if weight_var is None:
        weight_var = np.linspace(0, 2, _SIDE + 1)[1:] * edge_at(phi, 1.0).weight_var
    if bias_var is None:
        bias_var = np.linspace(0, 0.5, _SIDE)
    (weights,), (biases,) = (
        require_variances(weight_var=weight_var),
        require_variances(bias_var=bias_var),
    )
    if max(weights.ndim, biases.ndim) > 1:
        raise EocError("weight_var and bias_var are the grid's two axes. Pass a vector for each.")
    return solve(phi, weights.ravel(), biases.reshape(-1, 1), dropout=dropout, q_start=q_start)
