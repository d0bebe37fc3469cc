"""Embedding tables."""

import math

from eoc.initialize.layer import Layer
from eoc.probe.operations import EMBEDDINGS, weight_position


def start_embedding(layer: Layer) -> None:
    """Normal entries. Where one table also makes the logits, all get rows of unit length."""
    position = weight_position(layer.op, layer.function)
    weight = layer.argument(position, "weight")
    slot = layer.slot(weight)
    if slot is None:
        return
    variance = 1 / weight.shape[1] if layer.tied else layer.target
    table = layer.draws.normal(weight.shape, weight) * math.sqrt(variance)
    padding = layer.argument(2 if layer.op == "embedding" else 10, "padding_idx")
    if padding is not None and (position or padding >= 0):  # To torch's own operator, -1 is none.
        table[padding] = 0
    slot.assign(table)


RULES = dict.fromkeys(EMBEDDINGS, start_embedding)
