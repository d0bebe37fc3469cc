"""The demo's figure."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

from eoc.core import style
lazy from eoc.experiments.demo import Demo


def plot_demo(demo: Demo, ax: Axes | None) -> Axes:
    """Three panels side by side. Returns `ax`, or the first panel of a new figure."""
    if ax is None:
        panels = list(plt.subplots(1, 3, figsize=(12, 3.7), layout="constrained")[1])
    else:
        ax.set_axis_off()
        panels = [ax.inset_axes((0.36 * column, 0, 0.28, 1)) for column in range(3)]
    gain, accuracy, edge = map(style.axes, panels)

    for start, label in (("before", "PyTorch's start"), ("after", "eoc.init_")):
        diagnosis = getattr(demo, start)
        look: dict[str, Any] = {"color": style.PHASE_COLOURS[diagnosis.verdict], "lw": 2}
        gains = diagnosis.blocks.relative_gain
        gain.plot(
            gains.index + 1, gains.where(gains > 0), label=f"{label}: {diagnosis.verdict}", **look
        )
        curve = demo.accuracy[start]
        accuracy.plot(demo.accuracy.epoch, curve, label=f"{label}: {curve.iloc[-1]:.1f}%", **look)
    gain.set(yscale="log", xlabel="layer", ylabel="gain of a perturbation")
    gain.set_title("A deep network's layers", loc="left")
    accuracy.set(xlabel="epoch", ylabel="test accuracy, %", ylim=(0, 102))
    accuracy.set_title("How that network trains", loc="left")
    gain.legend(loc="lower left")
    accuracy.legend(loc="center right")

    for phase, rows in demo.crossing.groupby("phase", sort=False):
        look = {"color": style.PHASE_COLOURS[phase], "label": phase.replace("_", " ")}
        edge.errorbar(rows.epoch, rows.lyapunov, rows.stderr, fmt="o", ms=4, **look)
    edge.axhline(0, color=style.INK, ls="--", lw=1, label="the edge")
    edge.set(xlabel="epoch", ylabel="Lyapunov exponent, nats per step")
    edge.set_title("A small network crosses the edge", loc="left")
    edge.legend(loc="lower right")
    for panel in (accuracy, edge):
        panel.locator_params(axis="x", integer=True)
    return gain if ax is None else ax
