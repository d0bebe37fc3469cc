"""Add noise, and integrate the mixture's entropy by Monte Carlo (Goldfeld and others)."""

import dataclasses
import math

from numpy.random import Generator

from eoc.core.errors import require_int
from eoc.info.estimators import mixture
from eoc.info.result import LayerInformation
from eoc.info.variables import Classes, Values
from eoc.info.verdict import judged
lazy from eoc.info.numerics.kernels import noisy_sums

_USUAL_SAMPLES = 2**14
_MOST_USUAL_DRAWS = 512


@dataclasses.dataclass(frozen=True, repr=False)
class NoisyChannel(mixture.MixtureEstimator):
    """The information in M + noise, where KDE only bounds it.

    For z = m_i + noise, I(X;M) is the mean of log N(z; m_i, v) - log mean_j N(z; m_j, v). For a
    network with noise in earlier layers too, pass several noisy passes of each input as rows, and
    `inputs=` to tell which belong together. Time grows as draws × rows² × units.

    Args:
        noise_var, relative_noise: As for `KDE`.
        draws: Noise samples for each row. By default, enough for about 16,000 in all.
    """

    draws: int | None = None

    draws_rows = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.draws is not None:
            self._settle(draws=require_int("draws", self.draws, 1, 100_000))

    def measure(
        self, hidden: Values, classes: Classes | None, variance: float, random: Generator
    ) -> LayerInformation:
        draws = self.draws or min(math.ceil(_USUAL_SAMPLES / len(hidden)), _MOST_USUAL_DRAWS)
        others, same = noisy_sums(hidden, classes, variance, draws, random)
        about_input = judged(
            self,
            mixture.input_terms(others).mean(1),
            mixture.input_trouble(others, most_own_share=0.2),
            ceiling=math.log2(len(hidden)),
        )
        if classes is None:
            return LayerInformation(about_input, None)
        sizes = classes.sizes[:, None]
        about_label = judged(
            self,
            mixture.label_terms(others, same, sizes).mean(1),
            mixture.label_trouble(others, same, sizes, classes.entropy),
            ceiling=classes.entropy,
        )
        return LayerInformation(about_input, about_label)
