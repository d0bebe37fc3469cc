"""How many orbits to follow, and for how long. Every choice goes by size, never by timing."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from eoc.core.progress import progress
from eoc.core.seeds import numpy_generator
from eoc.dynamics.phases import UNDECIDED
from eoc.dynamics.record import Orbits
from eoc.dynamics.runs import Outcome, Run, batches_of, require_few_enough
from eoc.dynamics.system import System
from eoc.dynamics.verdicts import Verdict, judge

NORM_PRECISION = 0.014
_SMALL_STATE = 256
_MULTIPLICATIONS_A_STEP = 2_600_000
_FEWEST_ORBITS, _MOST_JOINING = 3, 100_000
_MOST_UNDECIDED = 0.25

Finish = Callable[[Run], None]


def run_for(
    system: System,
    rows: Tensor,
    k: int,
    steps: int,
    burn_in: int,
    seed: int,
    finish: Finish | None = None,
) -> Outcome:
    """Follow these orbits for a fixed time. With `finish`, sample the Jacobian norm too."""
    require_few_enough(system, len(rows))
    batches = batches_of(system, rows, k)
    every = None if finish is None else _norm_spacing(system, steps)
    outcomes = []
    with progress("Following orbits", len(batches) * (burn_in + steps)) as tick:
        for batch in batches:
            run = Run(system, Orbits(system, batch, k, seed, len(rows)), tick)
            run.expect(burn_in + steps)
            run.burn(burn_in)
            run.measure(steps, every)
            outcomes.append(run.outcome())
            if finish is not None:
                finish(run)
    return Outcome.join(outcomes)


def _norm_spacing(system: System, steps: int) -> int:
    """The norm varies most from step to step in few dimensions, where it is also cheapest."""
    if system.size <= 4:
        return max(1, steps // 4096)
    costly = _FEWEST_ORBITS * system.cost()[0] > _MULTIPLICATIONS_A_STEP
    return max(16 if costly else 4, steps // 128)


def shuffled_rows(system: System, seed: int) -> Tensor:
    """The orbits in an order whose every beginning is a fair sample."""
    if not system.separable:
        return system.sample(system.orbits)
    return torch.from_numpy(numpy_generator(seed, "order").permutation(system.orbits))


@dataclass(frozen=True)
class UntilPrecise:
    """Run in rounds, each a third longer in all, until the estimates and the phase have settled.

    Without `burn_in`, the first third of the time so far counts as the transient.
    """

    system: System
    burn_in: int | None
    precision: float
    max_steps: int | None
    seed: int
    twins: Finish

    def __call__(self, rows: Tensor, take_all: bool) -> tuple[Outcome, Verdict]:
        system = self.system
        require_few_enough(system, len(rows) if take_all else 0)
        count = max(int(_MULTIPLICATIONS_A_STEP / system.cost()[0]), _FEWEST_ORBITS)
        rows = rows if take_all or not system.separable else rows[:_MOST_JOINING]
        first = batches_of(system, rows[:count] if system.separable else rows, 1)[0]
        small = system.size <= _SMALL_STATE
        most = self.max_steps or (20_000 if small else 2_000)
        rounds = [
            (min(max(336 if small else 64, 256 // len(first)), most), _norm_spacing(system, 0))
        ]
        with progress("Following orbits", None) as tick:
            run = self._begin(first, *rounds[0], tick)
            # Stopping at the first small error picks lucky runs, unless several orbits steady it.
            passes, needed = 0, 1 if len(first) >= _FEWEST_ORBITS else 2
            while True:
                outcome = run.outcome()
                verdict = judge(outcome, driven=False)
                window, every = rounds[-1]
                passes = passes + 1 if self._long_enough(verdict) else 0
                if window >= most or passes == needed:
                    break
                rounds.append((min(window + 8 * -(-window // 24), most), _respaced(every, verdict)))
                self._extend(run, window, *rounds[-1])

            # Orbits that disagree with each other call for more orbits, not more steps.
            while len(outcome.rows) < len(rows) and (take_all or not self._wide_enough(verdict)):
                more = batches_of(system, rows[len(outcome.rows) : 3 * len(outcome.rows)], 1)[0]
                run = self._begin(more, *rounds[0], tick)
                for (window, _), following in pairwise(rounds):
                    self._extend(run, window, *following)
                outcome = Outcome.join([outcome, run.outcome()])
                verdict = judge(outcome, driven=False)
        return outcome, verdict

    def _begin(self, rows: Tensor, window: int, every: int, tick: Callable[[int], None]) -> Run:
        run = Run(self.system, Orbits(self.system, rows, 1, self.seed), tick)
        burn_in = window // 2 if self.burn_in is None else self.burn_in
        run.expect(burn_in + window)
        run.burn(burn_in)
        run.measure(window, every)
        self.twins(run)
        return run

    def _extend(self, run: Run, window: int, longer: int, every: int) -> None:
        forgotten = (longer - window) // 2 if self.burn_in is None else 0
        run.expect(longer)
        run.measure(longer - window + forgotten, every, keep=longer)

    def _long_enough(self, verdict: Verdict) -> bool:
        counts = verdict.counts[0]
        if not counts.any():
            return True
        # Where steps are dear, it is enough that the undecided could not change the phase.
        second, first = np.sort(np.delete(counts, UNDECIDED))[-2:]
        safe = self.system.size > _SMALL_STATE and first > second + counts[UNDECIDED]
        if not safe and counts[UNDECIDED] > _MOST_UNDECIDED * counts.sum():
            return False
        goals = ((verdict.exponents, self.precision), (verdict.log_norm, NORM_PRECISION))
        return all(
            mean.stderr.item() <= goal or mean.in_time.item() <= goal / 3 for mean, goal in goals
        )

    def _wide_enough(self, verdict: Verdict) -> bool:
        decided = np.delete(verdict.counts[0], UNDECIDED)
        if not verdict.counts.any() or 3 * decided.max() < 2 * decided.sum():
            return False
        goals = ((verdict.exponents, self.precision), (verdict.log_norm, NORM_PRECISION))
        return not any(goal < mean.stderr.item() < float("inf") for mean, goal in goals)


def _respaced(every: int, verdict: Verdict) -> int:
    """Sample the norm more often while it is the less precise, and less often once it is not."""
    error = verdict.log_norm.stderr.item()
    if error > NORM_PRECISION:
        return max(min(every, 2), every // 2)
    return min(2 * every, 32) if error < NORM_PRECISION / 2 else every
