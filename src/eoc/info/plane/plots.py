"""Draw the information plane: one state of a model, or its course over training."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.cm import ScalarMappable
lazy from matplotlib.colors import Normalize
lazy from matplotlib.ticker import MaxNLocator

from eoc.core import style
from eoc.core.errors import EocError
from eoc.info.plane.result import InformationPlane, layer_title

_MOST_TRAJECTORIES = 6
_MARKERS = "osD^vP"


def plot_planes(
    planes: Iterable[InformationPlane] | Mapping[Any, InformationPlane],
    *,
    step_name: str = "step",
    ax: Axes | None = None,
) -> Axes:
    """Draw one plane, or the trajectories of up to six layers, spread over the depth.

    Dashed lines are the ceilings. A hollow point is unreliable on at least one axis.

    Args:
        planes: States of one model in order, or a mapping from the training step to each.
        step_name: What the keys count, for the colour bar.
    """
    table = _stacked(planes)
    ax = style.axes(ax, (6.4, 4.6))
    if table["step"].nunique() == 1:
        _draw_state(ax, table)
    else:
        _draw_trajectories(ax, table, step_name)
    _draw_ceilings(ax, table)
    if not table["reliable"].all():
        ax.plot([], [], "o", color=style.INK, markerfacecolor="white", label="unreliable")
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="small", loc="best", framealpha=0.85, edgecolor="none")
    ax.set_xlabel(style.literal(f"I(X;M) in bits, by {table['input_method'].iloc[0]}"))
    ax.set_ylabel(style.literal(f"I(Y;M) in bits, by {table['label_method'].iloc[0]}"))
    return ax


def _stacked(planes: Any) -> pd.DataFrame:
    planes = [planes] if isinstance(planes, InformationPlane) else planes
    states = dict(planes if isinstance(planes, Mapping) else enumerate(planes))
    if not states or not all(isinstance(plane, InformationPlane) for plane in states.values()):
        raise EocError("planes must hold one or more results of information_plane.")
    if not all(isinstance(step, int | float | np.number) for step in states):
        raise EocError("The keys of planes must be numbers, such as training steps.")
    methods = {(plane.input_method, plane.label_method) for plane in states.values()}
    if len(methods) > 1:
        raise EocError("The planes come from different estimators. Draw each on its own axes.")
    input_method, label_method = methods.pop()
    if label_method is None:
        raise EocError("The plane has no label axis. Pass labels to information_plane.")
    table = pd.concat([plane.layers.assign(step=step) for step, plane in states.items()])
    return table.assign(
        title=list(map(layer_title, table["name"], table["call"], strict=True)),
        reliable=table["input_reliable"] & table["label_reliable"],
        input_method=input_method,
        label_method=label_method,
    )


def _draw_state(ax: Axes, table: pd.DataFrame) -> None:
    ax.plot(table["input"], table["label"], color=style.GREY, linewidth=0.8, zorder=1)
    scale = _colour_scale(ax, 1, max(len(table), 2), "place in the network")
    _draw_points(ax, table, scale.to_rgba(np.arange(len(table)) + 1), "o")
    for _, row in table.iloc[sorted({0, len(table) - 1})].iterrows():
        place, text = (row["input"], row["label"]), style.literal(f"“{row['title'][-30:]}”")
        ax.annotate(text, place, (7, 4), textcoords="offset points", fontsize="small")


def _draw_trajectories(ax: Axes, table: pd.DataFrame, step_name: str) -> None:
    scale = _colour_scale(ax, table["step"].min(), table["step"].max(), style.literal(step_name))
    titles = table["title"].unique()
    spread = np.unique(np.linspace(0, len(titles) - 1, _MOST_TRAJECTORIES).round().astype(int))
    for title, marker in zip(titles[spread], _MARKERS, strict=False):
        course = table[table["title"] == title].sort_values("step")
        ax.plot(course["input"], course["label"], color=style.GREY, linewidth=0.8, zorder=1)
        _draw_points(ax, course, scale.to_rgba(course["step"].to_numpy()), marker)
        # The leading word keeps Matplotlib from hiding a name that starts with an underscore.
        ax.plot([], [], marker, color=style.GREY, label=style.literal(f"layer {title[-30:]}"))


def _colour_scale(ax: Axes, low: float, high: float, name: str) -> Any:
    scale = ScalarMappable(Normalize(low, high), "viridis")
    ax.figure.colorbar(scale, ax=ax, label=name, ticks=MaxNLocator(integer=True))
    return scale


def _draw_points(ax: Axes, table: pd.DataFrame, colours: Any, marker: str) -> None:
    faces = np.where(table["reliable"].to_numpy()[:, None], colours, 1.0)
    ax.scatter(
        table["input"], table["label"], 34, faces, marker=marker, edgecolors=colours, zorder=3
    )


def _draw_ceilings(ax: Axes, table: pd.DataFrame) -> None:
    look: dict[str, Any] = {"color": style.RED, "linestyle": "--", "linewidth": 1, "zorder": 2}
    text: dict[str, Any] = {"color": style.RED, "fontsize": "small", "textcoords": "offset points"}
    across, up = table["input_ceiling"].max(), table["label_ceiling"].max()
    if np.isfinite(across):
        ax.axvline(across, **look)
        where = ax.get_xaxis_transform()
        ax.annotate("ceiling", (across, 0), (-12, 6), xycoords=where, rotation=90, **text)
    if np.isfinite(up):
        ax.axhline(up, **look)
        ax.annotate("ceiling", (0, up), (6, 4), xycoords=ax.get_yaxis_transform(), **text)
    for limit, ceiling, axis in ((ax.set_xlim, across, "input"), (ax.set_ylim, up, "label")):
        most = np.nanmax([ceiling, table[axis].max(), 0.1])
        limit(-0.04 * most, 1.08 * most)
