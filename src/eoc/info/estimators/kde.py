"""Bounds from pairwise distances (Kolchinsky and Tracey)."""

import dataclasses
import math

import numpy as np
from numpy.random import Generator

from eoc.info.estimators import mixture
from eoc.info.result import LayerInformation
from eoc.info.variables import Classes, Values
from eoc.info.verdict import judged
lazy from eoc.info.numerics.kernels import pair_sums


@dataclasses.dataclass(frozen=True, repr=False)
class KDE(mixture.MixtureEstimator):
    """Bounds on the information in M + noise. The noise is assumed, never sampled.

    With D(v) = -mean_i log mean_j exp(-|m_i - m_j|² / 2v), I(X;M) lies between D(4v) and D(v), and
    its `value` is the upper bound. The `value` of I(Y;M) is D(v) less its mean within classes, as
    the literature plots it; that tends to read high, and only the bracket is guaranteed.
    Time grows as rows² × units, and memory as rows × units.

    Args:
        noise_var: The variance v of the noise on each unit.
        relative_noise: Instead, v as a share of the layer's variance: that of all its activations
            taken together, times its width. The default is 0.25.
    """

    def measure(
        self, hidden: Values, classes: Classes | None, variance: float, random: Generator
    ) -> LayerInformation:
        (wide, wide_same), (others, same) = pair_sums(hidden, classes, 4 * variance)
        about_input = judged(
            self,
            mixture.input_terms(others),
            mixture.input_trouble(others, most_own_share=0.25),
            ceiling=math.log2(len(hidden)),
            kind="upper bound",
            lower=max(float(mixture.input_terms(wide).mean()), 0.0),
        )
        if classes is None:
            return LayerInformation(about_input, None)

        def bound(whole: np.ndarray, within: np.ndarray) -> float:
            # No information lies outside [0, H(Y)], so cutting a bound there keeps it a bound.
            bits = mixture.label_terms(whole, within, classes.sizes).mean()
            return float(np.clip(bits, 0, classes.entropy))

        about_label = judged(
            self,
            mixture.label_terms(others, same, classes.sizes),
            mixture.label_trouble(others, same, classes.sizes, classes.entropy),
            ceiling=classes.entropy,
            kind="bracketed",
            lower=bound(wide, same),
            upper=bound(others, wide_same),
        )
        return LayerInformation(about_input, about_label)
