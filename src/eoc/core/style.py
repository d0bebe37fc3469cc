"""One look for every plot. Colours are from Okabe and Ito's palette for colour-blind readers."""

lazy import matplotlib.pyplot as plt
lazy from matplotlib.axes import Axes

BLUE = "#0072B2"
SKY = "#56B4E9"
GREEN = "#009E73"
YELLOW = "#F0E442"
ORANGE = "#E69F00"
RED = "#D55E00"
PURPLE = "#CC79A7"
GREY = "#999999"
INK = "#222222"

SERIES = (BLUE, ORANGE, GREEN, PURPLE, SKY, RED, INK)

# Phases in time and verdicts in depth share colours: blue is order, green the edge, orange chaos.
PHASE_COLOURS = {
    "fixed_point": BLUE,
    "synchronised": BLUE,
    "periodic": GREEN,
    "quasiperiodic": YELLOW,
    "chaotic": ORANGE,
    "divergent": RED,
    "undecided": GREY,
    "healthy": GREEN,
    "ordered": BLUE,
    "vanishing": SKY,
    "exploding": RED,
    "collapsed": PURPLE,
    "nonfinite": INK,
    "faulty": GREY,
}


def axes(ax: Axes | None = None, size: tuple[float, float] = (6.4, 4.0)) -> Axes:
    """Return `ax`, or the axes of a new figure, in our style."""
    if ax is None:
        _, ax = plt.subplots(figsize=size, layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(True, color="#E6E6E6", linewidth=0.6)
    ax.set_axisbelow(True)
    return ax


def stacked_axes(ax: Axes | None, rows: int, size: tuple[float, float] = (7.0, 6.4)) -> list[Axes]:
    """Panels that share their x axis: in the place of `ax`, or in a new figure."""
    if ax is None:
        _, grid = plt.subplots(rows, sharex=True, figsize=size, layout="constrained", squeeze=False)
        return [axes(panel) for panel in grid[:, 0]]
    ax.set_axis_off()
    height = 1 / rows
    panels: list[Axes] = []
    for row in range(rows):
        bounds = (0, 1 - (row + 1) * height, 1, 0.9 * height)
        panels.append(axes(ax.inset_axes(bounds, sharex=panels[0] if panels else None)))
        panels[-1].tick_params(labelbottom=row == rows - 1)
    return panels


def literal(text: str) -> str:
    """Keep Matplotlib from reading a user's text as mathematics."""
    return text.replace("$", r"\$")
