"""Plots over the plane of weight and bias variances."""

from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.collections import Collection
lazy from matplotlib.colors import LinearSegmentedColormap, Normalize
lazy from matplotlib.patches import Patch

from eoc.core import style
from eoc.meanfield.diagrams import EdgeCurve
from eoc.meanfield.edge import edge_at
from eoc.meanfield.point import Point


def titled(ax: Axes | None, title: str) -> Axes:
    ax = style.axes(ax)
    ax.set_title(style.literal(title), fontsize="medium")
    return ax


def plot_edge_curve(curve: EdgeCurve, ax: Axes | None) -> Axes:
    ax = titled(ax, f"The edge of chaos of {curve.activation}")
    order = np.argsort(curve.q_star)
    _draw_edge(ax, curve.weight_var[order], curve.bias_var[order], curve.stable[order], "edge")
    ax.set(xlabel="weight_var", ylabel="bias_var")
    ax.legend(frameon=False)
    return ax


def plot_phases(point: Point, ax: Axes | None) -> Axes:
    dropout = f", dropout {point.dropout:g}" if point.dropout else ""
    ax = titled(ax, f"Phases of {point.activation}{dropout}")
    colours = LinearSegmentedColormap.from_list("gain", [style.BLUE, "white", style.ORANGE])
    unbounded = np.isinf(point.q_star)
    gain = np.ma.masked_where(unbounded, point.chi)
    painted = paint_plane(
        ax, point, gain, cmap=colours.with_extremes(bad=style.RED), norm=Normalize(0.5, 1.5)
    )
    ax.figure.colorbar(painted, ax=ax, label="χ: ordered below 1, chaotic above", extend="both")

    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    phi = point._activation
    edge = edge_at(phi, np.geomspace(1e-6, min(1e6, phi.moments.largest_q), 600))
    weight = (1 - point.dropout) * edge.weight_var
    name = "χ = 1" if point.dropout else "edge"
    _draw_edge(ax, weight[edge.exists], edge.bias_var[edge.exists], edge.stable[edge.exists], name)
    handles = ax.get_legend_handles_labels()[0]
    if unbounded.any():
        handles.append(Patch(color=style.RED, label="unbounded variance"))
    if handles:
        ax.legend(handles=handles, loc="upper right")
    return ax


def paint_plane(ax: Axes, point: Point, values: Any, **colours: Any) -> Collection:
    """Colour each point by its value: as cells if the points form a grid, otherwise as dots."""
    weight, bias = point.weight_var, point.bias_var
    ax.set(xlabel="weight_var", ylabel="bias_var")
    if weight.ndim == 2 and min(weight.shape) > 1:
        for w, b, v in ((weight, bias, values), (weight.T, bias.T, values.T)):
            if (w == w[0]).all() and (b == b[:, :1]).all():
                rows, columns = np.argsort(b[:, 0]), np.argsort(w[0])
                cells = v[np.ix_(rows, columns)]
                return ax.pcolormesh(w[0, columns], b[rows, 0], cells, rasterized=True, **colours)
    return ax.scatter(
        weight, bias, c=values, edgecolors=style.GREY, linewidths=0.3, plotnonfinite=True, **colours
    )


def _draw_edge(
    ax: Axes, weight: np.ndarray, bias: np.ndarray, stable: np.ndarray, name: str
) -> None:
    # ReLU's edge is a single point, which a line would not show.
    marker = "o" if len(weight) and np.ptp(weight) + np.ptp(bias) < 1e-9 else ""
    for chosen, line, label in ((stable, "-", name), (~stable, "--", f"{name}, unstable")):
        if chosen.any():
            shown = np.where(chosen, bias, np.nan)
            ax.plot(weight, shown, marker + line, color=style.INK, label=label)
