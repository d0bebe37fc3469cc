"""Two-point averages of a smooth activation, as power series in the correlation.

With b_n the coefficients of φ'(√q z) in Hermite's polynomials, E φ'(u1) φ'(u2) = Σ b_n² cⁿ
(Mehler), and its integral over c gives E φ(u1) φ(u2) (Price).
"""

from functools import cache

import numpy as np

from eoc.meanfield.activation import Activation

_TERMS = 256
_SPACING = 1 / 16
_Z = np.arange(-12, 12 + _SPACING, _SPACING)
_WEIGHTS = np.exp(-(_Z**2) / 2) * _SPACING / np.sqrt(2 * np.pi)
_TOLERANCE = 1e-11


class Series:
    """For a vector of variances `q`, at which E φ'² is known to be `gain`."""

    def __init__(self, phi: Activation, q: np.ndarray, gain: np.ndarray) -> None:
        values, slopes = phi(np.sqrt(q)[:, None] * _Z)
        with np.errstate(all="ignore"):
            total = slopes**2 @ _WEIGHTS
            self._squares = (slopes @ _projection()) ** 2
            self._left_out = 1 - self._squares.sum(1) / total
            shares = self._squares / np.arange(1, _TERMS + 1)
            # The terms beyond the last make up the rest of φ's variance. They count as one.
            rest = (values - (values @ _WEIGHTS)[:, None]) ** 2 @ _WEIGHTS / q - shares.sum(1)
            shares[:, -1] += np.clip(rest, 0, np.abs(self._left_out) * total / _TERMS)
        # Even nodes get E φ'² right only where the activation is smooth on their scale.
        self._resolved = np.abs(total - gain) < _TOLERANCE * gain
        self._tails = shares[:, ::-1].cumsum(1)[:, ::-1]

    def __call__(self, c: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, ...]:
        """E (φ(u1) - φ(u2))² / 2q(1 - c), E φ'(u1) φ'(u2), and whether both are accurate."""
        powers = np.vander(c, _TERMS, increasing=True)
        missing = np.abs(self._left_out[which] * powers[:, -1])
        return (
            np.einsum("pn,pn->p", self._tails[which], powers),
            np.einsum("pn,pn->p", self._squares[which], powers),
            self._resolved[which] & (missing < _TOLERANCE),
        )


@cache
def _projection() -> np.ndarray:
    """(nodes, terms): the normalised polynomials, times the weights."""
    columns = [np.zeros_like(_Z), _WEIGHTS]
    for n in range(1, _TERMS):
        columns.append((_Z * columns[-1] - (n - 1) ** 0.5 * columns[-2]) / n**0.5)
    return np.stack(columns[1:], axis=1)
