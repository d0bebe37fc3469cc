"""Parameters that a model multiplies or adds by hand: gains, biases and position tables."""

import math

from torch import nn

from eoc.initialize.layer import Layer, mean_square

# Positions should be told apart without drowning what is at them.
_POSITION_SHARE = 0.1


def start_gain(layer: Layer) -> None:
    """A gain for each unit, as in a hand-written RMSNorm, starts at 1. A single gate is left."""
    for operand in layer.args:
        if isinstance(operand, nn.Parameter) and operand.squeeze().ndim == 1:
            layer.fill(operand, 1)


def start_shift(layer: Layer) -> None:
    """A bias starts at zero, and a table of positions as noise well below the signal."""
    signal = next((operand for operand in layer.args if layer.tracer.node_of(operand)), None)
    for operand in layer.args:
        sources = layer.tracer.parameters_of(operand)
        if len(sources) != 1 or signal is None or not layer.is_open(sources[0]):
            continue
        parameter = sources[0]
        if parameter.squeeze().ndim <= 1:
            layer.fill(operand if operand.numel() == parameter.numel() else None, 0)
        elif slot := layer.slot(parameter):
            # The operand may be a slice, a lookup or an interpolation of the table.
            size = mean_square(signal, layer.tracer.inputs)
            scale = math.sqrt(_POSITION_SHARE * (size if 0 < size < math.inf else 1))
            slot.assign(scale * layer.draws.normal(parameter.shape, parameter))


RULES = {"mul": start_gain, "add": start_shift}
