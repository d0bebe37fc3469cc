"""Pictures of orbits, spectra and bifurcations."""

from itertools import pairwise
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.patches import Patch
lazy from matplotlib.ticker import MaxNLocator

from eoc.core import style
from eoc.dynamics.methods import Methods
from eoc.dynamics.returns import Poincare
from eoc.dynamics.spectrum import Spectrum
from eoc.dynamics.sweep import Bifurcation

_EXPONENT = "nats per step"
_LARGEST_DRAWN = 1e100


def draw_return_map(
    series: np.ndarray, ax: Axes | None, title: str = "", colour: str = style.INK
) -> Axes:
    """Each value of `series`, (steps, orbits), against the next."""
    ax = style.axes(ax, (4.4, 4.2))
    series = _drawable(series)
    ax.plot(series[:-1].ravel(), series[1:].ravel(), ".", color=colour, markersize=3)
    ax.set(xlabel="$p_t$", ylabel="$p_{t+1}$", title=title)
    # Zoomed in on a fixed point, rounding would look like an attractor.
    if np.isfinite(series).any():
        low, high = np.nanmin(series), np.nanmax(series)
        reach = 0.02 * max(abs(low), abs(high)) + 1e-6
        if high - low < reach:
            ax.set(xlim=(low - reach, high + reach), ylim=(low - reach, high + reach))
    ax.locator_params(nbins=5)
    return ax


def draw_poincare(result: Poincare, ax: Axes | None) -> Axes:
    ax = draw_return_map(result.orbit[:, None], ax, "diverged" if result.diverged else "")
    if len(result.orbit) > 1:
        ends = (("orbit", result.orbit, "s", style.ORANGE), ("twin", result.twin, "D", style.GREEN))
        for (name, series, marker, colour), size in zip(ends, (11, 6), strict=True):
            x, y = _drawable(series[-2:])
            ax.plot(x, y, marker, color=colour, markersize=size, label=f"{name}'s end")
        ax.legend(frameon=False, fontsize="small")
    return ax


def draw_spectrum(result: Spectrum, ax: Axes | None) -> Axes:
    ax = style.axes(ax)
    ranks = np.arange(1, len(result.value) + 1)
    ax.axhline(0, color=style.INK, linewidth=0.8)
    value, error = _drawable(result.value), _drawable(2 * result.stderr)
    ax.errorbar(ranks, value, error, fmt="o", color=style.BLUE, markersize=4)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="rank", ylabel=f"Lyapunov exponent, {_EXPONENT}")
    return ax


def draw_methods(result: Methods, ax: Axes | None) -> Axes:
    ax = style.axes(ax, (6.4, 2.6))
    estimates = result.labelled()
    colours = (style.INK, style.BLUE, style.BLUE, style.BLUE if result.reliable else style.GREY)
    ax.axvline(0, color=style.INK, linewidth=0.8)
    for place, (estimate, colour) in enumerate(zip(estimates.values(), colours, strict=True)):
        value, error = _drawable(np.array([estimate.value, 2 * estimate.stderr]))
        ax.errorbar(value, place, xerr=np.nan_to_num(error), fmt="o", color=colour)
    ax.set_yticks(range(len(estimates)), list(estimates))
    ax.set(xlabel=_EXPONENT, ylim=(len(estimates) - 0.5, -0.5))
    return ax


def draw_bifurcation(result: Bifurcation, ax: Axes | None) -> Axes:
    diagram, curve = style.stacked_axes(ax, 2)
    order = np.argsort(result.params, kind="stable")
    params, points = result.params[order], _drawable(result.points[order])
    dense = len(params) > 200
    dots: dict[str, Any] = {
        "markersize": 0.5 if dense else 2.5,
        "alpha": 0.35 if dense else 0.7,
        "mew": 0,
    }
    across = np.repeat(params, points.shape[1])
    diagram.plot(across, points.ravel(), "o", color=style.INK, rasterized=True, **dots)
    diagram.set_ylabel("projection" if result._projected else "first coordinate")

    value, error = (_drawable(a[order]) for a in (result.lyapunov.value, result.lyapunov.stderr))
    curve.axhline(0, color=style.INK, linewidth=0.6)
    curve.fill_between(params, value - 2 * error, value + 2 * error, color=style.GREY, linewidth=0)
    curve.plot(params, value, "-" if dense else ".-", color=style.INK, linewidth=0.8)
    curve.set(xlabel="parameter", ylabel="exponent, nats")
    if dense and np.isfinite(value).any():  # Superstable values would flatten everything else.
        low, high = min(np.nanpercentile(value, 2), 0), max(np.nanmax(value), 0)
        curve.set_ylim(low - 0.1 * (high - low) - 1e-9, high + 0.1 * (high - low) + 1e-9)

    bands = result.bands
    joins = [(before[2] + after[1]) / 2 for before, after in pairwise(bands)]
    edges = [params[0], *joins, params[-1]]
    spans = list(zip(edges, np.diff(edges), strict=False))
    colours = [style.PHASE_COLOURS[name] for name, _, _ in bands]
    for panel in (diagram, curve):
        across_panel = panel.get_xaxis_transform()
        panel.broken_barh(spans, (0, 1), transform=across_panel, color=colours, alpha=0.25, lw=0)
        panel.grid(False)
        panel.margins(x=0)
    names = dict.fromkeys(name for name, _, _ in bands)
    keys = [
        Patch(color=style.PHASE_COLOURS[n], alpha=0.35, label=n.replace("_", " ")) for n in names
    ]
    above: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1.0)}
    diagram.legend(handles=keys, ncols=len(keys), frameon=False, fontsize="small", **above)
    return diagram if ax is None else ax


def _drawable(values: np.ndarray) -> np.ndarray:
    return np.where(np.abs(values) < _LARGEST_DRAWN, values, np.nan)
