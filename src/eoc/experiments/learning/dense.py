"""Train dense layers through oneDNN."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from eoc.probe.products import linear, suits_onednn

# Smaller layers gain less than the detour through Python costs.
_FEWEST_WEIGHTS = 100_000


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, pull: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        to_input = linear(pull, weight.T) if ctx.needs_input_grad[0] else None
        return to_input, linear(pull.T, x.T), pull.sum(0)


def _forward(layer: nn.Linear, x: Tensor) -> Tensor:
    return _Dense.apply(x, layer.weight, layer.bias)


@contextmanager
def fast_dense_layers(model: nn.Module) -> Iterator[None]:
    """For our own architectures, whose dense layers take rows of float32 and have biases."""
    layers = [
        layer
        for layer in model.modules()
        if type(layer) is nn.Linear
        and suits_onednn(layer.weight)
        and layer.weight.numel() >= _FEWEST_WEIGHTS
    ]
    for layer in layers:
        layer.forward = partial(_forward, layer)  # type: ignore[method-assign]
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward
