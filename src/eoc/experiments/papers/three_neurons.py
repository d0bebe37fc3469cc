"""Information against weight: exactly for one hidden unit, and by replica at depth 2."""

import numpy as np

from eoc import info
from eoc.core.style import SERIES
from eoc.experiments import drawing
from eoc.experiments.claims import Claim, Findings
from eoc.experiments.curves import Rows, column
from eoc.experiments.runs.jobs import Job, Row, scan

_SATURATING = ("tanh", "hardtanh")
_BINS = 30
_NOISE_VAR = 1e-5
# A smaller fall is a ripple, as of the bins, and neither makes a peak nor ends a rise.
_FALL = 0.1
# Each panel's jobs, column and label.
_PANELS = (
    ("exact", "information", "exact I(X;M), bits"),
    ("replica", "entropy", "replica H(M), bits a unit"),
    ("replica", "information", "replica I(X;M), bits a unit"),
)


def jobs(budget: str, seed: int) -> list[Job]:
    points = {"smoke": 3, "short": 25, "paper": 100}[budget]
    weights, scales = np.linspace(0.1, 10, points).tolist(), np.linspace(0.1, 4, points).tolist()
    return [
        *(scan(f"exact_{a}", _exact, weights, activation=a) for a in (*_SATURATING, "relu", "elu")),
        *(
            scan(f"replica_{a}", _replica, scales, activation=a, noise_var=_NOISE_VAR)
            for a in ("linear", "hardtanh", "relu")
        ),
    ]


def _exact(weight: float, activation: str) -> Row:
    bounded = activation in _SATURATING
    binning = info.Binning(bins=_BINS, span=(-1, 1)) if bounded else info.Binning(width=2 / _BINS)
    found = info.one_unit_information(activation, weight, binning)
    return {"weight": weight, "information": found.value}


def _replica(scale: float, activation: str, noise_var: float) -> Row:
    found = info.replica(activation, depth=2, weight_var=scale**2, noise_var=noise_var)
    numbers = {"information": found.value, "entropy": found.entropy, "reliable": found.reliable}
    return {"weight": scale} | numbers


def _curves(rows: Rows, method: str) -> dict[str, list[Row]]:
    return {job.split("_")[1]: own for job, own in rows.items() if job.startswith(method)}


def conclude(rows: Rows, budget: str) -> Findings:
    claims = [
        _claim(label.split(",")[0], activation, own, key)
        for method, key, label in _PANELS
        for activation, own in _curves(rows, method).items()
    ]
    return Findings(dict(rows), claims)


def _claim(quantity: str, activation: str, rows: list[Row], key: str) -> Claim:
    values = column(rows, key)
    top, fall = int(np.nanargmax(values)), np.nanmax(np.fmax.accumulate(values) - values)
    found = f"largest at {rows[top]['weight']:.2f}, of weights up to {rows[-1]['weight']:g}"
    found += f"; its deepest fall is {fall:.2f} bits" if fall else "; it never falls"
    if activation not in _SATURATING:
        shape, margin = "keeps rising", f", with no fall of over {_FALL} bits"
        holds = top == len(rows) - 1 and fall <= _FALL
    elif key == "entropy":
        # Of the entropy the paper says no more than this.
        shape, margin, holds = "rises to a maximum", "", 0 < top < len(rows) - 1
    else:
        shape, margin = "peaks, and then falls", f", by over {_FALL} bits"
        holds = top > 0 and fall > _FALL
    reliable = all(row.get("reliable", True) for row in rows)
    statement = f"With {activation}, the {quantity} {shape} as the weights grow{margin}."
    return Claim(statement, shape, found, holds if reliable else None)


def draw(rows: Rows) -> drawing.Figures:
    figure, [axes] = drawing.panels(1, len(_PANELS), (3.7, 3.2))
    order = ["tanh", "hardtanh", "elu", "relu", "linear"]
    for ax, (method, key, label) in zip(axes, _PANELS, strict=True):
        for activation, own in _curves(rows, method).items():
            colour = SERIES[order.index(activation)]
            ax.plot(column(own, "weight"), column(own, key), color=colour, label=activation)
        ax.set(xlabel="weight" if method == "exact" else "weight scale", ylabel=label)
        drawing.legend(ax)
    yield "information", figure
