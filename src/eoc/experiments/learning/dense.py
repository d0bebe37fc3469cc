"""Train dense layers through oneDNN."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from torch import Tensor, nn

from eoc.probe.products import onednn_linear, suits_onednn

# Smaller layers gain less than the detour through Python costs.
_FEWEST_WEIGHTS = 100_000


def _forward(layer: nn.Linear, x: Tensor) -> Tensor:
    return onednn_linear(x, layer.weight, layer.bias)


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
