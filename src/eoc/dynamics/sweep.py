"""`bifurcation`: exponents, phases and attractors over a parameter."""

from typing import Any

import numpy as np
import torch
lazy from matplotlib.axes import Axes

from eoc.core.errors import EocError, require_int
from eoc.core.estimate import Estimate
from eoc.core.progress import progress
from eoc.core.result import Result, record
from eoc.core.seeds import DEFAULT_SEED
from eoc.dynamics.maps import ScaledWeights
from eoc.dynamics.phases import DIVERGENT, PHASES
from eoc.dynamics.record import SKETCH_SIZE, to_numpy
from eoc.dynamics.runs import resolve_steps
from eoc.dynamics.states import as_real_tensor
from eoc.dynamics.stopping import run_for
from eoc.dynamics.system import System, running
from eoc.dynamics.verdicts import judge
lazy from eoc.dynamics.plots import draw_bifurcation

_ORBITS_AT_ONCE = 8192
_MOST_VALUES = 2_000_000
_POINTS_A_VALUE = 256
_MOST_BANDS_SHOWN = 8


@record
class Bifurcation(Result):
    """One entry for each parameter value, covering the orbits in its commonest phase.

    Attributes:
        phase: as in `Stability`.
        period: 1 at a fixed point, the cycle's length where periodic, otherwise 0.
        share: the fraction of orbits in that phase.
        points: the diagram, (values, points): the last states' first coordinate, or for states of
            over five coordinates their projection on the mean start. NaN where orbits diverge.
    """

    params: np.ndarray
    lyapunov: Estimate[np.ndarray]
    phase: np.ndarray
    period: np.ndarray
    share: np.ndarray
    steps: int
    burn_in: int
    path: str
    _points: np.ndarray
    _projected: bool

    @property
    def points(self) -> np.ndarray:
        return self._points

    @property
    def bands(self) -> list[tuple[str, float, float]]:
        """Each run of equal phases, as (phase, lowest value, highest value), in rising order."""
        order = np.argsort(self.params, kind="stable")
        params, phase = self.params[order], self.phase[order]
        firsts = np.flatnonzero(np.append(True, phase[1:] != phase[:-1]))
        lasts = np.append(firsts[1:], len(phase)) - 1
        pairs = zip(firsts, lasts, strict=True)
        return [(str(phase[i]), float(params[i]), float(params[j])) for i, j in pairs]

    def summary(self) -> str:
        bands = self.bands
        lines = [f"{len(self.params):,} values, {self.steps:,} steps each; {self.path} path"]
        lines += [f"  {name:14}{low:.6g} to {high:.6g}" for name, low, high in bands]
        if len(bands) > _MOST_BANDS_SHOWN:
            lines[_MOST_BANDS_SHOWN:-1] = [f"  ... {len(bands)} bands in all"]
        return "\n".join(lines)

    def plot(self, ax: Axes | None = None) -> Axes:
        """The diagram above the exponent, over bands coloured by phase."""
        return draw_bifurcation(self, ax)


def bifurcation(
    f: Any,
    x0: Any,
    params: Any,
    *,
    steps: int = 10_000,
    burn_in: int | None = None,
    seed: int = DEFAULT_SEED,
) -> Bifurcation:
    """Run every row of `x0` at every parameter value.

    Args:
        f: `f(x, p)`, where p is a column with each row's value; or `maps.ScaledWeights(model)`.
        x0: the starts, (batch, *state_shape), or a tuple of such tensors. Scalar states are passed
            to f as a column too.
        params: the values, (P,).
        steps: how many to measure.
        burn_in: steps to discard first. By default a tenth of `steps`, from 100 to 1,000.
        seed: for the first tangents.

    >>> bifurcation(lambda x, r: r * x * (1 - x), [0.3], [2.5, 3.2, 3.9, 4.5], steps=500).phase
    array(['fixed_point', 'periodic', 'chaotic', 'divergent'], dtype='<U13')
    """
    values = as_real_tensor("params", params)
    if values.ndim != 1:
        raise EocError(f"params must have shape (P,), not {tuple(values.shape)}.")
    require_int("The number of params", len(values), maximum=_MOST_VALUES)
    if steps is None:
        raise EocError("A sweep runs for a fixed time. Pass steps, such as 10_000.")
    parts = []
    with progress("Sweeping", len(values)) as tick:
        if isinstance(f, ScaledWeights):
            for value in values.tolist():
                with running(f.at(value), x0, seed=seed) as system:
                    parts.append(_sweep(system, 0, 1, steps, burn_in, seed))
                tick()
        else:
            with running(f, x0, params=values, seed=seed) as system:
                most = max(_ORBITS_AT_ONCE // system.starts, 1)
                for first in range(0, len(values), most):
                    count = min(most, len(values) - first)
                    parts.append(_sweep(system, first, count, steps, burn_in, seed))
                    tick(count)
    *columns, paths = zip(*parts, strict=True)
    value, stderr, phase, period, share, points = (
        np.concatenate(column) if len(column) > 1 else column[0] for column in columns
    )
    steps, burn_in = resolve_steps(system, steps, burn_in)
    return Bifurcation(
        params=to_numpy(values).copy(),
        lyapunov=Estimate(value, stderr),
        phase=np.array(PHASES)[phase],
        period=period,
        share=share,
        steps=steps,
        burn_in=burn_in,
        path=paths[0],
        _points=points,
        _projected=system.size > SKETCH_SIZE,
    )


def _sweep(
    system: System, first: int, count: int, steps: int, burn_in: int | None, seed: int
) -> tuple[Any, ...]:
    """The columns of a `Bifurcation`, for `count` values from the `first`."""
    rows = torch.arange(first * system.starts, (first + count) * system.starts, device="cpu")
    outcome = run_for(system, rows, 1, *resolve_steps(system, steps, burn_in), seed)
    verdict = judge(outcome, driven=False, groups=count)
    share = verdict.counts.max(1) / np.maximum(verdict.counts.sum(1), 1)

    shown = min(system.starts, 4)
    tail = outcome.record.tail[-(_POINTS_A_VALUE // shown) :, :, 0]
    points = tail.reshape(len(tail), count, -1)[..., :shown]
    points[:, (verdict.phases == DIVERGENT)[:, :shown]] = np.nan
    points = points.transpose(1, 0, 2).reshape(count, -1)
    exponents = verdict.exponents
    found = (exponents.value[0], exponents.stderr[0], verdict.phase, verdict.period, share, points)
    return *found, outcome.path
