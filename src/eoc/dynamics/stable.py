"""`stability`: is this map ordered or chaotic?"""

import math
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from eoc.core.errors import require_int, require_positive
from eoc.core.estimate import Estimate
from eoc.core.result import Result, record
from eoc.core.seeds import DEFAULT_SEED
from eoc.core.style import PHASE_COLOURS
from eoc.dynamics.phases import DIVERGENT, PHASES, UNDECIDED, ranked
from eoc.dynamics.runs import MOST_STEPS, Outcome, resolve_steps
from eoc.dynamics.separation import Twins
from eoc.dynamics.stopping import UntilPrecise, run_for, shuffled_rows
from eoc.dynamics.system import System, running
from eoc.dynamics.verdicts import Verdict, judge
lazy from eoc.dynamics.plots import draw_return_map


@record
class Stability(Result):
    """What `stability` found. The estimates cover the orbits in the commonest phase.

    Attributes:
        phase: "fixed_point", "periodic", "quasiperiodic", "chaotic", "divergent" or "undecided";
            under a drive, "synchronised" where the state forgets its start.
        lyapunov: the largest exponent, in nats per step. It is -inf where perturbations die out
            exactly, and inf where orbits diverge faster than exponentially.
        jacobian_norm: the geometric mean of |J|_F / sqrt(N) along the orbits.
        separation: the distance from a twin started 1e-4 away, after `separation_steps`.
        period: 1 at a fixed point, the cycle's length where periodic, otherwise None.
        shares: the fraction of orbits in each phase that occurred.
        orbits: how many orbits were followed and counted.
        steps: the steps measured, after `burn_in`.
        reliable: False if the phase is undecided or the precision was not reached; see `reason`.
        path: "general" or "compiled".
        derivatives: "exact derivatives" or "finite differences".
    """

    phase: str
    lyapunov: Estimate[float]
    jacobian_norm: Estimate[float]
    separation: Estimate[float]
    period: int | None
    shares: dict[str, float]
    orbits: int
    steps: int
    burn_in: int
    separation_steps: int
    reliable: bool
    reason: str | None
    path: str
    derivatives: str
    dtype: str
    mode: str
    _rows: list[int]
    _states: Any
    _tail: np.ndarray

    @property
    def rows(self) -> list[int]:
        """The rows of `x0` whose orbits the estimates cover."""
        return self._rows

    @property
    def states(self) -> Any:
        """The last states of those orbits."""
        return self._states

    def summary(self) -> str:
        period = f", period {self.period}" if self.phase == "periodic" else ""
        shares = ", ".join(f"{share:.0%} {phase}" for phase, share in self.shares.items())
        lines = [
            f"Phase: {self.phase}{period}" + (f" ({shares})" if len(self.shares) > 1 else ""),
            f"  Lyapunov exponent  {self.lyapunov} nats per step",
            f"  Jacobian norm      {self.jacobian_norm}",
            f"  Separation         {self.separation} after {self.separation_steps:,} steps",
            f"  {self.orbits:,} orbit(s), {self.steps:,} steps after {self.burn_in:,} of burn-in; "
            f"{self.path} path, {self.dtype}",
        ]
        return "\n".join(lines + [f"  {self.reason}"] * (self.reason is not None))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each state of the orbits' last steps against the next, seen along one direction."""
        title = f"{self.phase}: λ = {self.lyapunov}"
        return draw_return_map(self._tail, ax, title, PHASE_COLOURS[self.phase])


