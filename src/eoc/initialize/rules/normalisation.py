"""Normalisation layers, whose weight alone sets the size of their output."""

import math

from eoc.initialize.layer import Layer

_WEIGHT_AT = {"batch_norm": 3, "instance_norm": 3, "layer_norm": 2, "group_norm": 2, "rms_norm": 2}


def start_normalisation(layer: Layer) -> None:
    """The same weight for every unit, which keeps mirrored pairs, and no bias."""
    position = _WEIGHT_AT[layer.op]
    layer.fill(layer.argument(position, "weight"), math.sqrt(layer.target))
    layer.fill(layer.argument(position + 1, "bias"), 0)


RULES = dict.fromkeys(_WEIGHT_AT, start_normalisation)
