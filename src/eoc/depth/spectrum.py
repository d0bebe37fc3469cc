"""The singular values of a real model's Jacobian, to check dynamical isometry."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
lazy from matplotlib.axes import Axes

from eoc.core.errors import EocError, require_int
from eoc.core.estimate import Estimate
from eoc.core.result import Result, record
from eoc.core.seeds import DEFAULT_SEED
from eoc.probe.dense import sample_jacobians
from eoc.probe.inputs import Inputs
from eoc.probe.isolation import isolated, require_module
lazy from eoc.depth.plots import plot_singular_values


@record
class SingularValues(Result):
    """The spectrum of the input-output Jacobian. Errors are over samples, for these weights.

    Attributes:
        values: a row for each sample, largest first. Shorter, padded samples end in NaN.
        mean_square: the mean of the squared singular values.
        spread: their variance over their squared mean. It is 0 for an isometry, and is what
            `eoc.meanfield` predicts for a plain network on the edge.
        mode: "eval", or "batch statistics" if a BatchNorm used them.
    """

    values: np.ndarray
    mean_square: Estimate[float]
    spread: Estimate[float]
    mode: str

    def summary(self) -> str:
        samples, count = self.values.shape
        return (
            f"Singular values: {count} at each of {samples} sample{'s' * (samples > 1)}, from "
            f"{np.nanmin(self.values):.3g} to {np.nanmax(self.values):.3g}\n"
            f"  mean square {self.mean_square}, spread {self.spread}"
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """The singular values against their rank."""
        return plot_singular_values(self, ax)


def singular_values(
    model: nn.Module, inputs: Any, *, samples: int = 4, seed: int = DEFAULT_SEED
) -> SingularValues:
    """All singular values of the Jacobian, exactly, at the first `samples` samples of the batch.

    It costs a backward pass for each output unit. Dropout and autocast are off, half precision is
    raised to float32, and a BatchNorm is treated as in `diagnose`.

    >>> layer = nn.Linear(8, 8)
    >>> _ = nn.init.orthogonal_(layer.weight, gain=2)
    >>> round(singular_values(layer, torch.randn(4, 8)).mean_square.value, 4)
    4.0
    """
    samples = require_int("samples", samples)
    with isolated(require_module(model), "batch", seed=seed) as sandbox:
        batch = Inputs.viewed(inputs, sandbox)
        if sandbox.mode == "eval":  # The other samples then have no part in the result.
            batch = batch.sliced(slice(samples))
        jacobians = sample_jacobians(sandbox, batch.copied(sandbox), min(samples, batch.samples))
        spectra = [_singular_values(jacobian) for jacobian in jacobians]
    values = np.full((len(spectra), max(map(len, spectra))), math.nan)
    for row, spectrum in zip(values, spectra, strict=True):
        row[: len(spectrum)] = spectrum
    means = np.nanmean(values**2, axis=1)
    spreads = np.nanvar(values**2 / np.where(means > 0, means, 1)[:, None], axis=1)
    return SingularValues(values, _over_samples(means), _over_samples(spreads), sandbox.mode)


def _singular_values(jacobian: Tensor) -> np.ndarray:
    matrix = (jacobian.cpu() if jacobian.is_mps else jacobian).double()
    if not matrix.isfinite().all():
        raise EocError("The Jacobian holds NaN or infinity. eoc.diagnose finds where that starts.")
    if jacobian.dtype == torch.float64:
        return torch.linalg.svdvals(matrix).cpu().numpy()
    # Squaring halves the digits of float64, which leaves more than float32 had.
    gram = matrix @ matrix.T if len(matrix) <= matrix.shape[1] else matrix.T @ matrix
    return torch.linalg.eigvalsh(gram).flip(0).clamp(min=0).sqrt().cpu().numpy()


def _over_samples(values: np.ndarray) -> Estimate[float]:
    error = values.std(ddof=1) / math.sqrt(len(values)) if len(values) > 1 else math.inf
    return Estimate(float(values.mean()), float(error))
