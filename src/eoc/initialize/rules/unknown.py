"""Weight layers of a form that the theory does not cover: the data sets their scale."""

import math

from eoc.initialize.layer import Layer
from eoc.probe.nested import main_tensor, tensors_in
from eoc.probe.operations import FOREIGN


def start_by_rescaling(layer: Layer) -> None:
    """Normal weights and zero biases, the last weight scaled to give the output its size."""
    slots = []
    for operand in tensors_in((layer.args, layer.kwargs)):
        if operand.ndim <= 1:
            layer.fill(operand if layer.op == "bilinear" else None, 0)
        elif slot := layer.slot(operand):
            slot.assign(layer.draws.normal(operand.shape, operand) / math.sqrt(max(operand.shape)))
            slots.append(slot)
    if slots and (output := main_tensor(layer.run())) is not None:
        layer.rescale(slots[-1], output, layer.target)


RULES = dict.fromkeys(
    ("einsum", "bmm", "baddbmm", "bilinear", "tensordot", FOREIGN), start_by_rescaling
)
