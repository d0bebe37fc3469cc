"""Normalisation layers, whose weight alone sets the size of their output."""

import math

from eoc.initialize.layer import Layer
from eoc.probe.operations import NORMS, weight_position


def start_normalisation(layer: Layer) -> None:
    """The same weight for every unit, which keeps mirrored pairs, and no bias."""
    position = weight_position(layer.op, layer.function)
    layer.fill(layer.argument(position, "weight"), math.sqrt(layer.target))
    layer.fill(layer.argument(position + 1, "bias"), 0)


RULES = dict.fromkeys(NORMS, start_normalisation)
