"""`torch.nn.MultiheadAttention`: unit queries, keys and values, and an output sized by the data."""

import math

import torch

from eoc.initialize.layer import Layer, mean_square
from eoc.initialize.matrices import with_unit_gain
from eoc.probe.operations import ATTENTION


def start_attention(layer: Layer) -> None:
    """Scores start with unit variance, so that attention is neither uniform nor one-hot."""
    sources = [layer.argument(at, name) for at, name in enumerate(("query", "key", "value"))]
    width = layer.argument(3, "embed_dim_to_check")
    projections = []
    for source in sources:
        size = mean_square(source, layer.tracer.inputs)
        matrix = with_unit_gain(layer.draws.orthogonal(width, source.shape[-1], source)[0])
        projections.append(matrix / math.sqrt(size if 0 < size < math.inf else 1))
    if joint := layer.slot(layer.argument(5, "in_proj_weight")):
        joint.assign(torch.cat(projections))
    for letter, projection in zip("qkv", projections, strict=True):
        if separate := layer.slot(layer.kwargs.get(f"{letter}_proj_weight")):
            separate.assign(projection)
    for position, name in (
        (6, "in_proj_bias"),
        (7, "bias_k"),
        (8, "bias_v"),
        (12, "out_proj_bias"),
    ):
        layer.fill(layer.argument(position, name), 0)
    if out := layer.slot(layer.argument(11, "out_proj_weight")):
        out.assign(layer.draws.orthogonal(width, width, out.value)[0])
        layer.rescale(out, layer.run()[0], layer.target)


RULES = {ATTENTION: start_attention}
