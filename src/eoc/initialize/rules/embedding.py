"""Embedding tables."""

import math

from eoc.initialize.layer import Layer
from eoc.probe.operations import EMBEDDINGS


def start_embedding(layer: Layer) -> None:
    """Normal entries. Where one table also makes the logits, all get rows of unit length."""
    weight = layer.argument(1, "weight")
    slot = layer.slot(weight)
    if slot is None:
        return
    variance = 1 / weight.shape[1] if layer.tied else layer.target
    table = layer.draws.normal(weight.shape, weight) * math.sqrt(variance)
    padding = layer.argument(2 if layer.op == "embedding" else 10, "padding_idx")
    if padding is not None:
        table[padding] = 0
    slot.assign(table)


RULES = dict.fromkeys(EMBEDDINGS, start_embedding)