def stability(
    f: Any,
    x0: Any,
    *,
    drive: Any = None,
    steps: int | None = None,
    burn_in: int | None = None,
    orbits: int | None = None,
    precision: float = 0.01,
    max_steps: int | None = None,
    seed: int = DEFAULT_SEED,
) -> Stability:
    """Iterate x <- f(x), and measure the Lyapunov exponent, the Jacobian norm and the phase.

    A step costs about three calls of f. Modules run in eval mode and are left as they were.

    Args:
        f: maps a batch of states to a batch of the same shape. With `drive` it is called as
            `f(drive[t], state)`. `nn.RNN`, `nn.GRU`, `nn.LSTM` and their cells work as they are.
        x0: the starts, (batch, *state_shape), or a tuple of such tensors.
        drive: the input at each step, (time, batch, ...).
        steps: how many to measure. By default, until the phase is settled, the exponent's standard
            error is within `precision`, and the norm's within 1.5%; or all of the drive.
        burn_in: steps to discard first. By default a third of the run, or with `steps` a tenth of
            them, from 100 to 1,000.
        orbits: how many rows of `x0` to follow, drawn at random. By default all if `steps` or
            `drive` is given. Otherwise a costly map starts with a few, and more join if they
            disagree.
        precision: the exponent's standard error to stop at.
        max_steps: where to give up: by default 20,000, or 2,000 for over 256 coordinates.
        seed: for the tangents, the probes and the twins.

    >>> import torch
    >>> s = stability(lambda x: 3.2 * x * (1 - x), torch.tensor([0.3, 0.6]))
    >>> s.phase, s.period, round(s.lyapunov.value, 2)
    ('periodic', 2, -0.92)
    """
    precision = require_positive("precision", precision)
    if max_steps is not None:
        max_steps = require_int("max_steps", max_steps, 1, MOST_STEPS)
    if burn_in is not None:
        burn_in = require_int("burn_in", burn_in, 0, MOST_STEPS)
    if orbits is not None:
        orbits = require_int("orbits", orbits)
    twins = Twins()
    with running(f, x0, drive=drive, seed=seed) as system:
        rows = shuffled_rows(system, seed)[: orbits if system.separable else None]
        if steps is None and drive is None:
            plan = UntilPrecise(system, burn_in, precision, max_steps, seed, twins)
            outcome, verdict = plan(rows, take_all=orbits is not None)
            return _stability(system, outcome, verdict, twins, precision)
        outcome = run_for(system, rows, 1, *resolve_steps(system, steps, burn_in), seed, twins)
        return _stability(system, outcome, judge(outcome, drive is not None), twins, math.inf)


def _stability(
    system: System, outcome: Outcome, verdict: Verdict, twins: Twins, precision: float
) -> Stability:
    counts, members = verdict.counts[0], verdict.members[0]
    steps = int(outcome.record.lengths.sum())
    places = sorted(np.flatnonzero(members).tolist(), key=outcome.rows.tolist().__getitem__)
    with np.errstate(over="ignore"):
        norm = np.exp(verdict.log_norm.value).item()
    reason = _doubt(verdict, steps, precision)
    shares = {PHASES[i]: float(counts[i] / counts.sum()) for i in ranked(counts) if counts[i]}
    return Stability(
        phase=PHASES[verdict.phase[0]],
        lyapunov=Estimate(verdict.exponents.value.item(), verdict.exponents.stderr.item()),
        jacobian_norm=Estimate(norm, norm and norm * verdict.log_norm.stderr.item()),
        separation=twins.distance(members),
        period=int(verdict.period[0]) or None,
        shares=shares or {"undecided": 1.0},
        orbits=int(counts.sum()),
        steps=steps,
        burn_in=outcome.time - steps,
        separation_steps=twins.steps,
        reliable=reason is None,
        reason=reason,
        path=outcome.path,
        derivatives=outcome.derivatives,
        dtype=str(system.dtype).removeprefix("torch."),
        mode="eval",
        _rows=outcome.rows[places].tolist(),
        _states=system.layout.unpack(outcome.states[places]),
        _tail=outcome.record.tail[-250:, members, 0][:, :16].copy(),
    )


def _doubt(verdict: Verdict, steps: int, precision: float) -> str | None:
    error = verdict.exponents.stderr.item()
    if not verdict.counts.any():
        return (
            "Every orbit sits exactly on an unstable cycle, by its start or by rounding, and the "
            "estimates describe that cycle. Start from random states."
        )
    if verdict.phase[0] == UNDECIDED:
        return (
            f"The orbits had not settled after {steps:,} steps, as near a bifurcation. Run longer."
        )
    if error > precision and not (verdict.phase[0] == DIVERGENT and math.isinf(error)):
        if verdict.exponents.in_time.item() > precision / 3:
            return (
                f"The exponent was not within ±{precision:g} at {steps:,} steps. Raise max_steps."
            )
        return "The orbits reach attractors with different exponents. Pass more starts."
    return None
