"""Matrix products and convolutions with fixed weights, laid out once for many calls.

Each absorbs the activation that follows it, and returns its result with the result's tangents.
"""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from eoc.dynamics.compiler.formulas import PRODUCTS
from eoc.dynamics.compiler.tape import Slot, Step, aten, is_recording
from eoc.probe.products import onednn_linear, repays_onednn, suits_onednn

# Each activation in place, then its tangents in place.
ACTIVATIONS: dict[Any, tuple[Any, Any]] = {
    aten.relu.default: (
        torch.relu_,
        lambda t, y: aten.threshold_backward.grad_input(t, y, 0, grad_input=t),
    ),
    aten.tanh.default: (
        torch.tanh_,
        lambda t, y: aten.tanh_backward.grad_input(t, y, grad_input=t),
    ),
}


class Affine:
    """Call it with an input and its tangents, or None."""

    def __init__(self, source: Slot, weight: Tensor, bias: Tensor | None) -> None:
        self.source, self.weight, self.bias = source, weight, bias
        self.activation: tuple[Any, Any] | None = None

    def __call__(self, x: Tensor, tangents: Tensor | None) -> tuple[Tensor, Tensor | None]:
        y, tangents = self._apply(x, tangents)
        if self.activation is not None:
            self.activation[0](y)
            if tangents is not None:
                self.activation[1](tangents, y)
        return y, tangents

    def _apply(self, x: Tensor, tangents: Tensor | None) -> tuple[Tensor, Tensor | None]:
        raise NotImplementedError


class _Dense(Affine):
    def __init__(self, source: Slot, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__(source, weight, bias)
        self._suits_onednn = suits_onednn(weight)

    @cached_property
    def _by_rows(self) -> Tensor:
        return self.weight.contiguous()

    @cached_property
    def _by_columns(self) -> Tensor:
        """MKL is up to twice as fast on this layout."""
        return self.weight.t().contiguous() if self.weight.is_cpu else self.weight.t()

    def _apply(self, x: Tensor, tangents: Tensor | None) -> tuple[Tensor, Tensor | None]:
        if tangents is None:
            return self._product(x, self.bias), None
        # One product for both, since a small batch spends most of its time reading the weights.
        k, rows, _ = tangents.shape
        both = self._product(_stacked(x, tangents), None)
        y = both[:rows]
        return y if self.bias is None else y.add_(self.bias), both[rows:].view(k, rows, -1)

    def _product(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if self._suits_onednn and repays_onednn(x.shape[0], self.weight) and not is_recording():
            return onednn_linear(x, self._by_rows, bias)
        return x @ self._by_columns if bias is None else torch.addmm(bias, x, self._by_columns)


def _stacked(x: Tensor, tangents: Tensor) -> Tensor:
    """The rows of `x`, then those of its tangents. After a product they lie so already."""
    if (
        x.untyped_storage() is tangents.untyped_storage()
        and tangents.storage_offset() == x.storage_offset() + x.numel()
        and x.is_contiguous()
        and tangents.is_contiguous()
    ):
        rows, width = x.shape
        return x.as_strided(((1 + tangents.shape[0]) * rows, width), (width, 1))
    return torch.cat([x, tangents.flatten(0, 1)])


class _Convolution(Affine):
    def __init__(self, step: Step) -> None:
        source, weight, bias, *self._settings = step.args
        self._order = torch.channels_last if weight.ndim == 4 else torch.contiguous_format
        super().__init__(source, weight.contiguous(memory_format=self._order), bias)

    def _apply(self, x: Tensor, tangents: Tensor | None) -> tuple[Tensor, Tensor | None]:
        y = self._convolve(x, self.bias)
        if tangents is None:
            return y, None
        return y, self._convolve(tangents.flatten(0, 1), None).unflatten(0, tangents.shape[:2])

    def _convolve(self, x: Tensor, bias: Tensor | None) -> Tensor:
        x = x.contiguous(memory_format=self._order)
        return torch.convolution(x, self.weight, bias, *self._settings)


def fixed_affine(step: Step) -> Affine | None:
    """The affine map that this step is, if its weights are constant."""
    convolves = step.op is aten.convolution.default
    if step.kwargs or not (convolves or step.op in (aten.mm.default, aten.addmm.default)):
        return None
    parts: Any = (step.args[2], *step.args[:2]) if convolves else (None, *step.args)[-3:]
    bias, x, weight = parts
    if step.reads != [x] or not x.dtype.is_floating_point or weight.layout != torch.strided:
        return None
    if convolves:
        return _Convolution(step)
    if bias is not None and bias.shape != weight.shape[1:]:
        return None
    return _Dense(x, weight.t(), bias if bias is None else bias.contiguous())


def multiplications(step: Step) -> int:
    """Roughly what a step costs."""
    results = math.prod(step.outputs[0].shape)
    if step.name in PRODUCTS:
        return results * step.args[-1].shape[-2]
    if step.name == "convolution":
        return results * math.prod(step.args[1].shape[1:])
    return results
