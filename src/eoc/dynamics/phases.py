"""Name each orbit's phase from what it did and from its exponent, never from the Jacobian norm."""

from dataclasses import dataclass

import numpy as np

from eoc.dynamics.record import SKETCH_SIZE, Record
from eoc.dynamics.statistics import Batches, pool

# From order to chaos. A monitor stores a phase as its place here, so the order is fixed.
PHASES = (
    "fixed_point",
    "synchronised",
    "periodic",
    "quasiperiodic",
    "undecided",
    "chaotic",
    "divergent",
)
FIXED, SYNCHRONISED, PERIODIC, QUASIPERIODIC, UNDECIDED, CHAOTIC, DIVERGENT = range(len(PHASES))
# An orbit that sits exactly on an unstable cycle, which only rounding or its start can do.
UNCOUNTED = len(PHASES)

# A tangent on a torus stays within a bounded factor. Growth by more nats than this is chaos.
_BOUNDED_NATS = 5.0
# The weakest exponent that is told from zero.
_RESOLUTION = 0.005
# How close to its cycle an orbit must be, relative to its size. In few dimensions, intermittent
# chaos imitates a cycle far more closely.
_CLOSE, _CLOSE_IN_FEW_DIMENSIONS = 1e-4, 1e-6
_SHORT_LAGS = 16
_ORBITS_AT_ONCE = 2048


@dataclass(frozen=True)
class OrbitStatus:
    """What is known of each orbit beside its record.

    Attributes:
        escaped: it passed the ceiling, overflowed or became NaN.
        first_size: its largest coordinate at the start.
        epsilon: the precision that the map ran in.
    """

    escaped: np.ndarray
    first_size: np.ndarray
    epsilon: float


def classify(
    record: Record, status: OrbitStatus, groups: int, driven: bool
) -> tuple[np.ndarray, ...]:
    """Each orbit's phase and its period (0 for none), as (groups, orbits of one map)."""
    steps = int(record.lengths.sum())
    growth = Batches.of(record.growth[..., 0], record.lengths)
    rate, error = growth.mean(), np.nan_to_num(growth.stderr(), posinf=np.inf) + 8 * status.epsilon
    phase: np.ndarray = np.full(len(rate), UNDECIDED)
    period: np.ndarray = np.zeros(len(rate), int)

    swelling, divergent = _swelling(record, status, rate > -3 * error)
    phase[divergent] = DIVERGENT
    if driven:
        phase[~divergent & (rate < -3 * error)] = SYNCHRONISED
    else:
        late = growth.mean(0.75)
        _name_cycles(record, status, np.maximum(rate, late), error, phase, period)
        flat = np.abs(rate) <= np.minimum(3 * error, min(_BOUNDED_NATS / steps, _RESOLUTION))
        for suspects in _in_parts((phase == UNDECIDED) & flat & ~swelling):
            phase[suspects[_winds_evenly(record.tail[:, suspects], steps)]] = QUASIPERIODIC

    wandering = (phase == UNDECIDED) & ~swelling & np.isfinite(rate)
    phase[wandering & _is_chaotic(rate, error, steps)] = CHAOTIC
    if len(phase) > groups:
        grouped = wandering.reshape(groups, -1)
        phase[_like_a_chaotic_ensemble(growth, error, grouped, steps)] = CHAOTIC
    return phase.reshape(groups, -1), period.reshape(groups, -1)


def _in_parts(chosen: np.ndarray) -> list[np.ndarray]:
    """The numbers of the chosen orbits, so few at a time that copies of their tails stay small."""
    numbers = np.flatnonzero(chosen)
    return [numbers[at : at + _ORBITS_AT_ONCE] for at in range(0, len(numbers), _ORBITS_AT_ONCE)]


def _like_a_chaotic_ensemble(
    growth: Batches, error: np.ndarray, wandering: np.ndarray, steps: int
) -> np.ndarray:
    """Orbits that wander like the rest of their group share their evidence.

    Judged alone, only those that happened to stretch most would pass, and their mean exponent
    would be too high.
    """
    grouped = Batches(growth.rates.reshape(-1, *wandering.shape), growth.weights)
    ensemble, error = pool(grouped, wandering, 0.0), error.reshape(wandering.shape)
    mean, mean_error = ensemble.value[:, None], ensemble.stderr[:, None]
    typical = np.where(wandering, error, 0).sum(1, keepdims=True) / wandering.sum(1, keepdims=True)
    alike = grouped.mean() > mean - 4 * np.maximum(error, typical)
    return (wandering & alike & _is_chaotic(mean, mean_error, steps)).ravel()


def _is_chaotic(rate: np.ndarray, error: np.ndarray, steps: int) -> np.ndarray:
    return (rate > 3 * error) & (rate * steps > _BOUNDED_NATS)


