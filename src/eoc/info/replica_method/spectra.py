"""Weight matrices, as the replica formula sees them: by their shape and singular values alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from eoc.core.errors import EocError


class Shares(NamedTuple):
    """θ, 1 - θ and 1 - αθ, each found without cancellation."""

    theta: float
    unseen_outputs: float
    unseen_inputs: float


@dataclass(frozen=True)
class Gaussian:
    """Independent entries. `alpha` is outputs over inputs; `gain` is the mean squared row norm."""

    alpha: float
    gain: float

    def shares(self, s: float) -> Shares:
        alpha, t = self.alpha, s / self.gain
        theta = 2 / (
            1 + alpha + t + math.sqrt(t) * math.sqrt(t + 2 + 2 * alpha + (1 - alpha) ** 2 / t)
        )
        # The two complements differ by (α - 1) θ, and their product is t θ.
        gap = abs(alpha - 1) * theta
        larger = (gap + math.sqrt(gap**2 + 4 * t * theta)) / 2
        smaller = t * theta / larger
        return Shares(theta, larger, smaller) if alpha > 1 else Shares(theta, smaller, larger)

    def potential(self, x: float, shares: Shares) -> float:
        return self.alpha * self.gain * x


@dataclass(frozen=True)
class Spectrum:
    """The squared singular values of a matrix, min(outputs, inputs) of them or one for all."""

    alpha: float
    squares: np.ndarray

    @property
    def gain(self) -> float:
        return float(self.squares.mean()) * min(1, 1 / self.alpha)

    def shares(self, s: float) -> Shares:
        of_inputs, of_outputs = min(1, self.alpha), min(1, 1 / self.alpha)
        seen = float(np.mean(self.squares / (self.squares + s)))
        unseen = float(np.mean(s / (self.squares + s)))
        return Shares(
            of_outputs * seen,
            1 - of_outputs + of_outputs * unseen,
            1 - of_inputs + of_inputs * unseen,
        )

    def potential(self, x: float, shares: Shares) -> float:
        theta, outputs, inputs = shares
        logs = float(np.mean(np.log1p(x * self.squares / (outputs * inputs))))
        return (
            self.alpha * (2 * theta + math.log(outputs))
            + math.log(inputs)
            + min(1, self.alpha) * logs
        )


Weights = Gaussian | Spectrum


def random_weights(kind: str, weight_var: float, widths: Sequence[float]) -> list[Weights]:
    """Either kind has entries of variance weight_var / fan_in."""
    alphas = [outputs / inputs for inputs, outputs in pairwise(widths)]
    if kind == "gaussian":
        return [Gaussian(alpha, weight_var) for alpha in alphas]
    return [Spectrum(alpha, np.array([weight_var * max(1, alpha)])) for alpha in alphas]


def given_weights(matrices: Sequence[Any]) -> list[Weights]:
    """Matrices of shape (outputs, inputs), as `nn.Linear` keeps them, first layer first."""
    arrays = [_as_matrix(matrix, number) for number, matrix in enumerate(matrices)]
    for number, (before, after) in enumerate(pairwise(arrays), 1):
        if after.shape[1] != before.shape[0]:
            raise EocError(
                f"weights[{number}] takes {after.shape[1]} inputs, but the layer before it has "
                f"{before.shape[0]} outputs. Each matrix must be (outputs, inputs), in order."
            )
    return [
        Spectrum(array.shape[0] / array.shape[1], np.linalg.svd(array, compute_uv=False) ** 2)
        for array in arrays
    ]


def _as_matrix(matrix: Any, number: int) -> np.ndarray:
    try:
        array = np.asarray(matrix.detach().cpu().double() if hasattr(matrix, "detach") else matrix)
    except TypeError, ValueError:
        array = np.array(None)
    if array.dtype.kind not in "fiu" or array.ndim != 2:
        raise EocError(
            f"weights[{number}] is not a matrix of real numbers. Pass a list with one matrix for "
            "each layer, such as [layer.weight for layer in linears]."
        )
    if not np.isfinite(array).all() or not array.any():
        raise EocError(f"weights[{number}] must be finite, and not all zero.")
    return array.astype(np.float64)
