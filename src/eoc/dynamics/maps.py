"""Ready-made maps. Those with a parameter take it second, so `bifurcation` can sweep it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from eoc.core.errors import EocError, require_int, require_positive
from eoc.core.seeds import DEFAULT_SEED, torch_generator
from eoc.probe.isolation import require_module
from eoc.probe.precision import working_dtype


def logistic(x: Tensor, r: float | Tensor = 4.0) -> Tensor:
    """x <- r x (1 - x). Its exponent at r = 4 is ln 2."""
    return r * x * (1 - x)


def henon(state: Tensor, a: float | Tensor = 1.4, b: float | Tensor = 0.3) -> Tensor:
    """(x, y) <- (1 - a x² + y, b x), on states of shape (batch, 2)."""
    x, y = _pair(state)
    return torch.cat([1 - a * x * x + y, b * x], dim=1)


def delayed_logistic(state: Tensor, r: float | Tensor = 2.27) -> Tensor:
    """(x, y) <- (r x (1 - y), x), on states of shape (batch, 2). Neimark-Sacker at r = 2."""
    x, y = _pair(state)
    return torch.cat([r * x * (1 - y), x], dim=1)


def _pair(state: Tensor) -> tuple[Tensor, ...]:
    if state.shape[1:] != (2,):
        raise EocError(f"This map's states have shape (batch, 2), not {tuple(state.shape)}.")
    return state.split(1, dim=1)


class RandomTanh(nn.Module):
    """x <- tanh(gain W x), with W drawn once from N(0, 1 / size). Chaotic above a gain of about 1.

    Call it as `f(x)`, or as `f(x, gain)` in a sweep.
    """

    weight: Tensor

    def __init__(self, size: int, gain: float = 1.5, *, seed: int = DEFAULT_SEED) -> None:
        super().__init__()
        size = require_int("size", size, maximum=2**15)
        self.gain = require_positive("gain", gain, or_zero=True)
        random = torch_generator(seed, "random tanh")
        weight = torch.randn(size, size, generator=random, device="cpu").to(
            torch.get_default_device()
        )
        self.register_buffer("weight", weight.div_(size**0.5))

    def forward(self, x: Tensor, gain: Tensor | None = None) -> Tensor:
        if gain is None:
            return torch.tanh(x @ (self.gain * self.weight).T)
        return torch.tanh(gain * (x @ self.weight.T))


def compose(f: Callable[..., Any], times: int) -> Callable[..., Any]:
    """f applied `times` times, whose exponents are `times` as large. A parameter is passed on.

    >>> compose(logistic, 2)(torch.tensor([0.5]), 2.0)
    tensor([0.5000])
    """
    times = require_int("times", times, maximum=10_000)

    def composed(x: Any, *params: Any) -> Any:
        for _ in range(times):
            x = f(x, *params)
        return x

    return composed


class ScaledWeights:
    """A model with every parameter multiplied by c, for `bifurcation` and `find_edge` to sweep.

    Args:
        model: maps states to states. It is never changed.
        biases: False leaves parameters with fewer than two axes as they are.
    """

    def __init__(self, model: nn.Module, *, biases: bool = True) -> None:
        self.model = require_module(model)
        self._names = [name for name, p in self.model.named_parameters() if biases or p.ndim > 1]
        if not self._names:
            raise EocError(
                "The model has no parameters to scale. Sweep a function f(x, p) instead."
            )

    def at(self, scale: float) -> Callable[..., Any]:
        """The map at one scale, for any call that takes a map."""
        return _Scaled(self.model, self._names, scale)


class _Scaled(nn.Module):
    def __init__(self, model: nn.Module, names: list[str], scale: float) -> None:
        super().__init__()
        self.model, self.names, self.scale = model, names, scale

    def forward(self, *args: Any) -> Any:
        weights = {name: self.model.get_parameter(name) for name in self.names}
        scaled = {name: w.to(working_dtype(w.dtype)) * self.scale for name, w in weights.items()}
        return functional_call(self.model, scaled, args)
