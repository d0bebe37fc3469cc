"""`lyapunov_spectrum`: the top k exponents, by Benettin's method of repeated QR."""

from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from eoc.core.errors import EocError, require_int
from eoc.core.estimate import Estimate
from eoc.core.result import record
from eoc.core.seeds import DEFAULT_SEED
from eoc.dynamics.phases import PHASES
from eoc.dynamics.runs import Outcome, resolve_steps
from eoc.dynamics.statistics import Batches, pool
from eoc.dynamics.stopping import run_for, shuffled_rows
from eoc.dynamics.system import running
from eoc.dynamics.verdicts import Verdict, judge
lazy from eoc.dynamics.plots import draw_spectrum

_DEFAULT_STEPS = 10_000
_DEFAULT_EXPONENTS = 16
_MOST_TANGENT_ELEMENTS = 2**29
_STUCK = "Every orbit sits exactly on an unstable cycle, whose exponents these are."


@record
class Spectrum(Estimate[np.ndarray]):
    """Exponents in nats per step, largest first, of the orbits in the commonest phase.

    Attributes:
        kaplan_yorke: the attractor's dimension, or None if the k exponents still sum to over zero,
            or the orbits diverge.
        reliable: False if the numbers do not describe an attractor; see `reason`.
    """

    kaplan_yorke: Estimate[float] | None
    phase: str
    orbits: int
    steps: int
    burn_in: int
    reliable: bool
    reason: str | None
    path: str

    def summary(self) -> str:
        dimension = self.kaplan_yorke or "not reached by these exponents"
        lines = [
            f"Lyapunov spectrum {super().summary()} nats per step",
            f"  Kaplan-Yorke dimension {dimension}",
            f"  {self.phase}; {self.orbits:,} orbit(s), {self.steps:,} steps; {self.path} path",
        ]
        return "\n".join(lines + [f"  {self.reason}"] * (self.reason is not None))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each exponent against its rank, with two standard errors."""
        return draw_spectrum(self, ax)


def lyapunov_spectrum(
    f: Any,
    x0: Any,
    k: int | None = None,
    *,
    steps: int | None = None,
    burn_in: int | None = None,
    drive: Any = None,
    seed: int = DEFAULT_SEED,
) -> Spectrum:
    """The k largest Lyapunov exponents of x <- f(x), over every row of `x0`.

    A step costs about 1 + k calls of f, and memory is k states an orbit, whatever the steps.

    Args:
        f, x0, drive: as for `stability`.
        k: by default all N, up to 16.
        steps: how many to measure. By default 10,000, or all of the drive.
        burn_in: steps to discard first. By default a tenth of `steps`, from 100 to 1,000.
        seed: for the first tangents.

    >>> import torch
    >>> lyapunov_spectrum(lambda x: x * torch.tensor([0.25, 0.5]), [[1.0, 1.0]], steps=50).value
    array([-0.69314718, -1.38629436])
    """
    with running(f, x0, drive=drive, seed=seed) as system:
        k = min(system.size, _DEFAULT_EXPONENTS) if k is None else require_int("k", k)
        if k > system.size:
            raise EocError(
                f"k is {k:,}, but a state has {system.size:,} coordinate(s), and so only as many "
                f"exponents. Ask for at most {system.size:,}."
            )
        if k * system.size > _MOST_TANGENT_ELEMENTS:
            most = max(_MOST_TANGENT_ELEMENTS // system.size, 1)
            raise EocError(f"{k:,} tangents of this state need too much memory. Ask for {most:,}.")
        if steps is None and drive is None:
            steps = _DEFAULT_STEPS
        steps, burn_in = resolve_steps(system, steps, burn_in)
        outcome = run_for(system, shuffled_rows(system, seed), k, steps, burn_in, seed)
        verdict = judge(outcome, drive is not None)
    value, stderr = verdict.exponents.value[:, 0], verdict.exponents.stderr[:, 0]
    order = np.argsort(-value, kind="stable")
    phase = PHASES[verdict.phase[0]]
    reason = None if verdict.counts.any() else _STUCK
    if np.isposinf(value).any():
        reason = "The orbits overflow or diverge faster than exponentially. Start them elsewhere."
    bounded = phase != "divergent" and reason is None
    return Spectrum(
        value=value[order],
        stderr=stderr[order],
        kaplan_yorke=_kaplan_yorke(outcome, verdict, order, k == system.size) if bounded else None,
        phase=phase,
        orbits=int(verdict.members.sum()),
        steps=steps,
        burn_in=burn_in,
        reliable=reason is None,
        reason=reason,
        path=outcome.path,
    )


def _kaplan_yorke(
    outcome: Outcome, verdict: Verdict, order: np.ndarray, whole: bool
) -> Estimate[float] | None:
    """j + (λ1 + ... + λj) / |λj+1|, for the most exponents j whose sum is not below zero."""
    value, stderr = verdict.exponents.value[order, 0], verdict.exponents.stderr[order, 0]
    # The dimension jumps as an exponent passes zero, so one that cannot be told from it is zero.
    nonzero = np.abs(value) > 3 * stderr
    sums = np.cumsum(np.where(nonzero, value, 0))
    j = int((sums >= -1e-9 * np.abs(value[0])).sum()) if np.isfinite(value[0]) else 0
    if j == len(value):
        return Estimate(float(j), 0.0) if whole else None
    if j == 0 or value[j] == -np.inf:
        return Estimate(float(j), 0.0)
    # The exponents' errors are correlated, so pool the linearised dimension as one series.
    slopes = np.append(nonzero[:j] / -value[j], sums[j - 1] / value[j] ** 2)
    with np.errstate(all="ignore"):
        series = outcome.record.growth[..., order[: j + 1]] @ slopes
        pooled = pool(Batches.of(series, outcome.record.lengths), verdict.members[0], 0.0)
    return Estimate(float(j - sums[j - 1] / value[j]), float(pooled.stderr))
