"""The replica potential of a network, and the sweep of messages that makes it stationary.

For each layer: B is the precision passed back to its inputs and P the one passed forward on them,
V their posterior variance; C is the variance passed forward to its pre-activations and D the one
passed back on them, A the Fisher information there.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eoc.core.errors import EocError
from eoc.info.replica_method.cells import cut_into_cells
from eoc.info.replica_method.noise_before import NoiseBefore
from eoc.info.replica_method.spectra import Shares, Weights
from eoc.info.replica_method.units import HiddenUnit, NoiseAfter
from eoc.meanfield import Activation

_VARIANCE_RANGE = (1e-100, 1e100)
# Beyond this, float64 cannot place a sample of the noise beside one of the signal.
_LARGEST_SIGNAL_TO_NOISE = 1e24
# Except around zero, which is the only place where ReLU and its like bend.
_LARGEST_WITHOUT_SCALE = 1e60


class State(NamedTuple):
    """One entry for each layer. `messages` holds every ln B, then every ln D."""

    messages: np.ndarray
    b: list[float]
    c: list[float]
    v: list[float]
    a: list[float]
    shares: list[Shares]


class Network:
    def __init__(
        self,
        activations: Sequence[Activation],
        weights: Sequence[Weights],
        input_var: float,
        noise_var: float,
        noise: str,
    ) -> None:
        self._weights = weights
        self._inputs, self._q = _second_moments(activations, weights, input_var)
        # Each layer's width over the input's, the input first.
        self._widths = np.cumprod([1.0, *(matrix.alpha for matrix in weights)])
        phi, q = activations[-1], self._q[-1]
        spreads = [*self._q[:-1], q + noise_var if noise == "before" else q]
        *hidden, cells = map(cut_into_cells, activations, spreads, strict=True)
        self._hidden = list(map(HiddenUnit, hidden, self._q[:-1], strict=True))
        self._observed = (
            NoiseBefore(phi, cells, q, noise_var)
            if noise == "before"
            else NoiseAfter(cells, q, noise_var)
        )
        signal = q if noise == "before" else float(phi.moments.mean_square(q))
        scale_free = all(each.scale_free for each in (*hidden, cells))
        limit = _LARGEST_WITHOUT_SCALE if scale_free else _LARGEST_SIGNAL_TO_NOISE
        if signal > limit * noise_var:
            raise EocError(
                f"The last layer's signal, of variance {signal:.3g}, is over "
                f"{limit:g} times the noise, which float64 cannot resolve. "
                "Raise noise_var, or lower weight_var."
            )

    def start(self, knowledge: float) -> np.ndarray:
        """Messages that claim this signal-to-noise ratio in every layer."""
        return np.log(np.r_[knowledge / np.array(self._inputs), np.array(self._q) / knowledge])

    def sweep(self, messages: np.ndarray, order: int) -> State:
        """Pass messages forward through all layers, and back."""
        b, d = np.exp(messages).reshape(2, -1).tolist()
        c: list[float] = []
        p, v = [], []
        for layer, matrix in enumerate(self._weights):
            if layer:
                *_, error, precision = self._hidden[layer - 1].respond(b[layer], c[-1], order)
            else:
                precision = 1 / self._inputs[0]
                error = 1 / (precision + b[0])
            theta, unseen, _ = matrix.shares(precision * d[layer])
            v.append(error)
            p.append(precision)
            c.append(min(d[layer] * theta / unseen, self._q[layer]))

        a, shares = [], []
        for layer, matrix in reversed(list(enumerate(self._weights))):
            if layer == len(self._hidden):
                _, (fisher, d[layer]) = self._observed.observe(c[layer], order)
            else:
                fisher, d[layer] = (
                    self._hidden[layer].respond(b[layer + 1], c[layer], order).backward
                )
            share = matrix.shares(p[layer] * d[layer])
            b[layer] = p[layer] * matrix.alpha * share.theta / share.unseen_inputs
            a.append(fisher)
            shares.append(share)
        return State(np.log(b + d), b, c, v, a[::-1], shares[::-1])

    def information(self, state: State, order: int) -> float:
        """The potential less the noise's entropy, in nats per input unit."""
        _, b, c, v, a, shares = state
        total = math.log1p(self._inputs[0] * b[0]) / 2
        for i, matrix in enumerate(self._weights):
            coupling = matrix.potential(a[i] * v[i], shares[i]) - matrix.alpha * a[i] * c[i]
            total += self._widths[i] * (coupling - b[i] * v[i]) / 2
        for i, unit in enumerate(self._hidden):
            total += self._widths[i + 1] * unit.respond(b[i + 1], c[i], order).information
        seen = self._observed.observe(c[-1], order)[0] - self._observed.noise_entropy(order)
        return float(total + self._widths[-1] * seen)

    def noise_entropy(self, order: int) -> float | None:
        """H(T | X), in nats per input unit; None where the activation's slope underflows."""
        if self._observed.offset is None:
            return None
        return float(self._widths[-1]) * (
            self._observed.noise_entropy(order) + self._observed.offset
        )


def _second_moments(
    activations: Sequence[Activation], weights: Sequence[Weights], input_var: float
) -> tuple[list[float], list[float]]:
    """Those of each layer's inputs, and of its pre-activations."""
    inputs, q = [input_var], []
    smallest, largest = _VARIANCE_RANGE
    for number, (phi, matrix) in enumerate(zip(activations, weights, strict=True), 1):
        q.append(matrix.gain * inputs[-1])
        reach = phi.moments.largest_q
        straight_on = np.isclose(phi.moments(np.inf).ratio, phi.moments(reach).growth, 1e-5, 0)
        if not smallest < q[-1] < (largest if straight_on else reach):
            raise EocError(
                f"The signal {'vanishes' if q[-1] <= smallest else 'explodes'}: its variance is "
                f"{q[-1]:.3g} at layer {number}. Change weight_var, or use fewer layers."
            )
        inputs.append(float(phi.moments.mean_square(q[-1])))
    return inputs[:-1], q
