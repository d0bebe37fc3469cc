"""An activation made ready for the theory: its values, its kinks and its Gaussian averages."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from eoc.meanfield.moments import Moments
from eoc.meanfield.named import Formula, evaluate, known_name
from eoc.meanfield.panels import Panels
lazy from eoc.meanfield.elementwise import Elementwise


class Activation:
    """Call it on an array for φ and φ'. Make one with `as_activation`."""

    def __init__(self, name: str, function: Formula) -> None:
        self.name = name
        self._function = function
        self._panels = Panels(name, function)
        self.moments = Moments(self._panels.samples())

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._function(x)

    @cached_property
    def knots(self) -> np.ndarray:
        """Few points, symmetric about zero, between which φ is as good as a polynomial."""
        return _mirrored(self._panels.knots())

    @cached_property
    def kinks(self) -> np.ndarray:
        """Zero, and the knots at which φ(x) or φ(-x) is not smooth."""
        positive = self.knots[self.knots > 0]
        return _mirrored(positive[self._panels.is_kink(positive)])


type ActivationLike = str | Callable[[Any], Any] | Activation


def as_activation(activation: ActivationLike) -> Activation:
    """Check and analyse a name, a function or a module. Pass the result on to do that only once."""
    if isinstance(activation, Activation):
        return activation
    if isinstance(activation, str):
        return _stateless(known_name(activation))
    if isinstance(activation, BuiltinFunctionType) and str(activation.__module__).startswith(
        "torch"
    ):
        return _stateless(activation)
    return _analysed(activation)


def _analysed(activation: Any) -> Activation:
    if isinstance(activation, str):
        return Activation(activation, partial(evaluate, activation))
    function = Elementwise(activation)
    return Activation(function.name, function)


@cache
def _stateless(activation: Any) -> Activation:
    """A name or one of torch's compiled functions, which cannot change between calls."""
    return _analysed(activation)


def _mirrored(positive: np.ndarray) -> np.ndarray:
    return np.r_[-positive[::-1], 0.0, positive]
