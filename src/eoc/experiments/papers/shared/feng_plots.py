"""Figures common to Feng, Zhang and Lai's training experiments."""

import numpy as np
from matplotlib.figure import Figure

from eoc.experiments import drawing
from eoc.experiments.curves import Rows, Runs, groups


def draw_training(rows: Rows, *, separation: bool = False) -> drawing.Figures:
    """Stability and loss per epoch, accuracy, and Poincaré plots of the first network."""
    networks = groups(rows)
    measured = {name: runs for name, runs in networks.items() if "phase" in runs[0][0]}
    yield "stability", _stability(measured, separation)
    yield "accuracy", _accuracy(networks)
    first = next(iter(measured.values()))[0]
    # Each phase's first epoch, and others spread evenly. Divergent plots are all alike.
    onsets = {row.get("phase"): row["epoch"] for row in first[:0:-1]}.values()
    bounded = [row["epoch"] for row in first[1:] if row.get("phase") != "divergent"]
    spread = [part[-1] for part in np.array_split(bounded, 12) if len(part)]
    epochs = sorted(list(dict.fromkeys([*onsets, *spread[::-1]]))[:12])
    yield "poincare", drawing.poincare_figure({f"epoch {n}": first[n] for n in epochs})


def _stability(networks: dict[str, Runs], separation: bool) -> Figure:
    quantities = {"jacobian_norm": "Jacobian norm", "lyapunov": "exponent, nats a step"}
    if separation:
        quantities |= {"separation": "separation", "test_accuracy": "test accuracy, %"}
    else:
        quantities |= {"test_loss": "test loss"}
    width = 3.8 if len(networks) > 1 else 7.0
    figure, grid = drawing.panels(len(quantities), len(networks), (width, 2.0), sharex="col")
    phases: set[str] = set()
    for axes, (name, runs) in zip(zip(*grid, strict=True), networks.items(), strict=True):
        for ax, (key, label) in zip(axes, quantities.items(), strict=True):
            drawing.per_epoch(ax, runs, key)
            drawing.rule(ax, y={"jacobian_norm": 1, "lyapunov": 0}.get(key))
            ax.set_ylabel(label if ax in [line[0] for line in grid] else "")
        if separation:
            axes[2].set_yscale("symlog", linthresh=1e-3)
            axes[2].set_ylim(0, 3 * max(axes[2].dataLim.ymax, 1e-3))
        phases |= drawing.shade_phases(axes, runs)
        axes[0].set_title(name)
        axes[-1].set_xlabel("epoch")
    drawing.phase_legend(figure, phases)
    return figure


def _accuracy(networks: dict[str, Runs]) -> Figure:
    figure, [axes] = drawing.panels(1, len(networks), (3.0, 2.8), sharey=True)
    for ax, (name, runs) in zip(axes, networks.items(), strict=True):
        drawing.per_epoch(ax, runs, "test_accuracy", "test")
        drawing.per_epoch(ax, runs, "train_accuracy", "training")
        ax.set(title=name, xlabel="epoch")
    axes[0].set_ylabel("accuracy, %")
    drawing.legend(axes[0])
    return figure
