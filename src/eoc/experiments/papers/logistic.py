"""The 20-fold logistic map: its attractors, and what its outputs tell of its input."""

import numpy as np
import torch
from matplotlib.figure import Figure

import eoc
from eoc.core import style
from eoc.core.seeds import numpy_generator
from eoc.dynamics.maps import compose, logistic
from eoc.experiments import drawing
from eoc.experiments.claims import Claim, Findings, near
from eoc.experiments.curves import Rows, column, first_where
from eoc.experiments.learning.measures import poincare_row, rounded
from eoc.experiments.runs.jobs import Job, Row, scan
from eoc.info import Binning, mutual_information

_MAP = compose(logistic, 20)
_BINS = 500
_ONSET = 3.57
_TOLERANCE = 0.02
_SHOWN = [2.9, 3.3, 3.56, 3.568, 3.58, 3.9]
_SCATTERED = [2.8, 3.0, 3.2, _ONSET, 3.8]
_IN_CACHE = 8192
_PARTS = 8


def jobs(budget: str, seed: int) -> list[Job]:
    samples, step = {"smoke": (2000, 0.3), "short": (500_000, 0.01), "paper": (4_000_000, 0.005)}[
        budget
    ]
    rates = np.linspace(2.8, 4.0, round(1.2 / step) + 1).round(3).tolist()
    parts = min(_PARTS, len(rates))
    return [
        scan("attractors", _attractor, _SHOWN, seed=seed),
        scan("exponents", _exponents, [rates], seed=seed),
        *(
            scan(
                f"information_{part}", _information, rates[part::parts], samples=samples, seed=seed
            )
            for part in range(parts)
        ),
    ]


def _starts(seed: int) -> torch.Tensor:
    return torch.from_numpy(numpy_generator(seed, "starts").uniform(size=32))


def _attractor(r: float, seed: int) -> Row:
    found = eoc.bifurcation(_MAP, _starts(seed), [r], steps=2000, seed=seed)
    series = poincare_row(lambda x: _MAP(x, r), _starts(seed), 1000, seed)
    return {"r": r, "phase": str(found.phase[0])} | series


def _exponents(rates: list[float], seed: int) -> Row:
    found = eoc.bifurcation(_MAP, _starts(seed), rates, steps=2000, seed=seed)
    states = [rounded(points[-128:]) for points in found.points]
    return {"lyapunov": found.lyapunov.value, "phase": found.phase, "states": states}


def _information(r: float, samples: int, seed: int) -> Row:
    start = numpy_generator(seed, "inputs").uniform(size=samples)
    first, tenth = np.empty((2, samples))
    for low in range(0, samples, _IN_CACHE):
        part = slice(low, low + _IN_CACHE)
        first[part] = x = _MAP(start[part], r)
        for _ in range(9):
            x = _MAP(x, r)
        tenth[part] = x
    binning = Binning(bins=_BINS, span=(0, 1))
    row: Row = {"r": r}
    for name, output in (("first", first), ("tenth", tenth)):
        found = mutual_information(start, output, binning, seed=seed)
        row |= {name: found.value, f"{name}_verdict": found.verdict}
    return row


def _by_r(rows: Rows) -> list[Row]:
    scanned = (row for job, own in rows.items() if job.startswith("information") for row in own)
    return sorted(scanned, key=lambda row: row["r"])


def conclude(rows: Rows, budget: str) -> Findings:
    scanned = _by_r(rows)
    numbers = {key: column(scanned, key) for key in ("r", "first", "tenth")}
    numbers["lyapunov"] = column(rows["exponents"], "lyapunov")[0]
    r, claims = numbers["r"], []
    for key, name in (("tenth", "I(x0; x10)"), ("first", "I(x0; x1)")):
        bits = numbers[key]
        top, local = bits.argmax(), np.where(r <= 3.2, bits, -np.inf).argmax()
        claims += [
            Claim(
                f"{name} is largest within {_TOLERANCE} of r = {_ONSET}.",
                f"r ≈ {_ONSET}",
                f"{bits[top]:.2f} bits at r = {r[top]:g}",
                near(r[top], _ONSET, _TOLERANCE),
                "Few steps keep most where orbits converge slowly, which is at each period "
                "doubling, and most of all at the first.",
            ),
            Claim(
                f"Up to r = 3.2, {name} is largest within {_TOLERANCE} of r = 3.",
                "a local maximum at r = 3",
                f"{bits[local]:.2f} bits at r = {r[local]:g}",
                near(r[local], 3, _TOLERANCE),
            ),
        ]
    onset = first_where(numbers["lyapunov"] > 0.05)
    claims.append(
        Claim(
            f"The exponent first passes 0.05 within {_TOLERANCE} of r = {_ONSET}.",
            f"chaos from r ≈ {_ONSET}",
            "nowhere" if onset is None else f"at r = {r[onset]:g}",
            onset is not None and near(r[onset], _ONSET, _TOLERANCE),
        )
    )
    verdicts = {key: [row[key] for row in scanned] for key in ("first_verdict", "tenth_verdict")}
    return Findings(numbers | verdicts, claims)


def _scatter() -> Figure:
    """The paper's Figure S3: where one and ten applications take each input."""
    figure, grid = drawing.panels(2, len(_SCATTERED), (2.1, 2.0), sharex=True, sharey=True)
    start = (np.arange(3000) + 0.5) / 3000
    for r, axes in zip(_SCATTERED, zip(*grid, strict=True), strict=True):
        for ax, times in zip(axes, (1, 10), strict=True):
            ax.plot(start, compose(_MAP, times)(start, r), ".", color=style.INK, markersize=1)
        axes[0].set_title(f"r = {r:g}")
        axes[1].set_xlabel("$x_0$")
    grid[0][0].set_ylabel("$x_1$")
    grid[1][0].set_ylabel("$x_{10}$")
    return figure


def draw(rows: Rows) -> drawing.Figures:
    scanned = _by_r(rows)
    r = column(scanned, "r")
    figure, [[states], [exponent], [bits]] = drawing.panels(3, 1, (7.0, 2.0), sharex=True)
    states.plot(r, column(rows["exponents"], "states")[0], ".", color=style.INK, markersize=1)
    exponent.set_ylim(-15, 15)
    exponent.plot(r, column(rows["exponents"], "lyapunov")[0])
    drawing.rule(exponent, y=0)
    bits.plot(r, column(scanned, "tenth"), label="I(x0; x10)")
    bits.plot(r, column(scanned, "first"), label="I(x0; x1)")
    drawing.legend(bits)
    for ax, label in (
        (states, "attractor"),
        (exponent, "exponent, nats"),
        (bits, "information, bits"),
    ):
        ax.set_ylabel(label)
        drawing.rule(ax, x=_ONSET)
    bits.set_xlabel("r")
    yield "information", figure
    yield "scatter", _scatter()
    yield "poincare", drawing.poincare_figure({f"r = {a['r']}": a for a in rows["attractors"]})
