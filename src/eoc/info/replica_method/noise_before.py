"""The observed layer when noise comes before the activation: T = φ(u), u = z + noise.

T reveals u, except on a flat part of φ, which makes an atom, and where φ folds back over values
that it also takes elsewhere. H(T | w) is that of u, less what those two hide, plus E ln |φ'|.
"""

import math
from itertools import pairwise

import numpy as np
import torch
from numpy.polynomial.hermite_e import hermegauss

from eoc.core.errors import EocError
from eoc.info.replica_method.cells import Cells
from eoc.info.replica_method.rules import PANEL, TAIL, graded_breaks
from eoc.info.replica_method.units import Backward, backward, centre_rule
from eoc.meanfield import Activation
from eoc.meanfield.panels import gauss_legendre

_ORDER = 8
_FINEST_PANEL = 1e-6
_MOST_BRANCHES = 40
_BISECTIONS = 55
_HERMITE_NODES, _HERMITE_WEIGHTS = hermegauss(40)


class NoiseBefore:
    """Entropies leave out `offset`, E ln |φ'|, which is None where the slope underflows."""

    def __init__(self, phi: Activation, cells: Cells, q: float, noise_var: float) -> None:
        self._cells, self._q, self._noise_var = cells, q, noise_var
        edges = cells.edges
        # tanh is flat far out too, but only by rounding. A true flat part ends at kinks.
        ends = np.isin(edges, [edges[0], *phi.kinks, edges[-1]])
        flat = (cells.slopes == 0) & ends[:-1] & ends[1:]
        levels = cells.table[flat, cells.table.shape[1] // 2]
        self._flats = np.stack([edges[:-1][flat], edges[1:][flat]])
        self._atoms = (levels[:, None] == np.unique(levels)).astype(float)

        branches = _branches(phi, cells, flat)
        u, weights = _input_rule(phi, cells, branches, q + noise_var)
        sloped = ~flat[edges.searchsorted(u) - 1]
        u, weights = u[sloped], weights[sloped]
        values, slopes = phi(u)
        log_slopes = _log_size(slopes)
        underflows = weights[slopes == 0].sum() > 1e-7
        self.offset = None if underflows else float(weights[slopes != 0] @ log_slopes[slopes != 0])

        # For each u, the points of each branch that give the same output, and their odds.
        twins = _preimages(phi, branches, values)
        own = (branches[0] <= u[:, None]) & (u[:, None] <= branches[1])
        twins = np.where(own, u[:, None], twins)
        exists = ~np.isnan(twins)
        twins = np.where(exists, twins, u[:, None])
        twin_slopes = phi(twins)[1]
        exists &= own | (twin_slopes != 0)
        log_odds = np.where(exists, log_slopes[:, None] - _log_size(twin_slopes), -np.inf)
        folded = (exists.sum(1) > 1) & (slopes != 0)
        self._u, self._weights = u[folded], weights[folded]
        self._gaps, self._log_odds = (twins - u[:, None])[folded], log_odds[folded]

    def observe(self, c: float, order: int) -> tuple[float, Backward]:
        """H(T | w), and the message back."""
        variance = c + self._noise_var
        u_entropy = math.log(2 * math.pi * math.e * variance) / 2
        lost, left = self._flats_hide(c, u_entropy, 2 * order) + self._folds_hide(c)
        return u_entropy - lost, backward(1 - left, left, c, self._noise_var)

    def noise_entropy(self, order: int) -> float:
        """H(T | z)."""
        return self.observe(0.0, order)[0]

    def _flats_hide(self, c: float, u_entropy: float, order: int) -> np.ndarray:
        """The entropy lost, and the share of u's variance left unexplained."""
        if not self._atoms.size:
            return np.zeros(2)
        s = math.sqrt(c + self._noise_var)
        w, weights = centre_rule(self._cells, self._q - c, s, order)
        low, high = (self._flats[:, None, :] - w[:, None]) / s
        at_low, at_high = np.exp(-(np.stack([low, high]) ** 2) / 2) / math.sqrt(2 * math.pi)
        mass = np.maximum(_mass_between(low, high) @ self._atoms, 1e-300)
        first = (at_low - at_high) @ self._atoms
        second = mass + (low * at_low - high * at_high) @ self._atoms
        lost = mass * (u_entropy - 0.5) + second / 2 + mass * np.log(mass)
        left = second - first**2 / mass
        return np.stack([lost, left]).sum(2) @ weights

    def _folds_hide(self, c: float) -> np.ndarray:
        """Likewise. Given u, w is Gaussian, and the twins' odds are exponential in it."""
        if not len(self._u):
            return np.zeros(2)
        s = math.sqrt(c + self._noise_var)
        total = self._q + self._noise_var
        scatter = math.sqrt(max(self._q - c, 0) / total)
        z = (self._u * s / total)[:, None] + scatter * _HERMITE_NODES
        gaps = self._gaps.T[..., None] / s
        logits = self._log_odds.T[..., None] - gaps * (z + gaps / 2)
        top = logits.max(0)
        odds = np.exp(np.maximum(logits - top, -300))
        norm = odds.sum(0)
        mean = (odds * gaps).sum(0) / norm
        left = (odds * (gaps - mean) ** 2).sum(0) / norm
        hidden = np.stack([top + np.log(norm), left])
        return hidden @ _HERMITE_WEIGHTS @ self._weights / _HERMITE_WEIGHTS.sum()


def _mass_between(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Of a standard normal, measured from the nearer tail so that it keeps its digits."""
    ends = np.where(low > 0, [low, high], [-high, -low])
    # torch is loaded already, and scipy.special takes longer to import than a solution takes.
    nearer, further = torch.erfc(torch.from_numpy(ends / math.sqrt(2))).numpy()
    return (nearer - further) / 2


def _log_size(x: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(np.abs(x), 1e-300))


def _branches(phi: Activation, cells: Cells, flat: np.ndarray) -> np.ndarray:
    """The starts and ends of the intervals on which φ is strictly monotone."""
    edges = cells.edges
    direction = np.sign(phi((edges[:-1] + edges[1:]) / 2)[1])
    # Cells that are flat by rounding go with their nearest neighbour towards the middle.
    for k in np.argsort(np.abs(edges[:-1] + edges[1:])):
        if direction[k] == 0 and not flat[k]:
            direction[k] = direction[k - 1 if edges[k] > 0 else min(k + 1, len(flat) - 1)]
    cuts = np.r_[0, np.flatnonzero(np.diff(np.where(flat, 2, direction))) + 1, len(flat)]
    found = [(edges[start], edges[end]) for start, end in pairwise(cuts) if not flat[start]]
    if len(found) > _MOST_BRANCHES:
        raise EocError(f"{phi.name} folds over too often to be integrated. Lower weight_var.")
    return np.reshape(found, (-1, 2)).T


def _preimages(phi: Activation, branches: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Where each branch takes each value: a row for a value, with NaN where it does not."""
    if branches.shape[1] < 2:
        return np.full((len(values), branches.shape[1]), np.nan)
    at_start, at_end = phi(branches)[0]
    row, branch = np.nonzero((values[:, None] - at_start) * (values[:, None] - at_end) < 0)
    (low, high), rising = branches[:, branch], (at_end > at_start)[branch]
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        short = (phi(middle)[0] < values[row]) == rising
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    found = np.full((len(values), branches.shape[1]), np.nan)
    found[row, branch] = (low + high) / 2
    return found


def _input_rule(
    phi: Activation, cells: Cells, branches: np.ndarray, variance: float
) -> tuple[np.ndarray, np.ndarray]:
    """A rule for u ~ N(0, variance), fine where a branch ends and where its twins do."""
    deviation = math.sqrt(variance)
    limit = TAIL * deviation
    ends = np.unique(branches)
    twins = _preimages(phi, branches, phi(ends)[0])
    # Zero too, because the slope of x³ vanishes there without a turn.
    singular = np.unique(np.r_[0.0, ends, twins[~np.isnan(twins)]])
    singular = singular[np.abs(singular) < limit]
    finest = _FINEST_PANEL * deviation * max(1, (len(singular) / 8) ** 3)
    widths = np.append(np.full(len(singular), finest), PANEL * deviation)
    breaks = graded_breaks(-limit, limit, np.append(singular, 0), widths)
    breaks = np.unique(np.clip(np.r_[breaks, singular, cells.edges], -limit, limit))
    u, weights = gauss_legendre(breaks, _ORDER)
    return u, weights * np.exp(-(u**2) / (2 * variance)) / math.sqrt(2 * math.pi * variance)
