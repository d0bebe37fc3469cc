"""From a run's record to phases and estimates, the same for both paths."""

from dataclasses import dataclass

import numpy as np

from eoc.dynamics.phases import UNCOUNTED, classify, commonest
from eoc.dynamics.runs import Outcome
from eoc.dynamics.statistics import Batches, Pooled, pool


@dataclass(frozen=True)
class Verdict:
    """One entry for each group of orbits: one map, or one value of a parameter.

    Attributes:
        phases: each orbit's own, (groups, orbits).
        counts: the orbits in each phase, (groups, phases).
        members: the orbits that the estimates cover, (groups, orbits).
        period: the commonest among them, or 0.
        exponents: (k, groups).
    """

    phase: np.ndarray
    phases: np.ndarray
    counts: np.ndarray
    members: np.ndarray
    period: np.ndarray
    exponents: Pooled
    log_norm: Pooled


def judge(outcome: Outcome, driven: bool, groups: int = 1) -> Verdict:
    record, epsilon = outcome.record, outcome.status.epsilon
    with np.errstate(all="ignore"):  # Dead and divergent orbits bring infinities.
        phases, periods = classify(record, outcome.status, groups, driven)
        phase, counts = commonest(phases)
        members = phases == np.where(counts.any(1), phase, UNCOUNTED)[:, None]
        # An orbit with no finite exponent must not spoil those that have one.
        measured = members & ~outcome.unmeasured.reshape(groups, -1)
        members = np.where(measured.any(1, keepdims=True), measured, members)

        def pooled(totals: np.ndarray) -> Pooled:
            totals = np.where(outcome.unmeasured, np.inf, totals)
            by_group = totals.reshape(*totals.shape[:-1], groups, -1)
            return pool(Batches.of(by_group, record.lengths), members, 4 * epsilon)

        exponents = pooled(record.growth.transpose(0, 2, 1))
        # In one dimension the norm is the stretch, which is known at every step.
        scalar = outcome.states.shape[1] == 1
        log_norm = exponents if scalar else pooled(record.log_norm * record.lengths[:, None])
    return Verdict(phase, phases, counts, members, _mode(periods, members), exponents, log_norm)


def _mode(periods: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Each row's commonest value among its members."""
    if periods.shape[1] == 1:
        return periods[:, 0]
    values = np.unique(periods)
    votes = np.stack([(members & (periods == value)).sum(1) for value in values])
    return values[votes.argmax(0)]
