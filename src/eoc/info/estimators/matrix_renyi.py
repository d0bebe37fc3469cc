"""Entropies of Gram matrices (Sánchez Giraldo, Rao and Príncipe; Wickstrøm and others)."""

import dataclasses
import math

import numpy as np
from numpy.random import Generator
lazy from scipy.spatial.distance import cdist

from eoc.core.errors import require_int, require_positive
from eoc.info.estimator import Estimator
from eoc.info.result import Information, Verdict
from eoc.info.variables import Classes, Values, Variable
from eoc.info.verdict import tolerance

_NOT_SHANNON = "This is a matrix-based Rényi dependence, not an estimate of Shannon information."


@dataclasses.dataclass(frozen=True, repr=False)
class MatrixRenyi(Estimator):
    """A measure of dependence in bits. It is not an estimate of Shannon information.

    With Gaussian Gram matrices A and B of trace 1, and S(A) = log(Σ eigenvalue^α) / (1 - α), it is
    S(A) + S(B) - S(A∘B). The Gram matrix of classes is 1 within a class and 0 between them.
    Time grows as rows³, or as rows² for α = 2, which needs no eigenvalues.

    Args:
        alpha: The order α; 1 is the von Neumann limit.
        kernel_var: v in exp(-|a - b|² / 2v). By default, half of each variable's total variance.
        max_rows: Beyond this, a random subset of the rows is used, and the result says so.
    """

    alpha: float = 1.01
    kernel_var: float | None = None
    max_rows: int = 2000

    draws_rows = True

    def __post_init__(self) -> None:
        self._settle(
            alpha=require_positive("alpha", self.alpha),
            max_rows=require_int("max_rows", self.max_rows, 2, 20_000),
        )
        if self.kernel_var is not None:
            self._settle(kernel_var=require_positive("kernel_var", self.kernel_var))

    def about_classes(self, x: Values, y: Variable, random: Generator) -> Information:
        reason = _NOT_SHANNON
        if len(x) > self.max_rows:
            reason += f" It used {self.max_rows:,} of the {len(x):,} rows."
            rows = random.choice(len(x), self.max_rows, replace=False)
            x, y = x.take(rows), y.take(rows)
        first, orders = self._gram(x), (np.arange(len(x)), random.permutation(len(x)))
        if isinstance(y, Classes):
            own = (
                self._entropy([first]),
                self._entropy([np.full((1, 1), n, float) for n in y.counts]),
            )
            joint = (self._entropy(_within_classes(first, y.take(order))) for order in orders)
        else:
            second = self._gram(y)
            own = self._entropy([first]), self._entropy([second])
            joint = (self._entropy([first * second[order][:, order]]) for order in orders)
        value, chance = (sum(own) - bits for bits in joint)

        verdict: Verdict = "reliable"
        unclipped = None
        if value < -1e-9:  # Orders other than 1 are not subadditive.
            verdict = "impossible" if value < -tolerance(0) / 2 else verdict
            unclipped = value
            reason += f" The formula gave {value:.3g} bits, which was clipped to 0."
        elif chance > max(tolerance(0), value / 2):
            verdict = "ceiling" if value > min(own) - tolerance(min(own)) else "undersampled"
            reason = (
                f"Shuffled pairs score {chance:.2f} bits, of a ceiling of {min(own):.2f}. "
                f"Use a larger kernel_var, or more rows. {reason}"
            )
        return Information(
            max(value, 0.0),
            str(self),
            verdict,
            reason,
            kind="not Shannon",
            ceiling=min(own),
            unclipped=unclipped,
        )

    about_values = about_classes

    def _gram(self, variable: Values) -> np.ndarray:
        mean, variance = variable.moments
        kernel_var = self.kernel_var or float(variance.sum()) / 2 or 1.0
        rows = (variable.array - mean) / math.sqrt(kernel_var)
        half_squares = np.einsum("ij,ij->i", rows, rows) / 2
        if half_squares.max() > 1e8:  # The product below would cancel to nothing.
            return np.exp(cdist(rows, rows, "sqeuclidean") / -2)
        exponent = rows @ rows.T
        exponent -= half_squares
        exponent -= half_squares[:, None]
        return np.exp(exponent, out=exponent)

    def _entropy(self, blocks: list[np.ndarray]) -> float:
        """Of the matrix with these blocks on its diagonal, once its trace is brought to 1."""
        trace = sum(block.trace() for block in blocks)
        if self.alpha == 2:
            return -math.log2(sum(np.vdot(block, block) for block in blocks) / trace**2)
        weights = np.sort(np.concatenate([np.linalg.eigvalsh(block) for block in blocks]))
        # What lies below rounding would dominate the sum at orders under 1.
        weights = weights[weights > weights[-1] * trace * 1e-15] / trace
        if self.alpha == 1:
            return float(-weights @ np.log2(weights))
        spread = math.log2(np.sum((weights / weights[-1]) ** self.alpha))
        return (self.alpha * math.log2(weights[-1]) + spread) / (1 - self.alpha)


def _within_classes(gram: np.ndarray, classes: Classes) -> list[np.ndarray]:
    """All that is left of a Gram matrix after its product with that of the classes."""
    return [gram[np.ix_(rows, rows)] for rows in classes.members()]
