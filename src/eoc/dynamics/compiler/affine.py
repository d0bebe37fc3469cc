"""Dense and convolutional layers with fixed weights, laid out once for many calls.

A layer absorbs the activation that follows it, and returns its result with the result's tangents.
"""

import math
from typing import Any

import torch
from torch import Tensor

from eoc.dynamics.compiler.tape import Slot, Step, aten, is_recording
from eoc.probe.products import LEAST_PRODUCTS, linear, suits_onednn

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
_onednn: Any = torch.ops.mkldnn


class Layer:
    """Call it with an input and its tangents, or None."""

    def __init__(self, source: Slot, weight: Tensor, bias: Tensor | None) -> None:
        self.source, self.weight, self.bias = source, weight, bias
        self.activation: tuple[Any, Any] | None = None
        self._suits_onednn = suits_onednn(weight)
        self._packed: Tensor | None = None

    def __call__(self, x: Tensor, tangents: Tensor | None) -> tuple[Tensor, Tensor | None]:
        y, tangents = self._affine(x, tangents)
        if self.activation is not None:
            self.activation[0](y)
            if tangents is not None:
                self.activation[1](tangents, y)
        return y, tangents

    def _affine(self, x: Tensor, tangents: Tensor | None) -> tuple[Tensor, Tensor | None]:
        raise NotImplementedError


class _Dense(Layer):
    _columns: Tensor | None = None

    def _affine(self, x: Tensor, tangents: Tensor | None) -> tuple[Tensor, Tensor | None]:
        if tangents is None:
            return self._product(x, self.bias), None
        # One product for both, since a small batch spends most of its time reading the weights.
        k, rows, _ = tangents.shape
        both = self._product(_stacked(x, tangents), None)
        y = both[:rows]
        return y if self.bias is None else y.add_(self.bias), both[rows:].view(k, rows, -1)

    def _product(self, x: Tensor, bias: Tensor | None) -> Tensor:
        rows = x.shape[0]
        if not self._suits_onednn or is_recording() or rows * self.weight.numel() < LEAST_PRODUCTS:
            if self._columns is None:  # MKL is up to twice as fast on this layout.
                self._columns = self.weight.t().contiguous() if x.is_cpu else self.weight.t()
            return x @ self._columns if bias is None else torch.addmm(bias, x, self._columns)
        if self._packed is None:
            self._packed = _onednn._reorder_linear_weight(self.weight.contiguous(), max(rows, 16))
        return linear(x.contiguous(), self._packed, bias)


def _stacked(x: Tensor, tangents: Tensor) -> Tensor:
    """The rows of `x`, then those of its tangents. After a dense layer they lie so already."""
    base = x._base
    if (
        base is not None
        and base is tangents._base
        and base.shape == ((1 + tangents.shape[0]) * x.shape[0], x.shape[1])
        and (x.storage_offset(), tangents.storage_offset()) == (0, x.numel())
        and x.is_contiguous()
        and tangents.is_contiguous()
    ):
        return base
    return torch.cat([x, tangents.flatten(0, 1)])


class _Convolution(Layer):
    def __init__(self, step: Step) -> None:
        source, weight, bias, *self._settings = step.args
        self._order = torch.channels_last if weight.ndim == 4 else torch.contiguous_format
        super().__init__(source, weight.contiguous(memory_format=self._order), bias)

    def _affine(self, x: Tensor, tangents: Tensor | None) -> tuple[Tensor, Tensor | None]:
        y = self._convolve(x, self.bias)
        if tangents is None:
            return y, None
        return y, self._convolve(tangents.flatten(0, 1), None).unflatten(0, tangents.shape[:2])

    def _convolve(self, x: Tensor, bias: Tensor | None) -> Tensor:
        x = x.contiguous(memory_format=self._order)
        stride, padding, dilation, transposed, _, groups = self._settings
        planar = x.ndim == 4 and len(stride) == len(padding) == len(dilation) == 2
        if not self._suits_onednn or not planar or transposed:
            return torch.convolution(x, self.weight, bias, *self._settings)
        settings = (padding, stride, dilation, groups)
        if self._packed is None:
            self._packed = _onednn._reorder_convolution_weight(self.weight, *settings, x.shape)
        convolve = _onednn._convolution_pointwise.default
        return convolve(x, self._packed, bias, *settings, "none", [], "")


def fixed_layer(step: Step) -> Layer | None:
    """The layer that this step is, if its weights are constant."""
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
    if step.name in ("mm", "bmm", "addmm", "baddbmm"):
        return results * step.args[-1].shape[-2]
    if step.name == "convolution":
        return results * math.prod(step.args[1].shape[1:])
    return results
