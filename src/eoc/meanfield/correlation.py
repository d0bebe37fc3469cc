"""The correlation map C(c) = (weight_var E φ(u1) φ(u2) + bias_var) / q*, and its fixed point."""

from typing import Any

import numpy as np

from eoc.meanfield.activation import Activation
from eoc.meanfield.moments import SMALLEST_Q
from eoc.meanfield.panels import DEVIATIONS, gauss_legendre
from eoc.meanfield.point import EDGE_WIDTH
from eoc.meanfield.roots import find_roots
from eoc.meanfield.series import Series

POINTS_AT_ONCE = 256

_ORDER = 10
_NODES_AT_ONCE = 2**16


class CorrelationStep:
    """One layer's effect on the correlation of two inputs of variance q, at each of some points.

    Where q is zero or infinite, this is the limit as the variance vanishes or grows.
    """

    def __init__(
        self, phi: Activation, weight_var: Any, bias_var: Any, q: Any, dropout: float
    ) -> None:
        weight_var, bias_var, q = np.atleast_1d(weight_var, bias_var, q)
        self._phi = phi
        self._q = np.clip(q, SMALLEST_Q, phi.moments.largest_q)
        averages = phi.moments(self._q)
        signal = weight_var * self._q * averages.ratio / (1 - dropout)
        variance = np.where(signal + bias_var > 0, signal + bias_var, 1.0)
        self._scale = weight_var * self._q / variance
        # Two inputs draw different masks, so even equal inputs part.
        self._dropout_gap = dropout * signal / variance
        self._slope_at_one = self._scale * averages.gain
        if np.isinf(q).any() and np.isfinite((far := phi.moments(np.inf)).gain):
            self._slope_at_one[np.isinf(q)] = (1 - dropout) * far.gain / far.ratio
        self._series = Series(phi, self._q, averages.gain)

    def __call__(self, gap: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """1 - C(c) and C'(c) of the points numbered `which`, each at its c = 1 - gap."""
        spread, gain, accurate = self._series(1 - gap, which)
        for i in np.flatnonzero(~accurate & (gap > 0)):
            spread[i], gain[i] = _by_quadrature(self._phi, self._q[which[i]], gap[i])
        scale = self._scale[which]
        return (
            self._dropout_gap[which] + np.where(gap > 0, scale * gap * spread, 0),
            np.where(gap > 0, scale * gain, self._slope_at_one[which]),
        )

    def fixed_points(self) -> tuple[np.ndarray, np.ndarray]:
        """Each point's c* that attracts, and C'(c*)."""
        dropped = self._dropout_gap > 0
        parting = np.flatnonzero(dropped | (self._slope_at_one > 1 + EDGE_WIDTH))

        # In the root of the gap, which is smooth at a kink; and with the root at c = 1 divided out.
        def excess(root: np.ndarray, which: Any = slice(None)) -> np.ndarray:
            gap, points = root**2, parting[which]
            return (self(gap, points)[0] - gap) / np.where(dropped[points], 1, gap)

        at_one = np.where(dropped, self._dropout_gap, self._slope_at_one - 1)[parting]
        ends, gaps = np.ones(len(parting)), np.zeros(len(dropped))
        gaps[parting] = find_roots(excess, (0 * ends, ends), (at_one, excess(ends)), 1e-10) ** 2
        return 1 - gaps, self(gaps, np.arange(len(gaps)))[1]


def _by_quadrature(phi: Activation, q: float, gap: float) -> tuple[float, float]:
    """The two averages of `Series`, for any activation.

    u1 and u2 are a shared part of variance |c| q plus independent parts. Averaging over those
    first gives a sum of squares, which keeps its digits as c nears 1.
    """
    own = np.sqrt(q * min(gap, 2 - gap))
    shared, weights = _shared_rule(phi, np.sqrt(q * abs(1 - gap)), own)
    mean, variance, slope = _smoothed(phi, shared, own)
    # The rule is symmetric, so reversing it gives the partner of a negative correlation.
    partner = slice(None, None, 1 if gap <= 1 else -1)
    distance = weights @ (variance + (mean - mean[partner]) ** 2 / 2)
    return distance / (q * gap), weights @ (slope * slope[partner])


def _shared_rule(phi: Activation, deviation: float, blur: float) -> tuple[np.ndarray, np.ndarray]:
    if deviation == 0:
        return np.zeros(1), np.ones(1)
    limit = deviation * DEVIATIONS[-1]
    blurred_kinks = np.ravel(phi.kinks[:, None] + blur * DEVIATIONS)
    breaks = np.r_[deviation * DEVIATIONS, phi.knots, blurred_kinks]
    x, weights = gauss_legendre(np.unique(np.clip(breaks, -limit, limit)), _ORDER)
    weights *= np.exp(-((x / deviation) ** 2) / 2)
    return x, weights / weights.sum()


def _smoothed(phi: Activation, centres: np.ndarray, deviation: float) -> np.ndarray:
    """The mean and variance of φ, and the mean of φ', under Gaussian noise about each centre."""
    if deviation == 0:
        values, slopes = phi(centres)
        return np.stack([values, np.zeros_like(values), slopes])
    limit = DEVIATIONS[-1]
    first, last = phi.knots.searchsorted([centres - limit * deviation, centres + limit * deviation])
    nearby = np.arange((last - first).max())
    rows = max(1, _NODES_AT_ONCE // (_ORDER * (len(nearby) + len(DEVIATIONS))))
    parts = []
    for start in range(0, len(centres), rows):
        centre = centres[start : start + rows, None]
        knots = phi.knots.take(first[start : start + rows, None] + nearby, mode="clip")
        knots = np.clip((knots - centre) / deviation, -limit, limit)
        breaks = np.sort(np.hstack([knots, np.tile(DEVIATIONS, (len(centre), 1))]))
        z, weights = gauss_legendre(breaks, _ORDER)
        weights *= np.exp(-(z**2) / 2)
        weights /= weights.sum(1, keepdims=True)
        values, slopes = phi(centre + deviation * z)
        mean = (weights * values).sum(1)
        variance = (weights * (values - mean[:, None]) ** 2).sum(1)
        parts.append([mean, variance, (weights * slopes).sum(1)])
    return np.hstack(parts)
