"""Means of correlated series over time and orbits, with standard errors that cover the truth."""

from dataclasses import dataclass

import numpy as np

_FEW_BATCHES, _MANY_BATCHES = 8, 16
_STEPS_FOR_MANY_BATCHES, _STEPS_FOR_A_LONE_ORBIT = 2048, 256


@dataclass(frozen=True)
class Batches:
    """A series' means over long blocks of time, which are nearly independent.

    Attributes:
        rates: (batches, ...).
        weights: each batch's share of the steps.
    """

    rates: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, totals: np.ndarray, lengths: np.ndarray) -> Batches:
        """From each block's total, (blocks, ...)."""
        steps = lengths.sum()
        # A lone orbit has no others to check its scatter against, so it needs more batches.
        lone = totals.shape[-1] == 1 and steps >= _STEPS_FOR_A_LONE_ORBIT
        count = _MANY_BATCHES if lone or steps >= _STEPS_FOR_MANY_BATCHES else _FEW_BATCHES
        batch = ((np.cumsum(lengths) - lengths / 2) * count / steps).astype(int)
        firsts = np.flatnonzero(np.diff(batch, prepend=-1))
        spans = np.add.reduceat(lengths, firsts)
        sums = np.add.reduceat(totals, firsts) if len(firsts) < len(lengths) else totals
        return cls(sums / spans.reshape(-1, *[1] * (totals.ndim - 1)), spans / steps)

    def mean(self, start: float = 0.0, stop: float = 1.0) -> np.ndarray:
        """The mean between two fractions of the time."""
        count = len(self.weights)
        first = min(int(start * count), count - 1)
        part = slice(first, max(int(stop * count), first + 1))
        weights = self.weights[part]
        return np.einsum("b,b...->...", weights / weights.sum(), self.rates[part])

    def paired(self) -> Batches:
        """Half as many batches, twice as long."""
        firsts = np.arange(0, len(self.weights), 2)
        weights = np.add.reduceat(self.weights, firsts)
        shape = (-1, *[1] * (self.rates.ndim - 1))
        sums = np.add.reduceat(self.rates * self.weights.reshape(shape), firsts)
        return Batches(sums / weights.reshape(shape), weights)

    def stderr(self) -> np.ndarray:
        """From the batches' scatter, widened as Student's t is for so few of them."""
        freedom = len(self.weights) - 1
        if freedom == 0:
            return np.full(self.rates.shape[1:], np.inf)
        deviations = self.rates - self.mean()
        variance = np.einsum("b,b...,b...->...", self.weights, deviations, deviations) / freedom
        return np.sqrt(variance) * (1 + 1.45 / freedom)


@dataclass(frozen=True)
class Pooled:
    """A mean over orbits and time. `in_time` is the part of the error that more steps remove."""

    value: np.ndarray
    stderr: np.ndarray
    in_time: np.ndarray


def pool(batches: Batches, members: np.ndarray, rounding: float) -> Pooled:
    """The mean over the orbits that are `members`, along the last axis.

    The error is the larger of two. Scatter between orbits holds however long their memory is, but
    misses whatever they share, such as one attractor or one drive. Scatter over time catches that.
    A drift beyond the noise is a transient that has not ended, and is added.
    """
    count = members.sum(-1)
    share = np.maximum(count, 1)
    together = Batches(np.where(members, batches.rates, 0).sum(-1) / share, batches.weights)
    value, over_time = together.mean(), together.stderr()
    if members.size == 1 and len(batches.weights) > _FEW_BATCHES:
        over_time = np.maximum(over_time, together.paired().stderr())
    spread = np.where(members, batches.mean() - value[..., None], 0)
    between = np.sqrt((spread**2).sum(-1) / (share * np.maximum(count - 1, 1)))

    jitter = np.diff(together.rates, axis=0)
    noise_squared = (jitter**2).sum(0) / (2 * max(len(jitter), 1) * len(batches.weights))
    drift = together.mean(0.5) - together.mean(0, 0.5)
    # The halves' difference has twice the mean's error; allow three of its own.
    transient = np.maximum(drift**2 - 36 * noise_squared, 0)
    in_time = np.sqrt(over_time**2 + transient) + rounding * (1 + np.abs(value))
    stderr = np.maximum(in_time, between)
    # A tangent that died has died for certain; one that overflowed tells nothing.
    finite, dead = np.isfinite(value), value == -np.inf
    otherwise = np.where(dead, 0.0, np.inf)
    return Pooled(
        np.where(finite | dead, value, np.inf),
        np.where(finite, stderr, otherwise),
        np.where(finite, in_time, 0.0),
    )
