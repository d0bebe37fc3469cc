"""Dense layers and convolutions: orthogonal, mirrored or centred as the plan says."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from eoc.initialize import matrices
from eoc.initialize.layer import Layer
from eoc.initialize.rules.unknown import start_by_rescaling
from eoc.probe.operations import CONVOLUTIONS, DENSE
from eoc.probe.precision import full_precision

_LEAST_VALUES_TO_CENTRE, _LEAST_VARIANCE_TO_CENTRE = 8, 1e-6


def start_dense(layer: Layer) -> None:
    """`linear`, `addmm` or a product with a matrix on the right."""
    if layer.op == "linear":
        weight, bias = layer.argument(1, "weight"), layer.argument(2, "bias")
    elif layer.op == "addmm":
        weight, bias = layer.argument(2, "mat2"), layer.argument(0, "input")
    else:
        weight, bias = layer.argument(1, "other"), None
    if (
        weight is None
        or weight.ndim != 2
        or (layer.op != "linear" and not layer.tracer.parameters_of(weight))
    ):
        start_by_rescaling(layer)
    elif layer.op == "linear":
        _start(layer, weight, bias, -1, lambda: _draw(layer, weight, *weight.shape))
    else:
        _start(layer, weight, bias, -1, lambda: _draw(layer, weight, *weight.T.shape).T)


def start_convolution(layer: Layer) -> None:
    """Any dimension, stride, dilation and grouping, plain or transposed."""
    weight, bias = layer.argument(1, "weight"), layer.argument(2, "bias")
    groups, taps = layer.argument(6, "groups", 1), tuple(weight.shape[2:])
    transposed = "transpose" in layer.op
    outputs, inputs = weight.shape[:2]
    if transposed:
        outputs, inputs = inputs * groups, outputs // groups
    # Under a stride, the centre tap alone would drop pixels or leave holes.
    strided = np.max(layer.argument(3, "stride", 1)) > 1
    centred = layer.weights == "orthogonal" or (layer.goal.deep and not layer.goal.first)

    def draw() -> Tensor:
        kernel = _draw(layer, weight, outputs, inputs, taps, groups, centred and not strided)
        if transposed:
            kernel = kernel.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
        return kernel

    _start(layer, weight, bias, -1 - len(taps), draw)


def _start(
    layer: Layer, weight: Tensor, bias: Tensor | None, axis: int, draw: Callable[[], Tensor]
) -> None:
    slot, bias_slot = layer.slot(weight), layer.fill(bias, 0)
    if slot is None:
        return
    goal = layer.goal
    slot.assign(draw())
    bias_var = float(goal.edge.bias_var) if goal.edge and bias_slot else 0.0
    if goal.edge and goal.follows_activation:
        slot.assign(slot.value * math.sqrt(goal.edge.weight_var))
    else:
        output = layer.run()
        output = output.to(torch.promote_types(output.dtype, torch.float32))
        if bias is not None and bias_slot is None and bias.ndim == 1:  # A frozen bias.
            output = output - bias.view(-1, *[1] * (-1 - axis))
        means = _offsets(layer, output, axis) if goal.offset and bias_slot else output.new_zeros(1)
        before = slot.value.norm()
        centred = output - means.view(-1, *[1] * (-1 - axis))
        layer.rescale(slot, centred, max(layer.target - bias_var, layer.target / 100))
        if bias_slot and goal.offset:
            bias_slot.assign(-means * slot.value.norm() / before)
    if bias_slot and bias_var:
        bias_slot.assign(math.sqrt(bias_var) * layer.draws.normal(bias_slot.value.shape, weight))


def _offsets(layer: Layer, output: Tensor, axis: int) -> Tensor:
    """Each unit's mean or, if the batch is too small or too alike, its answer to the offset."""
    by_unit = output.movedim(axis, 0).reshape(output.shape[axis], -1)
    if by_unit.shape[1] >= _LEAST_VALUES_TO_CENTRE:
        variances, means = torch.var_mean(by_unit, 1)
        if variances.sum() > _LEAST_VARIANCE_TO_CENTRE * means.square().sum():
            return means
    args = list(layer.current(layer.args))
    position = int(layer.op == "addmm")
    args[position] = torch.full_like(args[position], layer.goal.offset)
    answer = layer.function(*args, **layer.current(layer.kwargs))
    return answer.movedim(axis, 0).reshape(len(by_unit), -1).mean(1)


def _draw(
    layer: Layer,
    like: Tensor,
    outputs: int,
    inputs: int,
    taps: tuple[int, ...] = (),
    groups: int = 1,
    centre_only: bool = False,
) -> Tensor:
    """A kernel of shape (outputs, inputs of one group, *taps) and unit gain."""
    goal, draws = layer.goal, layer.draws
    if layer.weights == "gaussian":
        return draws.normal((outputs, inputs, *taps), like) / math.sqrt(inputs * math.prod(taps))
    if layer.weights == "auto" and groups == outputs and inputs == 1 and groups > 1 and goal.deep:
        # Depthwise: one filter for all channels keeps mirrored pairs as they are.
        kernel = like.new_ones(outputs, 1, *taps)
        return matrices.at_centre(like.new_ones(outputs, 1), taps) if centre_only else kernel

    per_group = outputs // groups
    mirrored = goal.mirrored and per_group > 1
    pairs = [unit for unit in goal.pairs if unit + 1 < inputs]
    if groups > 1 and (len(goal.pairs) * 2 != inputs * groups or inputs % 2):
        pairs = []
    rows = (per_group + 1) // 2 if mirrored else per_group
    columns = len(matrices.read_units(pairs, inputs))
    if math.prod(taps) > 1 and not centre_only:
        core = draws.orthogonal(rows, columns * math.prod(taps), like, groups)
        core = core.reshape(groups * rows, columns, *taps)
    else:
        core = matrices.at_centre(_matrix(layer, like, rows, columns, groups, per_group), taps)
    kernel = matrices.take_differences(core, pairs, inputs)
    if mirrored:
        kernel = torch.cat(
            [matrices.mirror_outputs(part, per_group) for part in kernel.split(rows)]
        )
    return matrices.with_unit_gain(kernel)


def _matrix(layer: Layer, like: Tensor, rows: int, columns: int, groups: int, units: int) -> Tensor:
    """Orthogonal. After a layer that widened, it keeps the directions which hold the signal."""
    frame = layer.given_frame
    if groups == 1 and rows < columns and frame is not None and len(frame) == columns:
        matrix = layer.draws.narrowing(rows, frame)[None]
    else:
        matrix = layer.draws.orthogonal(rows, columns, like, groups)
    matrix = matrix.flatten(0, 1)
    if groups == 1 and layer.goal.deep and layer.weights == "auto":
        with full_precision(matrix.device):
            reached = matrix if frame is None or len(frame) != columns else matrix @ frame
        read = units // 2 if layer.goal.mirrored else units
        layer.frame = reached[:read] if reached.shape[1] < read else None
    return matrix


RULES = dict.fromkeys(DENSE, start_dense) | dict.fromkeys(CONVOLUTIONS, start_convolution)
