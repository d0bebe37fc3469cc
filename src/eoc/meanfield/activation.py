"""An activation made ready for the theory: its values, its kinks and its Gaussian averages."""

from functools import cache, cached_property
from types import BuiltinFunctionType
from typing import TypeAlias

import numpy as np

from eoc.meanfield.elementwise import Elementwise, Function, known_name
from eoc.meanfield.moments import Moments
from eoc.meanfield.panels import Panels


class Activation:
    """Call it on an array for φ and φ'. Make one with `as_activation`."""

    def __init__(self, function: Elementwise) -> None:
        self.name = function.name
        self._function = function
        self._panels = Panels(function)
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


ActivationLike: TypeAlias = str | Function | Activation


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
    return Activation(Elementwise(activation))


@cache
def _stateless(activation: str | Function) -> Activation:
    """A name or one of torch's compiled functions, which cannot change between calls."""
    return Activation(Elementwise(activation))


def _mirrored(positive: np.ndarray) -> np.ndarray:
    return np.r_[-positive[::-1], 0.0, positive]
