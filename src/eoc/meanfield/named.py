"""The activations that have a name, with their slopes, in NumPy: importing torch takes a second.

Each is torch's function of that name with its default arguments, and has torch's slope at a kink.
"""

import math
from collections.abc import Callable

import numpy as np
lazy from scipy.special import erf

from eoc.core.errors import require_choice

Pair = tuple[np.ndarray, np.ndarray]
Formula = Callable[[np.ndarray], Pair]

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_GELU_CUBIC = 0.044715


def _gated(x: np.ndarray, gate: np.ndarray, gate_slope: np.ndarray) -> Pair:
    return x * gate, gate + x * gate_slope


def _clipped(x: np.ndarray, low: float, high: float) -> Pair:
    return x.clip(low, high), 1.0 * ((low < x) & (x < high))


def _elu(x: np.ndarray, alpha: float = 1.0, scale: float = 1.0) -> Pair:
    values, slopes = np.where(x > 0, x, alpha * np.expm1(x)), np.where(x > 0, 1, alpha * np.exp(x))
    return scale * values, scale * slopes


def _erf(x: np.ndarray) -> Pair:
    return erf(x), 2 / math.sqrt(math.pi) * np.exp(-x * x)


def _gelu(x: np.ndarray) -> Pair:
    values, slopes = _erf(x / math.sqrt(2))
    return _gated(x, (1 + values) / 2, slopes / math.sqrt(8))


def _gelu_tanh(x: np.ndarray) -> Pair:
    scale = math.sqrt(2 / math.pi)
    values, slopes = _tanh(scale * x * (1 + _GELU_CUBIC * x * x))
    return _gated(x, (1 + values) / 2, slopes * scale * (1 + 3 * _GELU_CUBIC * x * x) / 2)


def _hardsigmoid(x: np.ndarray) -> Pair:
    values, slopes = _clipped(x, -3, 3)
    return (values + 3) / 6, slopes / 6


def _mish(x: np.ndarray) -> Pair:
    inner, inner_slopes = _softplus(x)
    values, slopes = _tanh(inner)
    return _gated(x, values, slopes * inner_slopes)


def _sigmoid(x: np.ndarray) -> Pair:
    values = 1 / (1 + np.exp(-x))
    return values, values * (1 - values)


def _softplus(x: np.ndarray) -> Pair:
    return np.logaddexp(0, x), _sigmoid(x)[0]


def _tanh(x: np.ndarray) -> Pair:
    values = np.tanh(x)
    return values, 1 - values * values


NAMED: dict[str, Formula] = {
    "celu": _elu,
    "elu": _elu,
    "erf": _erf,
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "hardsigmoid": _hardsigmoid,
    "hardswish": lambda x: _gated(x, *_hardsigmoid(x)),
    "hardtanh": lambda x: _clipped(x, -1, 1),
    "leaky_relu": lambda x: (np.maximum(x, 0.01 * x), np.where(x > 0, 1, 0.01)),
    "linear": lambda x: (x.copy(), np.ones_like(x)),
    "mish": _mish,
    "relu": lambda x: _clipped(x, 0, math.inf),
    "relu6": lambda x: _clipped(x, 0, 6),
    "selu": lambda x: _elu(x, _SELU_ALPHA, _SELU_SCALE),
    "sigmoid": _sigmoid,
    "silu": lambda x: _gated(x, *_sigmoid(x)),
    "sin": lambda x: (np.sin(x), np.cos(x)),
    "softplus": _softplus,
    "softsign": lambda x: (x / (1 + abs(x)), (1 + abs(x)) ** -2),
    "tanh": _tanh,
}
_SPELLINGS = {name.replace("_", ""): name for name in NAMED} | {
    "identity": "linear",
    "swish": "silu",
}


def known_name(name: str) -> str:
    """The key of `NAMED` that `name` means, whatever its case and hyphens."""
    plain = "".join(filter(str.isalnum, name.lower()))
    return _SPELLINGS.get(plain) or require_choice("activation", name, NAMED)


@np.errstate(all="ignore")  # Far out, a branch that is not taken overflows.
def evaluate(name: str, x: np.ndarray) -> Pair:
    """φ(x) and φ'(x) for a key of `NAMED`."""
    values, slopes = NAMED[name](np.asarray(x, np.float64).ravel())
    return values.reshape(np.shape(x)), slopes.reshape(np.shape(x))
