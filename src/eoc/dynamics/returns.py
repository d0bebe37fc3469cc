"""`poincare`: the picture by which Feng, Zhang and Lai tell the phases apart."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
lazy from matplotlib.axes import Axes

from eoc.core.errors import require_int
from eoc.core.progress import progress
from eoc.core.result import Result, record
from eoc.core.seeds import DEFAULT_SEED, numpy_generator
from eoc.dynamics.record import to_numpy
from eoc.dynamics.runs import MOST_STEPS
from eoc.dynamics.separation import TWIN_NOISE
from eoc.dynamics.system import System, running
lazy from eoc.dynamics.plots import draw_poincare

_STEPS_UNSEEN = 64
_MOST_POINTS = 10**7


@record
class Poincare(Result):
    """An orbit's last steps and its twin's, projected on the direction of the mean start.

    Attributes:
        orbit, twin: the projections, oldest first.
        separation: the distance between the two last states.
        diverged: the orbit overflowed, and these are its last finite steps.
    """

    orbit: np.ndarray
    twin: np.ndarray
    separation: float
    steps: int
    diverged: bool

    def summary(self) -> str:
        ending = "overflowed after" if self.diverged else "ran for"
        return (
            f"Poincaré plot, {len(self.orbit):,} points; the orbit {ending} {self.steps:,} steps, "
            f"and ended {self.separation:.3g} from its twin"
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each projection against the next. The twins' end points overlap where there is order."""
        return draw_poincare(self, ax)


def poincare(
    f: Any,
    x0: Any,
    *,
    steps: int = 1000,
    points: int = 250,
    row: int = 0,
    seed: int = DEFAULT_SEED,
) -> Poincare:
    """Follow one row of `x0` and a twin started 1e-4 away, and keep their last `points` steps.

    Args:
        f, x0: as for `stability`. All rows of `x0` set the direction of the projection.
        steps: how many to run in all.
        points: how many pairs of steps to plot.
        row: which start to follow.
        seed: for the twin.
    """
    steps = require_int("steps", steps, 1, MOST_STEPS)
    points = require_int("points", points, 1, _MOST_POINTS)
    with running(f, x0, seed=seed) as system, progress("Following the orbit", steps) as tick:
        row = require_int("row", row, 0, system.orbits - 1)
        step, pair, places = _side_by_side(system, row, seed)
        direction = system.mean_direction()
        seen = deque(to_numpy(pair[places] @ direction)[None], maxlen=points + 1)
        taken, diverged = 0, False
        while taken < steps and not diverged:
            leg = [pair]
            for _ in range(min(_STEPS_UNSEEN, steps - taken)):
                leg.append(step(leg[-1]))
            projections = to_numpy(torch.stack([states[places] for states in leg[1:]]) @ direction)
            finite = int(np.append(np.isfinite(projections).all(1), False).argmin())
            pair, taken, diverged = leg[finite], taken + finite, finite < len(projections)
            seen.extend(projections[:finite])
            tick(finite)
    separation = float(torch.dist(*pair[places].cpu().double()))
    orbit, twin = np.array(seen).T
    return Poincare(orbit, twin, separation, taken, diverged)


def _side_by_side(
    system: System, row: int, seed: int
) -> tuple[Callable[[Tensor], Tensor], Tensor, slice]:
    """A step of the starts and their twins in one batch, that batch, and the row's two places."""
    rows = torch.full((1,), row, device="cpu") if system.separable else system.sample(1)
    x = system.start(rows)
    noise = numpy_generator(seed, "twin").standard_normal(tuple(x.shape))
    pair = torch.cat([x, x + TWIN_NOISE * torch.from_numpy(noise).to(x)])
    if system.separable:
        return system.stepper(rows.repeat(2)).step, pair, slice(None)
    step = system.stepper(rows).step
    return lambda both: torch.cat([*map(step, both.chunk(2))]), pair, slice(row, None, len(x))
