"""Plots of the two maps, and of what depth does."""

from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import LogNorm

from eoc.core import style
from eoc.core.errors import EocError
from eoc.meanfield.depth import DepthScales, JacobianSpread
from eoc.meanfield.maps import CorrelationMap, VarianceMap
from eoc.meanfield.moments import ROUNDING
from eoc.meanfield.plane_plots import paint_plane, titled
from eoc.meanfield.point import Point


def plot_variance_map(result: VarianceMap, ax: Axes | None) -> Axes:
    ax = _plot_map(result.point, result.q, result.next_q, "variance q", ax)
    stable = result.slopes <= 1 + ROUNDING
    for chosen, label, face in ((stable, "stable", style.INK), (~stable, "unstable", "white")):
        if chosen.any():
            _mark(ax, result.fixed_points[chosen], f"{label} fixed point", face)
    ax.legend(frameon=False)
    return ax


def plot_correlation_map(result: CorrelationMap, ax: Axes | None) -> Axes:
    ax = _plot_map(result.point, result.c, result.next_c, "correlation c", ax)
    _mark(ax, result.c_star, f"c* = {result.c_star:.4g}", style.INK)
    ax.legend(frameon=False)
    return ax


def plot_depth_scales(result: DepthScales, ax: Axes | None) -> Axes:
    point = result.point
    ax = titled(ax, point.setting)
    if np.size(point.q_star) == 1:
        _plot_decay(result, ax)
    elif sweep := _sweep(point):
        curves = {
            "trainable depth": result.trainable,
            "correlation scale": result.correlation,
            "variance scale": result.variance,
        }
        _plot_curves(ax, *sweep, curves, "layers")
    else:
        depths = np.clip(result.trainable, 1, 1000)
        painted = paint_plane(ax, point, depths, cmap="viridis", norm=LogNorm(1, 1000))
        ax.figure.colorbar(painted, ax=ax, label="trainable depth", extend="both")
    return ax


def plot_jacobian_spread(result: JacobianSpread, ax: Axes | None) -> Axes:
    curves = {"Gaussian weights": result.gaussian, "orthogonal weights": result.orthogonal}
    label = "squared singular values: variance / mean²"
    if np.size(result.mean) == 1:
        layers = np.geomspace(1, max(result.depth, 2))
        curves = {name: layers * np.ravel(end) / result.depth for name, end in curves.items()}
        sweep = "depth", layers
    elif found := _sweep(result.point):
        sweep = found
    else:
        raise EocError("The spread is drawn for one point or along a line, not over a grid.")
    ax = titled(ax, result.point.setting)
    _plot_curves(ax, *sweep, curves, label)
    if sweep[0] == "depth":
        ax.set_xscale("log")
    return ax


def _plot_map(point: Point, before: Any, after: Any, quantity: str, ax: Axes | None) -> Axes:
    ax = titled(ax, point.setting)
    order = np.argsort(np.ravel(before))
    before, after = np.ravel(before)[order], np.ravel(after)[order]
    ax.plot(before, before, color=style.GREY, linestyle=":", label="no change")
    ax.plot(before, after, color=style.BLUE, marker="." if len(before) < 20 else "", label="map")
    ax.set(xlabel=quantity, ylabel=f"{quantity}, one layer on")
    ax.locator_params(nbins=6)
    return ax


def _mark(ax: Axes, where: Any, label: str, face: str) -> None:
    ax.plot(where, where, "o", color=style.INK, markerfacecolor=face, label=label)


def _plot_decay(result: DepthScales, ax: Axes) -> None:
    variance, correlation, trainable = np.ravel(
        [result.variance, result.correlation, result.trainable]
    )
    layers = np.linspace(0, 1.2 * trainable if 1 < trainable < np.inf else 100, 400)
    for name, scale, colour in (
        ("correlation", correlation, style.ORANGE),
        ("variance", variance, style.GREEN),
    ):
        remaining = np.exp(-layers / max(scale, 1e-9))
        ax.plot(layers, remaining, color=colour, label=f"{name}: scale {scale:.3g}")
    if np.isfinite(trainable):
        ax.axvline(trainable, color=style.BLUE, linestyle="--", label="trainable depth")
    ax.set(xlabel="layers", ylabel="exp(-layers / scale)")
    ax.legend(frameon=False)


def _sweep(point: Point) -> tuple[str, np.ndarray] | None:
    """The variance that runs along an array of points, if they form a line."""
    if np.squeeze(point.q_star).ndim > 1:
        return None
    name = "weight_var" if np.ptp(point.weight_var) else "bias_var"
    return name, np.ravel(getattr(point, name))


def _plot_curves(ax: Axes, name: str, x: np.ndarray, curves: dict[str, Any], label: str) -> None:
    order = np.argsort(x)
    for (title, y), colour in zip(curves.items(), style.SERIES, strict=False):
        ax.plot(x[order], np.ravel(y)[order], color=colour, label=title)
    if any(np.any(np.isfinite(y) & (y > 0)) for y in curves.values()):
        ax.set_yscale("log", nonpositive="mask")
    ax.set(xlabel=name, ylabel=label)
    ax.legend(frameon=False)