def _swelling(
    record: Record, status: OrbitStatus, not_contracting: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Which orbits are still growing steadily, and which have grown beyond doubt."""
    ends = np.cumsum(record.lengths)
    marks = np.searchsorted(ends, np.linspace(ends[0], ends[-1], 5))
    if len(np.unique(marks)) < len(marks):
        return np.zeros_like(status.escaped), status.escaped
    sizes = record.log_size[marks]
    lowest, highest = record.log_size.min(0), record.log_size.max(0)
    rise = sizes[-1] - sizes[0]
    # Chaos of large amplitude can rise five times running, but seldom from its least to its most.
    extreme = (sizes[0] - lowest <= rise / 20) & (highest - sizes[-1] <= rise / 20)
    swelling = (np.diff(sizes, axis=0) > 0).all(0) & extreme & (rise > np.log(2))
    gain = sizes[-1] - np.log(np.maximum(status.first_size, 1))
    slopes = np.diff(np.exp(sizes - sizes[-1]), axis=0) / np.diff(ends[marks])[:, None]
    unchecked = swelling & (slopes[-1] > 0.8 * slopes[0]) & not_contracting
    # A residual stream grows only linearly, so time can stand in for size.
    linear = (slopes.max(0) < 1.5 * slopes.min(0)) & (ends[-1] >= 256)
    far = ((gain > np.log(1e4)) & (rise > np.log(30))) | (linear & (gain > np.log(10)))
    return swelling, status.escaped | (unchecked & far)


def _name_cycles(
    record: Record,
    status: OrbitStatus,
    rate: np.ndarray,
    error: np.ndarray,
    phase: np.ndarray,
    period: np.ndarray,
) -> None:
    """Mark the orbits that have reached a fixed point or a cycle."""
    tail = record.tail
    if len(tail) < 2:
        return
    size = np.exp(record.log_size[-1])
    # An orbit that falls to zero is measured against where it came from.
    scale = np.maximum(size, np.minimum(status.first_size, 1))
    few = tail.shape[2] < SKETCH_SIZE and status.epsilon < 1e-10
    reach = scale * (_CLOSE_IN_FEW_DIMENSIONS if few else _CLOSE)
    unnamed, repelled = phase == UNDECIDED, rate > 3 * error
    for suspects in _in_parts(unnamed & repelled):
        phase[suspects[_gaps(tail.take(suspects, axis=1)).min(0) == 0]] = UNCOUNTED

    # Most cycles are short and have closed to within rounding, which a few lags show.
    short = tail[-_SHORT_LAGS - 1 :]
    exact = _gaps(short).min(0) <= 16 * status.epsilon * size
    for chosen, states in ((exact, short), (~exact, tail)):
        for at in _in_parts(chosen & unnamed & ~repelled):
            gaps = _gaps(states.take(at, axis=1))
            period[at] = _periods(gaps, rate[at], size[at], reach[at], status.epsilon)
    period[unnamed & (size < 1e-14 * scale) & (rate < 0)] = 1
    phase[period > 0] = np.where(period[period > 0] == 1, FIXED, PERIODIC)


def _periods(
    gaps: np.ndarray, rate: np.ndarray, size: np.ndarray, reach: np.ndarray, epsilon: float
) -> np.ndarray:
    """Each orbit's period, or 0.

    A gap that closes slowly hides a longer way still to go. A flip or a spiral also returns
    closely after a few steps, so the period is the first lag whose gap that way could close.
    """
    contraction = np.where(rate < 0, -rate, 0.0)
    lags = np.arange(1, len(gaps) + 1)[:, None]
    ways = gaps / np.minimum(lags * contraction, 1)
    remaining = np.fmin.reduce(ways, axis=0, initial=np.inf)
    converging = remaining <= reach
    rounding = 16 * epsilon * size / np.where(converging, np.clip(contraction, 1e-4, 1), 1)
    within = gaps <= np.where(converging, 30 * remaining, 0) + rounding
    lag = within.argmax(0)
    orbit, twice = np.arange(len(lag)), np.minimum(2 * lag + 1, len(gaps) - 1)
    # Short of rounding, one close return may be chance.
    repeated = (twice == 2 * lag + 1) & (gaps[twice, orbit] <= 30 * reach)
    settled = (gaps[lag, orbit] <= rounding) | (repeated & (ways[lag, orbit] <= reach))
    closed = within.any(0) & settled & (gaps[lag, orbit] <= reach)
    return np.where(closed, lag + 1, 0)


def _gaps(tail: np.ndarray) -> np.ndarray:
    """The distance from the last state to the one 1, 2, ... steps before it."""
    gaps = tail[-2::-1] - tail[-1]
    np.abs(gaps, out=gaps)
    return gaps[..., 0] if gaps.shape[2] == 1 else gaps.max(2)


def _winds_evenly(tail: np.ndarray, steps: int) -> np.ndarray:
    """Which orbits have gone round many times, at a steady amplitude, without nearly closing."""
    if steps < 1 / _RESOLUTION:
        return np.zeros(tail.shape[1], bool)
    gaps = _gaps(tail)
    width = gaps.max(0)
    crossings = np.diff(gaps > width / 2, axis=0).sum(0)
    turns = (crossings >= 3) & (crossings * steps >= 32 * len(tail))
    early, late = (np.ptp(half, axis=0).sum(1) for half in np.array_split(tail, 2))
    steady = np.abs(late / early - 1) < 0.03 * max(1, steps / (4 * len(tail)))
    # Near the ghost of a cycle an orbit creeps, and would not get round in the time observed.
    lags = np.arange(1, min(32, steps // 16) + 1)[:, None]
    moving = (gaps[: len(lags)] * steps / lags).min(0) > width / 2
    return turns & steady & moving


def commonest(phase: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each group, the commonest phase, and the count of every phase."""
    counts = (phase[..., None] == np.arange(len(PHASES))).sum(1)
    return np.where(counts.any(1), ranked(counts)[:, 0], UNDECIDED), counts


def ranked(counts: np.ndarray) -> np.ndarray:
    """The phases by falling count. "synchronised" and then "undecided" give way in a tie."""
    handicap = np.zeros(len(PHASES), int)
    handicap[[SYNCHRONISED, UNDECIDED]] = 1, 2
    return np.argsort(handicap - 3 * counts, kind="stable")
