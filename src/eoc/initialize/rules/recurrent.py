"""Torch's recurrent layers and cells: orthogonal through time, and sized by the data in depth."""

import math
from typing import Any

import torch
from torch import Tensor

from eoc.initialize.layer import Layer, mean_square
from eoc.initialize.matrices import with_unit_gain
from eoc.probe.nested import map_tensors
from eoc.probe.operations import RECURRENCES

_GATES = {"rnn_tanh": 1, "rnn_relu": 1, "gru": 3, "lstm": 4}
_MOST_SHALLOW_LAYERS = 4


def start_recurrence(layer: Layer) -> None:
    """Set a stack one layer at a time, each on the output of the one below."""
    kind = layer.op.removesuffix("_cell")
    if layer.op != kind:
        if len(layer.args) >= 4:
            _start_cell(layer, kind, layer.args[0], list(layer.args[2:]))
        return
    # A packed sequence has its batch sizes before the state.
    at = next(i for i, arg in enumerate(layer.args) if isinstance(arg, bool)) - 1
    signal, state, weights = layer.args[0], layer.args[at - 1], layer.args[at]
    depth, directions = layer.args[at + 2], 1 + layer.args[at + 5]
    each = len(weights) // (depth * directions)
    for level in range(depth):
        own = weights[level * directions * each : (level + 1) * directions * each]
        for start in range(0, len(own), each):
            _start_cell(layer, kind, signal, own[start : start + each], depth)
        if level + 1 < depth:
            rows = slice(level * directions, (level + 1) * directions)
            first = map_tensors(lambda tensor, rows=rows: tensor[rows], state)  # type: ignore[misc]
            before, after = layer.args[1 : at - 1], layer.args[at + 3 :]
            args = (signal, *before, first, layer.current(own), layer.args[at + 1], 1, *after)
            signal = layer.function(*args)[0]


def _start_cell(
    layer: Layer, kind: str, signal: Tensor, weights: list[Any], stack: int = 1
) -> None:
    """`weights` is the input's, the state's, then any biases and an LSTM's projection."""
    gates = _GATES[kind]
    depth = stack + layer.goal.depth - 1
    size = mean_square(signal, layer.tracer.inputs)
    shallow = depth <= _MOST_SHALLOW_LAYERS
    # Gates halve what passes them. A plain cell has none, and a large input would saturate it.
    input_variance = (1.0 if shallow and gates > 1 else 0.25) / (size if 0 < size < math.inf else 1)
    # Each layer's memory blurs and delays its input, so a deep stack starts with less of it.
    state_variance = 1.0 if shallow else 1 / depth
    for weight, variance in zip(weights, (input_variance, state_variance), strict=False):
        if slot := layer.slot(weight):
            blocks = layer.draws.orthogonal(len(weight) // gates, weight.shape[1], weight, gates)
            slot.assign(math.sqrt(variance) * with_unit_gain(blocks.flatten(0, 1)))
    biases = [
        layer.fill(weight, 0) for weight in weights[2:] if weight is not None and weight.ndim == 1
    ]
    if gates > 1 and biases and biases[0]:
        # Second in both layouts is the gate that keeps the state.
        bias = torch.zeros_like(biases[0].value).view(gates, -1)
        bias[1] = 0.5 if shallow else -1
        biases[0].assign(bias.flatten())
    for weight in weights[2:]:
        if weight is not None and weight.ndim == 2 and (slot := layer.slot(weight)):
            slot.assign(
                with_unit_gain(layer.draws.orthogonal(len(weight), weight.shape[1], weight)[0])
            )


RULES = dict.fromkeys(RECURRENCES, start_recurrence)
