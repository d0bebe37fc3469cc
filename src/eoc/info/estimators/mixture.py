"""What KDE and NoisyChannel share: a layer plus Gaussian noise is a mixture of Gaussians."""

import dataclasses
import math

import numpy as np
from numpy.random import Generator

from eoc.core.errors import EocError, require_positive
from eoc.info.estimator import Estimator
from eoc.info.result import Information, LayerInformation
from eoc.info.variables import Classes, Values, Variable
from eoc.info.verdict import Trouble, tolerance

# It caps KDE's upper bound at 4 nats, under the ceiling of a few hundred rows at any width.
_USUAL_RELATIVE_NOISE = 0.25
_REMEDY = "Use more noise or more rows"


@dataclasses.dataclass(frozen=True, repr=False)
class MixtureEstimator(Estimator):
    """An estimator of the information in M + noise. Subclasses define `measure`."""

    noise_var: float | None = None
    relative_noise: float | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.noise_var is None:
            share = _USUAL_RELATIVE_NOISE if self.relative_noise is None else self.relative_noise
            self._settle(relative_noise=require_noise("relative_noise", share))
        elif self.relative_noise is None:
            self._settle(noise_var=require_noise("noise_var", self.noise_var))
        else:
            raise EocError("noise_var and relative_noise both set the noise. Give only one.")

    def measure(
        self, hidden: Values, classes: Classes | None, variance: float, random: Generator
    ) -> LayerInformation:
        """The information about which row it was, and about the row's class."""
        raise NotImplementedError

    def about_classes(self, x: Values, y: Classes, random: Generator) -> Information | None:
        return self.layer(x, y, None, random).label

    def layer(
        self, hidden: Values, labels: Variable | None, inputs: Values | None, random: Generator
    ) -> LayerInformation:
        variance = self._variance(hidden)
        fixed = dataclasses.replace(self, noise_var=variance, relative_noise=None)
        classes = labels if isinstance(labels, Classes) else None
        if inputs is None or not varies_within(hidden, inputs.symbols):
            return fixed.measure(hidden, classes, variance, random)
        # With several passes of each input, the input is a class of rows.
        about_input = fixed.measure(hidden, inputs.symbols, variance, random).label
        label = None if classes is None else fixed.measure(hidden, classes, variance, random).label
        return LayerInformation(about_input and _held_by_ceiling(about_input), label)

    def _variance(self, hidden: Values) -> float:
        if self.relative_noise is None:
            return self.noise_var or 0.0
        # The spread between units counts, so a layer that gives all inputs one pattern reads 0.
        mean, variance = hidden.moments
        total = float(variance.sum() + hidden.width * mean.var())
        return self.relative_noise * (total or 1.0)


def require_noise(name: str, value: object) -> float:
    """Return `value` as a variance above zero."""
    if require_positive(name, value, or_zero=True) < 1e-250:
        raise EocError(
            f"{name} is {value!r}, and with zero noise a layer's information about its input is "
            "infinite. Give a value above zero, such as 0.1."
        )
    return require_positive(name, value)


def varies_within(hidden: Values, passes: Classes) -> bool:
    """Whether passes of one input differ by more than rounding, as they do in a noisy network."""
    if len(passes.counts) == len(passes):
        return False
    one_of_each = np.empty(len(passes.counts), int)
    one_of_each[passes.codes] = np.arange(len(passes))
    twins = one_of_each[passes.codes]
    rounding = 1e-4 * math.sqrt(hidden.moments[1].max())
    return any(
        np.abs(hidden.array[rows] - hidden.array[twins[rows]]).max() > rounding
        for rows in hidden.chunks()
    )


def _held_by_ceiling(about_input: Information) -> Information:
    if not about_input.reliable or (about_input.ceiling or 0) - about_input.value > 2:
        return about_input
    reason = "The inputs are all told apart, so the value says only how many there are. Use more."
    return dataclasses.replace(about_input, verdict="ceiling", reason=reason)


def input_terms(others: np.ndarray) -> np.ndarray:
    """Each row's bits about which row it is, from the kernel summed over the other rows."""
    return np.log2(len(others) / (1 + others))


def label_terms(others: np.ndarray, same: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each row's bits about its class, from the sums over all other rows and over its class."""
    return np.log2((1 + same) / (1 + others) * (len(others) / sizes))


def input_trouble(others: np.ndarray, most_own_share: float) -> Trouble | None:
    """A row's own kernel should be a small part of the density at that row."""
    own_share, alone = float(np.mean(1 / (1 + others))), float(np.mean(others < 0.1))
    if own_share <= most_own_share and alone <= most_own_share / 5:
        return None
    return Trouble(
        "ceiling" if own_share > most_own_share else "undersampled",
        f"The rows are so far apart that {own_share:.0%} of the density at a row is its own, so "
        f"the value is held down by the ceiling of log2(rows) = {math.log2(len(others)):.2f} bits. "
        f"{_REMEDY}.",
    )


def label_trouble(
    others: np.ndarray, same: np.ndarray, sizes: np.ndarray, entropy: float
) -> Trouble | None:
    """The value should not rest on each row's knowledge of its own label."""
    value = float(label_terms(others, same, sizes).mean())
    optimism = float(np.log2((1 + same) / (sizes / len(others) + same)).mean())
    if optimism <= tolerance(value):
        return None
    return Trouble(
        "ceiling" if value > entropy - tolerance(entropy) else "undersampled",
        f"The rows are so far apart that {min(optimism, value):.2f} bits come from each row's own "
        f"label, as they would for any labels; the ceiling is {entropy:.2f}. {_REMEDY}, or Probe.",
    )
