"""Pictures of a diagnosis and of a singular-value spectrum."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from eoc.core import style
from eoc.depth.limits import LIMITS
lazy from eoc.depth.diagnosis import Diagnosis
lazy from eoc.depth.spectrum import SingularValues


def plot_diagnosis(diagnosis: Diagnosis, ax: Axes | None) -> Axes:
    """Three panels against depth. Returns `ax`, or the top panel of a new figure."""
    layers = diagnosis.layers
    panels = scale, gain, cosine = style.stacked_axes(ax, 3)
    trunk = layers.trunk.to_numpy()
    if trunk.sum() < 3:  # As when an encoder and a decoder meet only at the end.
        trunk = np.ones_like(trunk)
    depth = np.arange(len(layers))
    low, high = (_log(layers[key])[trunk] for key in ("sample_min", "sample_max"))
    scale.fill_between(depth[trunk], low, high, color=style.SKY, alpha=0.35, lw=0, label="samples")
    for panel, values, label in (
        (scale, _log(layers.mean_square), "mean square"),
        (gain, _log(layers.relative_gain), "relative gain"),
        (cosine, layers.cosine.to_numpy(), "cosine"),
    ):
        if not trunk.all():
            panel.plot(depth[~trunk], values[~trunk], ".", color=style.GREY, ms=3, label="branches")
        marker = "o" if trunk.sum() < 40 else None
        panel.plot(depth[trunk], values[trunk], color=style.INK, marker=marker, ms=3, lw=1.2)
        panel.set_ylabel(label)
    _mark_limits(scale, "vanishing", "exploding")
    _mark_limits(gain, "ordered", "chaotic")
    cosine.set(ylim=(min(0, cosine.get_ylim()[0]), 1.05), xlabel="module call")
    cosine.xaxis.set_major_locator(MaxNLocator(integer=True))

    title = diagnosis.verdict
    rows = np.flatnonzero(layers.name == diagnosis.culprit)
    if len(rows):
        title += f", from {style.literal(repr(diagnosis.culprit))}"
        for panel in panels:
            panel.axvline(rows[0], color=style.RED, ls="--", lw=1.4, label="culprit")
    scale.set_title(title, loc="left")
    scale.legend(
        loc="lower right", bbox_to_anchor=(1, 0), ncols=3, fontsize="small", framealpha=0.8
    )
    return scale if ax is None else ax


def _log(column: object) -> np.ndarray:
    with np.errstate(all="ignore"):
        values = np.log10(np.asarray(column, dtype=float))
    return np.where(np.isfinite(values), values, np.nan)


def _mark_limits(panel: Axes, below: str, above: str) -> None:
    low, high = panel.get_ylim()
    low, high = min(low, -1.5 * LIMITS[below]), max(high, 1.5 * LIMITS[above])
    for verdict, span, corner in (
        (below, (low, -LIMITS[below]), {"y": 0.03, "va": "bottom"}),
        (above, (LIMITS[above], high), {"y": 0.97, "va": "top"}),
    ):
        panel.axhspan(*span, color=style.PHASE_COLOURS[verdict], alpha=0.15, lw=0)
        panel.text(0.06, s=verdict, transform=panel.transAxes, fontsize="small", **corner)  # type: ignore[arg-type]
    panel.set_ylim(low, high)
    panel.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    panel.yaxis.set_major_formatter(FuncFormatter(lambda power, _: f"$10^{{{power:.0f}}}$"))


def plot_singular_values(spectrum: SingularValues, ax: Axes | None) -> Axes:
    """Each sample's singular values in order, on a logarithmic scale."""
    ax = style.axes(ax)
    values = np.where(spectrum.values > 0, spectrum.values, np.nan)
    ax.plot(np.arange(1, values.shape[1] + 1), values.T, color=style.BLUE, lw=1.2, alpha=0.7)
    level = spectrum.mean_square.value**0.5 or 1
    ax.axhline(level, color=style.GREEN, ls="--", label="an isometry of the same gain")
    ax.set(yscale="log", xlabel="rank", ylabel="singular value")
    low, high = ax.get_ylim()
    ax.set_ylim(min(low, level / 3), max(high, 3 * level))
    ax.set_title(f"Jacobian: spread {spectrum.spread.value:.3g}", loc="left")
    ax.legend(frameon=False)
    return ax
