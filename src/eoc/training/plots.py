"""Pictures of a monitor's and a control's history."""

from itertools import cycle
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from eoc.core import style
from eoc.core.errors import EocError
from eoc.dynamics.phases import PHASES
from eoc.training.readings import VERDICTS, Row, is_reserved

_BAND_ALPHA = 0.2
_LINE_STYLES = ("-", "--", ":", "-.")


def plot_history(history: list[Row], crossed_at: float | None, ax: Axes | None) -> Axes:
    """A panel each for losses, accuracies and other metrics, above the exponent or the gain."""
    _require_rows(history, "measure()")
    kinds = _metrics_by_kind(history)
    panels = style.stacked_axes(ax, len(kinds) + 1, (7.0, 1.2 + 1.9 * (len(kinds) + 1)))
    for panel, (kind, keys) in zip(panels, kinds.items(), strict=False):
        lines = [
            panel.plot(*_series(history, key), line, color=style.INK, marker=".", markersize=4)[0]
            for key, line in zip(keys, cycle(_LINE_STYLES))
        ]
        panel.set_ylabel(style.literal(keys[0]) if len(keys) == 1 else kind)
        if len(keys) > 1:
            panel.legend(lines, map(style.literal, keys), frameon=False, fontsize="small")

    last = panels[-1]
    if any("stability/crossed" in row for row in history):
        _draw_estimates(last, history, "stability/lyapunov", "exponent, nats a step", 0)
        _draw_bands(panels, history, "stability/phase", PHASES, crossed_at)
    else:
        _draw_estimates(last, history, "depth/gain", "relative gain", 1)
        last.set_yscale("log")
        _draw_bands(panels, history, "depth/verdict", VERDICTS, None)
    last.set_xlabel("step")
    return ax or panels[0]


def plot_control(history: list[Row], ax: Axes | None) -> Axes:
    _require_rows(history, "step()")
    upper, lower = style.stacked_axes(ax, 2, (7.0, 4.6))
    _draw_estimates(upper, history, "lyapunov", "exponent, nats a step", 0)
    lower.step(*_series(history, "weight_decay"), ".-", where="post", color=style.BLUE, lw=1, ms=3)
    lower.set(xlabel="step", ylabel="weight decay")
    return ax or upper


def _require_rows(history: list[Row], call: str) -> None:
    if not history:
        raise EocError(f"There is nothing to plot yet. Call {call} first.")


def _metrics_by_kind(history: list[Row]) -> dict[str, list[str]]:
    kinds: dict[str, list[str]] = {"loss": [], "accuracy": [], "metrics": []}
    for key in dict.fromkeys(key for row in history for key in row if not is_reserved(key)):
        name = key.lower()
        kinds["loss" if "loss" in name else "accuracy" if "acc" in name else "metrics"].append(key)
    return {kind: keys for kind, keys in kinds.items() if keys}


def _series(history: list[Row], key: str) -> np.ndarray:
    """The steps and the values of the rows that have `key`."""
    return np.array([(row["step"], row[key]) for row in history if key in row]).reshape(-1, 2).T


def _draw_estimates(panel: Axes, history: list[Row], key: str, label: str, edge: float) -> None:
    steps, values = _series(history, key)
    errors = np.array([row.get(f"{key}_stderr", 0.0) for row in history if key in row])
    finite = np.isfinite(values)
    errors = np.where(np.isfinite(errors), errors, 0.0)
    panel.axhline(edge, color=style.GREY, linewidth=1)
    panel.errorbar(
        steps[finite], values[finite], errors[finite], fmt=".-", color=style.INK, ms=4, linewidth=1
    )
    # Infinite values point off the panel.
    for limit, height, marker in ((-np.inf, 0.03, "v"), (np.inf, 0.97, "^")):
        at = steps[values == limit]
        along_edge = panel.get_xaxis_transform()
        panel.plot(at, np.full_like(at, height), marker, color=style.INK, transform=along_edge)
    panel.set_ylabel(label)


def _draw_bands(
    panels: list[Axes],
    history: list[Row],
    key: str,
    names: tuple[str, ...],
    crossed_at: float | None,
) -> None:
    """Colour the time nearest to each measurement by what it found. A failed one stays white."""
    steps = np.array([row["step"] for row in history])
    margin = np.ptp(steps) / (2 * max(len(steps) - 1, 1)) or 0.5
    borders = [steps[0] - margin, *(steps[1:] + steps[:-1]) / 2, steps[-1] + margin]
    codes = np.array([int(row.get(key, -1)) for row in history])
    firsts = np.flatnonzero(np.diff(codes, prepend=-2))
    handles: dict[str, Any] = {}
    for panel in panels:
        for code in np.unique(codes[codes >= 0]):
            spans = zip(firsts, [*firsts[1:], len(codes)], strict=True)
            handles[names[code].replace("_", " ")] = panel.broken_barh(
                [(borders[a], borders[b] - borders[a]) for a, b in spans if codes[a] == code],
                (0, 1),
                transform=panel.get_xaxis_transform(),
                facecolor=style.PHASE_COLOURS[names[code]],
                alpha=_BAND_ALPHA,
                zorder=0,
            )
        if crossed_at is not None:
            handles["edge crossed"] = panel.axvline(crossed_at, color=style.RED, linestyle="--")
    panels[0].set_xlim(borders[0], borders[-1])
    _legend_above(panels[0], handles)


def _legend_above(panel: Axes, handles: dict[str, Any]) -> None:
    if not handles:
        return
    if (own := panel.get_legend()) is not None:
        panel.add_artist(own)
    place: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 4}
    panel.legend(handles.values(), handles, frameon=False, fontsize="small", **place)
