"""What the figures of experiments and sweeps share. None of it touches pyplot's global state."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from eoc.core import style
from eoc.experiments.curves import Runs, commonest, mean_curve
from eoc.experiments.runs import files
from eoc.experiments.runs.jobs import Row

Figures = Iterable[tuple[str, Figure]]

_SHADE = 0.22


def save_figures(folder: Path, figures: Figures) -> None:
    for name, figure in figures:
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=110)
        files.write_bytes(folder / files.FIGURES / f"{name}.png", picture.getvalue())


def panels(
    rows: int, columns: int, size: tuple[float, float] = (3.8, 2.8), **sharing: Any
) -> tuple[Figure, list[list[Axes]]]:
    """A figure with a grid of panels, each of `size` inches."""
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, **sharing)
    for ax in grid.flat:
        style.axes(ax).set_prop_cycle(color=style.SERIES)
    return figure, grid.tolist()


def legend(ax: Axes) -> None:
    ax.legend(fontsize="small", frameon=False)


def rule(ax: Axes, *, x: float | None = None, y: float | None = None) -> None:
    """A dashed line at a value that matters."""
    line, place = (ax.axhline, y) if x is None else (ax.axvline, x)
    if place is not None:
        line(place, color=style.INK, linewidth=0.8, linestyle="--")


def per_epoch(ax: Axes, runs: Runs, key: str, label: str | None = None, start: int = 1) -> None:
    """The mean over the runs, in a band of one standard error: for one run, its own."""
    mean, error = (curve[start:] for curve in mean_curve(runs, key))
    if len(runs) == 1:
        error = mean_curve(runs, f"{key}_stderr")[0][start:]
    epochs = start + np.arange(len(mean))
    (line,) = ax.plot(epochs, mean, ".-" if len(mean) <= 30 else "-", label=label)
    ax.fill_between(epochs, mean - error, mean + error, color=line.get_color(), alpha=0.3, lw=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def shade_phases(axes: Sequence[Axes], runs: Runs) -> set[str]:
    """Colour each epoch by its commonest phase. Returns the phases that occur."""
    phases = commonest(runs, "phase")[1:]
    for ax in axes:
        for epoch, phase in enumerate(phases, 1):
            colour = style.PHASE_COLOURS[phase]
            ax.axvspan(epoch - 0.5, epoch + 0.5, color=colour, alpha=_SHADE, linewidth=0)
        ax.set_xlim(0.5, len(phases) + 0.5)
    return set(phases)


def phase_legend(figure: Figure, phases: set[str], alpha: float = _SHADE) -> None:
    patches = [
        Patch(color=colour, alpha=alpha, linewidth=0, label=phase.replace("_", " "))
        for phase, colour in style.PHASE_COLOURS.items()
        if phase in phases
    ]
    figure.legend(handles=patches, loc="outside lower center", ncols=6, frameon=False)


def poincare_figure(rows: dict[str, Row], columns: int = 6) -> Figure:
    """A Poincaré plot for each row that has a series, under its title."""
    columns = min(columns, len(rows))
    figure, grid = panels(-(-len(rows) // columns), columns, (2.1, 2.2))
    axes = [ax for line in grid for ax in line]
    for ax, (title, row) in zip(axes, rows.items(), strict=False):
        phase = row.get("phase", "undecided")
        _draw_orbit(ax, row.get("poincare", {"orbit": [], "twin": []}), phase)
        ax.set_title(f"{title}\n{phase.replace('_', ' ')}", fontsize="small")
        ax.tick_params(labelsize="x-small")
        ax.locator_params(nbins=3)
    for ax in axes[len(rows) :]:
        ax.set_axis_off()
    figure.supxlabel("$p_t$ (square: the orbit's end; cross: its twin's)", fontsize="medium")
    figure.supylabel("$p_{t+1}$", fontsize="medium")
    return figure


def _draw_orbit(ax: Axes, series: dict[str, Any], phase: str) -> None:
    orbit, twin = (np.array(series[key], float) for key in ("orbit", "twin"))
    size = 8 if phase in ("fixed_point", "periodic") else 3
    colour = "#B8AC00" if phase == "quasiperiodic" else style.PHASE_COLOURS[phase]
    ax.plot(orbit[:-1], orbit[1:], ".", color=colour, markersize=size)
    for ends, marker in ((orbit, "s"), (twin, "x")):
        ax.plot(ends[-2:-1], ends[1:][-1:], marker, color=style.INK, markerfacecolor="none")
    if len(orbit) and np.ptp(orbit) < 1e-3 * (scale := max(abs(orbit[-1]), 1)):
        # Left to themselves the axes would magnify the last digits of a fixed point.
        limits = orbit[-1] - 0.1 * scale, orbit[-1] + 0.1 * scale
        ax.set(xlim=limits, ylim=limits)
