"""`compare_methods`: the three estimates of Feng, Zhang and Lai beside the true exponent."""

import copy
from typing import Any

import numpy as np
import torch
lazy from matplotlib.axes import Axes

from eoc.core.errors import EocError, require_int
from eoc.core.estimate import Estimate
from eoc.core.result import Result, record
from eoc.core.seeds import DEFAULT_SEED
from eoc.dynamics.general import GeneralPath
from eoc.dynamics.phases import PHASES
from eoc.dynamics.record import Orbits, orthonormalised, to_numpy
from eoc.dynamics.runs import Run
from eoc.dynamics.separation import TWIN_STEPS, Twins, mean_over_orbits
from eoc.dynamics.stopping import run_for, shuffled_rows
from eoc.dynamics.system import System, running
from eoc.dynamics.verdicts import judge
lazy from eoc.dynamics.plots import draw_methods

_BURN_IN = 100
_KRYLOV_SIZE = 8


@record
class Methods(Result):
    """Four numbers in nats per step, over the orbits in the commonest phase.

    Attributes:
        lyapunov: the true exponent, from a carried tangent.
        log_jacobian_norm: method 1. It equals the exponent only where J is like a random matrix.
        product_radius: method 2, the log of the spectral radius of the Jacobians' product over
            `window`, per step.
        separation_rate: method 3, ln(last distance / first distance) / 500.
        reliable: False if the twins saturated or merged, which voids method 3; see `reason`.
    """

    lyapunov: Estimate[float]
    log_jacobian_norm: Estimate[float]
    product_radius: Estimate[float]
    separation_rate: Estimate[float]
    phase: str
    orbits: int
    window: tuple[int, int]
    reliable: bool
    reason: str | None

    def labelled(self) -> dict[str, Estimate[float]]:
        """The four estimates by name."""
        return {
            "Lyapunov exponent": self.lyapunov,
            "1. ln Jacobian norm": self.log_jacobian_norm,
            "2. Product's radius": self.product_radius,
            "3. Separation rate": self.separation_rate,
        }

    def summary(self) -> str:
        lines = [f"Phase: {self.phase}; nats per step over {self.orbits:,} orbit(s)"]
        lines += [f"  {name:21}{estimate}" for name, estimate in self.labelled().items()]
        return "\n".join(lines + [f"  {self.reason}"] * (self.reason is not None))

    def plot(self, ax: Axes | None = None) -> Axes:
        """The four estimates, with two standard errors."""
        return draw_methods(self, ax)


def compare_methods(
    f: Any,
    x0: Any,
    *,
    window: tuple[int, int] = (100, 200),
    orbits: int = 16,
    seed: int = DEFAULT_SEED,
) -> Methods:
    """Run the paper's three methods and a carried tangent on the same orbits, for 500 steps.

    Args:
        f, x0: as for `stability`.
        window: the steps whose Jacobians method 2 multiplies.
        orbits: how many rows of `x0` to follow, drawn at random.
        seed: for the tangents, the probes and the twins.
    """
    if not isinstance(window, tuple | list) or len(window) != 2:
        raise EocError(f"window must be a pair of steps, such as (100, 200), not {window!r}.")
    first = require_int("The window's start", window[0], 0)
    last = require_int("The window's end", window[1], first + 1)
    orbits = require_int("orbits", orbits)
    twins, radii = Twins(), list[np.ndarray]()

    def finish(run: Run) -> None:
        twins(run)
        radii.append(_product_radius(run.system, run.orbits.rows, first, last, seed))

    with running(f, x0, seed=seed) as system:
        rows = shuffled_rows(system, seed)[: orbits if system.separable else None]
        outcome = run_for(system, rows, 1, TWIN_STEPS - _BURN_IN, _BURN_IN, seed, finish)
    verdict = judge(outcome, driven=False)
    members, norm, exponent = verdict.members[0], verdict.log_norm, verdict.exponents
    reason = twins.doubt(members, np.linalg.norm(to_numpy(outcome.states), axis=1), system.dtype)
    return Methods(
        lyapunov=Estimate(exponent.value.item(), exponent.stderr.item()),
        log_jacobian_norm=Estimate(norm.value.item(), norm.stderr.item()),
        product_radius=mean_over_orbits(np.concatenate(radii)[members]),
        separation_rate=twins.exponent(members),
        phase=PHASES[verdict.phase[0]],
        orbits=int(members.sum()),
        window=(first, last),
        reliable=reason is None,
        reason=reason,
    )


def _product_radius(
    system: System, rows: torch.Tensor, first: int, last: int, seed: int
) -> np.ndarray:
    """Arnoldi's method on each orbit's product, which is applied a step at a time and rescaled.

    A long product's eigenvalues lie far apart, so a few iterations find the largest.
    """

    def advanced(orbits: Orbits, steps: int) -> np.ndarray:
        path = GeneralPath(system, orbits, lambda _: None)
        return path.advance(np.array([steps]), 0, None).growth[0, :, 0]

    start = Orbits(system, rows, 1, seed)
    advanced(start, first)
    size = min(system.size, _KRYLOV_SIZE)
    basis, columns, scales = start.tangents, np.zeros((len(rows), size, size)), []
    for j in range(size):
        orbits = copy.copy(start)
        orbits.tangents, orbits.log_shrunk = basis[-1:], start.log_shrunk.clone()
        scales.append(advanced(orbits, last - first))
        if len(basis) < size:
            fresh = orthonormalised(torch.cat([basis, orbits.tangents]))[0][-1:]
            basis = torch.cat([basis, fresh])
        columns[:, : len(basis), j] = to_numpy((basis * orbits.tangents).sum(2).T)
    with np.errstate(all="ignore"):
        largest = np.max(scales, axis=0)
        weights = np.exp(np.array(scales) - largest).T[:, None]
        hessenberg = np.nan_to_num(columns * weights)
        radius = np.abs(np.linalg.eigvals(hessenberg)).max(1)
        rates = (np.log(radius) + largest) / (last - first)
    return np.where(np.isnan(rates) | start.lost.cpu().numpy(), np.inf, rates)
