"""`find_edge`: the parameter value where order gives way to chaos or divergence."""

from typing import Any

import numpy as np

from eoc.core.errors import EocError, require_positive
from eoc.core.estimate import Estimate
from eoc.core.result import Result, record
from eoc.core.seeds import DEFAULT_SEED
from eoc.dynamics.maps import ScaledWeights
from eoc.dynamics.states import Layout, as_real_tensor
from eoc.dynamics.sweep import bifurcation

_UNSTABLE = ("chaotic", "divergent")
_SMALL_STATE = 12
_MOST_ROUNDS = 40


@record
class Edge(Result):
    """Where the first chaotic or divergent value was found, coming from the ordered end.

    Attributes:
        value: the middle of the last bracket, with half its width as the error.
        ordered, unstable: the bracket's ends.
        before, after: the phases there.
    """

    value: Estimate[float]
    ordered: float
    unstable: float
    before: str
    after: str
    steps: int

    def summary(self) -> str:
        return (
            f"Edge at {self.value}\n"
            f"  {self.before} at {self.ordered:.8g}, {self.after} at {self.unstable:.8g}; "
            f"{self.steps:,} steps a value"
        )


def find_edge(
    f: Any,
    x0: Any,
    low: float,
    high: float,
    *,
    tolerance: float | None = None,
    steps: int | None = None,
    seed: int = DEFAULT_SEED,
) -> Edge:
    """Search between two parameter values, one ordered and the other chaotic or divergent.

    Each round sweeps the bracket and keeps the first change from its ordered end, so windows of
    order inside chaos do not mislead it. Undecided values stay inside the bracket.

    Args:
        f, x0: as for `bifurcation`.
        low, high: the ends of the search. Either may be the ordered one.
        tolerance: the bracket's width to stop at. By default 1e-5 of the range, or 1e-2 of it for
            states of over 12 coordinates.
        steps: for each value. By default 20,000, or 1,000 for such states. Chaos weaker than
            5 / steps is not seen.
        seed: for the first tangents.
    """
    low, high = as_real_tensor("low and high", [low, high]).tolist()
    if not low < high:
        raise EocError(f"low must be below high, but they are {low:g} and {high:g}.")
    small = Layout.of(x0)[1].shape[1] <= _SMALL_STATE
    steps = (20_000 if small else 1_000) if steps is None else steps
    if tolerance is None:
        tolerance = (high - low) * (1e-5 if small else 1e-2)
    tolerance = require_positive("tolerance", tolerance)
    count = 126 if small and not isinstance(f, ScaledWeights) else 3

    def phases_at(values: np.ndarray) -> list[str]:
        return bifurcation(f, x0, values, steps=steps, burn_in=steps // 2, seed=seed).phase.tolist()

    values = np.linspace(low, high, count + 2)
    phases = phases_at(values)
    if phases[0] in _UNSTABLE:
        values, phases = values[::-1], phases[::-1]
    bracket = _first_change(phases)
    if bracket is None:
        raise EocError(
            f"There is no edge to find from {low:g} to {high:g}: the ends are {phases[0]} and "
            f"{phases[-1]}. Give one end that is ordered, and one that is chaotic or divergent."
        )
    for _ in range(_MOST_ROUNDS):
        i, j = bracket
        if abs(values[j] - values[i]) <= tolerance or j - i > (count + 1) / 2:
            break
        values = np.linspace(values[i], values[j], count + 2)
        phases = [phases[i], *phases_at(values[1:-1]), phases[j]]
        bracket = _first_change(phases) or (0, count + 1)
    i, j = bracket
    ordered, unstable = float(values[i]), float(values[j])
    middle = Estimate((ordered + unstable) / 2, abs(unstable - ordered) / 2)
    return Edge(middle, ordered, unstable, phases[i], phases[j], int(steps))


def _first_change(phases: list[str]) -> tuple[int, int] | None:
    """The places of the first unstable value, and of the last ordered one before it."""
    j = next((j for j, phase in enumerate(phases) if phase in _UNSTABLE), 0)
    ordered = [i for i in range(j) if phases[i] != "undecided"]
    return (ordered[-1], j) if ordered else None
