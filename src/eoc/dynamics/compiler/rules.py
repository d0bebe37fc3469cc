"""How each operation on a tape carries tangents.

A tangent has its tensor's shape after one leading axis of k directions, and None stands for zero.
A rule takes the step, its arguments, their tangents and its result. Autograd serves every
operation that has no rule here, but costs many times as much a call.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from eoc.dynamics.compiler.tape import Step, aten
from eoc.probe.nested import map_tensors, tensors_in

Rule = Callable[[Step, list[Any], list[Any], Any], Any]

# Functions of one tensor, from its tangent t, the result y, and the arguments.
_UNARY: dict[str, Callable[..., Tensor]] = {
    "relu": lambda t, y, x: aten.threshold_backward(t, y, 0),
    "tanh": lambda t, y, x: aten.tanh_backward(t, y),
    "sigmoid": lambda t, y, x: aten.sigmoid_backward(t, y),
    "leaky_relu": lambda t, y, x, slope: aten.leaky_relu_backward(t, x, slope, False),
    "hardtanh": lambda t, y, x, low, high: aten.hardtanh_backward(t, x, low, high),
    "softplus": lambda t, y, x, beta, limit: aten.softplus_backward(t, x, beta, limit),
    "elu": lambda t, y, x, *scales: aten.elu_backward(t, *scales, False, x),
    "silu": lambda t, y, x: aten.silu_backward(t, x),
    "gelu": lambda t, y, x, **kind: t * aten.gelu_backward(torch.ones_like(x), x, **kind),
    **dict.fromkeys(
        ("clamp", "clamp_min", "clamp_max"), lambda t, y, x, *_: _lifted(t, y) * (y == x)
    ),
    "sin": lambda t, y, x: t * x.cos(),
    "cos": lambda t, y, x: t * -x.sin(),
    "exp": lambda t, y, x: t * y,
    "log": lambda t, y, x: t / x,
    "sqrt": lambda t, y, x: t / (2 * y),
    "rsqrt": lambda t, y, x: t * (-0.5 * y / x),
    "reciprocal": lambda t, y, x: t * -(y * y),
    "abs": lambda t, y, x: t * x.sign(),
    "neg": lambda t, y, x: -t,
    "clone": lambda t, y, x, **_: t,
    "_to_copy": lambda t, y, x, **_: t.to(y.device, y.dtype),
    "pow": lambda t, y, x, power: t * (power * x ** (power - 1) if power else 0.0),
    "remainder": lambda t, y, x, _: t,
    "fmod": lambda t, y, x, _: t,
}
_FLAT = {"floor", "ceil", "round", "trunc", "sign", "sgn", "floor_divide"}
_SHAPE_ONLY = {"empty", "zeros", "ones", "full"}
_FLAT |= {f"{kind}_like" for kind in _SHAPE_ONLY} | {f"new_{kind}" for kind in _SHAPE_ONLY}
RESHAPES = {"view", "_unsafe_view", "unsqueeze", "squeeze", "alias", "detach"}
# Linear operations whose second argument is an axis or a list of axes.
_ALONG_AXES = {"select", "slice", "unbind", "sum", "mean", "flip", "cumsum", "index_select"}
_SPLITS = {"split", "unsafe_split", "split_with_sizes", "unsafe_split_with_sizes"}
# Linear operations that treat the first axis as a batch.
_PER_SAMPLE = {"avg_pool2d", "_adaptive_avg_pool2d", "pixel_shuffle", "pixel_unshuffle"}
_OTHER_LINEAR = {"t", "transpose", "roll", "repeat", "index", "gather", "sum", "mean"}


def rule_for(step: Step, moving: list[bool]) -> Rule | None:
    """The rule for a step, given which arguments have tangents; None if its result has none."""
    name = step.name
    types = [slot.dtype for slot in (*step.outputs, *step.reads)]
    if any(dtype.is_complex for dtype in types):
        return _by_autograd
    if name in _FLAT or not any(slot.dtype.is_floating_point for slot in step.outputs):
        return None
    if name in _RULES and not step.kwargs.get("rounding_mode"):
        return _RULES[name]
    if any(moving[1:]):
        return _by_autograd
    if name in _UNARY and not (name == "pow" and step.op is not aten.pow.Tensor_Scalar):
        if name in ("remainder", "fmod") and step.outputs[0].shape != step.args[0].shape:
            return _by_autograd
        unary = _UNARY[name]
        return lambda step, args, tangents, y: unary(tangents[0], y, *args, **step.kwargs)
    return _rule_of_first_argument(step)


def _rule_of_first_argument(step: Step) -> Rule:
    name = step.name
    if name in RESHAPES:
        return lambda step, args, tangents, y: tangents[0].reshape(-1, *y.shape)
    if name in ("expand", "cast"):
        return lambda step, args, tangents, y: _lifted(tangents[0], y)
    if name == "take" and step.op is not aten.take.default:
        return lambda step, args, tangents, y: tangents[0].reshape(len(tangents[0]), -1)[:, args[1]]
    if name in _SPLITS:
        return lambda step, args, t, y: step.op(t[0], args[1], _shifted(args[2]))
    if name in _ALONG_AXES and len(step.args) > 1 and step.args[1] not in (None, []):
        return lambda step, args, t, y: step.op(t[0], _shifted(args[1]), *args[2:], **step.kwargs)
    if name == "roll" and step.args[2]:
        return lambda step, args, t, y: t[0].roll(args[1], _shifted(args[2]))
    if name == "permute":
        return lambda step, args, t, y: t[0].permute(0, *_shifted(args[1]))
    if name in ("transpose", "t") and len(step.outputs[0].shape) > 1:
        return lambda step, args, t, y: t[0].transpose(*_shifted(args[1:] or [0, 1]))
    if name in _PER_SAMPLE and len(step.outputs[0].shape) == 4:
        return lambda step, args, t, y: _folded(lambda rows: step.op(rows, *args[1:]), t[0])
    if name in _OTHER_LINEAR:
        return lambda step, args, t, y: _each(lambda v: step.op(v, *args[1:], **step.kwargs), t[0])
    if name in ("_softmax", "_safe_softmax"):
        return _softmax
    if name == "native_layer_norm":
        return _layer_norm
    if name == "native_group_norm":
        return _group_norm
    if name == "max_pool2d_with_indices":
        return _max_pool
    return _by_autograd


def _folded(linear: Callable[[Tensor], Tensor], tangent: Tensor) -> Tensor:
    """Apply a per-sample linear operation to all directions in one batch."""
    return linear(tangent.flatten(0, 1)).unflatten(0, tangent.shape[:2])


def _each(linear: Callable[..., Any], *tangents: Tensor) -> Any:
    if len(tangents[0]) > 1:
        return torch.vmap(linear)(*tangents)
    result = linear(*(tangent[0] for tangent in tangents))
    return result[None] if isinstance(result, Tensor) else [part[None] for part in result]


def _shifted(axes: Any) -> Any:
    return axes + (axes >= 0) if isinstance(axes, int) else [_shifted(axis) for axis in axes]


def _lifted(tangent: Tensor, y: Tensor) -> Tensor:
    """Line a tangent up with a result that has more axes."""
    missing = y.ndim + 1 - tangent.ndim
    return tangent[(slice(None), *[None] * missing)] if missing else tangent


def _combination(y: Tensor, *terms: tuple[Tensor | None, Any]) -> Tensor:
    """The sum of each tangent times its factor, where None is one."""
    total: Any = None
    for tangent, factor in terms:
        if tangent is not None:
            term = _lifted(tangent, y) if factor is None else _lifted(tangent, y) * factor
            total = term if total is None else total + term
    return total


def _sum(step: Step, args: list[Any], t: list[Any], y: Tensor) -> Tensor:
    alpha = args[2] if len(args) > 2 else step.kwargs.get("alpha", 1)
    first, second = (t[1], t[0]) if step.name == "rsub" else t[:2]
    factor = alpha if step.name == "add" else -alpha
    return _combination(y, (first, None), (second, None if factor == 1 else factor))


def _quotient(step: Step, args: list[Any], t: list[Any], y: Tensor) -> Tensor:
    return _combination(y, (t[0], None), (t[1], None if t[1] is None else -y)) / args[1]


def _where(step: Step, args: list[Any], t: list[Any], y: Tensor) -> Tensor:
    yes, no = (0.0 if tangent is None else _lifted(tangent, y) for tangent in t[1:])
    return torch.where(args[0], yes, no)


def _extreme(step: Step, args: list[Any], t: list[Any], y: Tensor) -> Tensor:
    return _where(step, [y == args[0]], [None, *t], y)


def _matrix_product(step: Step, args: list[Any], t: list[Any], y: Tensor) -> Tensor:
    (left, right), (t_left, t_right) = args[-2:], t[-2:]
    return _combination(
        y,
        (None if t_left is None else t_left @ right, step.kwargs.get("alpha")),
        (None if t_right is None else _left_product(left, t_right), step.kwargs.get("alpha")),
        (t[0] if len(args) == 3 else None, step.kwargs.get("beta")),
    )


def _left_product(left: Tensor, tangent: Tensor) -> Tensor:
    if left.ndim > 2:
        return left @ tangent
    # One plain product, which a sparse matrix takes too.
    columns = left @ tangent.transpose(0, 1).flatten(1)
    return columns.unflatten(1, (len(tangent), -1)).transpose(0, 1)


def _filled(parts: list[Tensor], tangents: list[Any]) -> list[Tensor]:
    k = next(len(tangent) for tangent in tangents if tangent is not None)
    pairs = zip(parts, tangents, strict=True)
    return [part.new_zeros(k, *part.shape) if t is None else t for part, t in pairs]


def _join(step: Step, args: list[Any], t: list[Any], y: Tensor) -> Tensor:
    return step.op([part for part in _filled(args[0], t[0]) if part.numel()], _shifted(args[1]))


def _put(step: Step, args: list[Any], t: list[Any], y: Tensor) -> Tensor:
    if step.op is aten.put.default:
        return _by_autograd(step, args, t, y)
    base, values = (part.reshape(len(part), -1) for part in _filled(args[::2], t[::2]))
    return base.index_copy(1, args[1].reshape(-1), values).view(-1, *y.shape)


def _softmax(step: Step, args: list[Any], t: list[Any], y: Tensor) -> Tensor:
    weighted = t[0] * y
    return weighted.addcmul_(weighted.sum(_shifted(args[1]), keepdim=True), y, value=-1)


def _standardised(t: Tensor, x: Tensor, mean: Tensor, inverse: Tensor, axes: list[int]) -> Tensor:
    """The tangent of (x - mean) / deviation, times the deviation."""
    unit = (x - mean) * inverse
    return t - t.mean(axes, keepdim=True) - unit * (unit * t).mean(axes, keepdim=True)


def _layer_norm(step: Step, args: list[Any], t: list[Any], result: Any) -> Any:
    x, shape, weight = args[:3]
    _, mean, inverse = result
    change = _standardised(t[0], x, mean, inverse, list(range(-len(shape), 0)))
    return change * (inverse if weight is None else inverse * weight), None, None


def _group_norm(step: Step, args: list[Any], t: list[Any], result: Any) -> Any:
    x, weight = args[:2]
    mean, inverse = result[1][..., None], result[2][..., None]
    grouped = x.reshape(*mean.shape[:2], -1)
    change = _standardised(t[0].reshape(-1, *grouped.shape), grouped, mean, inverse, [-1]) * inverse
    change = change.reshape(-1, *x.shape)
    return change if weight is None else change * weight.view(-1, *[1] * (x.ndim - 2)), None, None


def _max_pool(step: Step, args: list[Any], t: list[Any], result: Any) -> Any:
    # With the channels last, the gather reads and writes memory in order.
    pixels, winners = (part.flatten(-2).transpose(-1, -2) for part in (t[0], result[1]))
    picked = pixels.gather(-2, winners.expand(len(pixels), *winners.shape))
    return picked.transpose(-1, -2).unflatten(-1, result[0].shape[-2:]), None


@torch.enable_grad()
def _by_autograd(step: Step, args: list[Any], t: list[Any], y: Any) -> Any:
    """The VJP u -> Jᵀu is linear, so its own VJP is the JVP v -> Jv.

    Torch's forward mode would do, but its levels are process-wide: two threads cannot both use it.
    """
    pointwise = torch.Tag.pointwise in step.op.tags and isinstance(y, Tensor)
    pointwise = pointwise and not any(part.is_complex() for part in tensors_in([y, args]))
    inputs, tangents = list[Tensor](), list[Tensor]()

    def tracked(arg: Any, tangent: Any) -> Any:
        if isinstance(tangent, list):
            return [tracked(*pair) for pair in zip(arg, tangent, strict=True)]
        if tangent is None:  # Autograd refuses to keep a tensor made in inference mode.
            return map_tensors(lambda c: c.clone() if c.is_inference() else c, arg)
        inputs.append((arg.expand_as(y) if pointwise else arg).contiguous().detach())
        tangents.append(tangent)
        return inputs[-1].requires_grad_()

    results = tensors_in(step.op(*tracked(args, t), **step.kwargs))
    smooth = [result for result in results if result.requires_grad]
    if not smooth:
        return None
    if pointwise:  # The Jacobian is diagonal, so one VJP serves every direction.
        slopes = torch.autograd.grad(smooth, inputs, torch.ones_like(y), materialize_grads=True)
        return _combination(y, *zip(tangents, slopes, strict=True))
    cotangents = [torch.zeros_like(result, requires_grad=True) for result in smooth]
    vjps = torch.autograd.grad(smooth, inputs, cotangents, create_graph=True, allow_unused=True)
    live = [i for i, vjp in enumerate(vjps) if vjp is not None and vjp.requires_grad]
    if not live:
        return None
    directions = [
        torch.autograd.grad([vjps[i] for i in live], cotangents, v, True, allow_unused=True)
        for v in zip(*(tangents[i] for i in live), strict=True)
    ]
    columns = zip(*directions, strict=True)
    jvps = iter([None if parts[0] is None else torch.stack(parts) for parts in columns])
    found = [next(jvps) if result.requires_grad else None for result in results]
    return found[0] if isinstance(y, Tensor) else found


_RULES: dict[str, Rule] = {
    **dict.fromkeys(("add", "sub", "rsub"), _sum),
    **dict.fromkeys(("mm", "bmm", "addmm", "baddbmm", "_sparse_addmm"), _matrix_product),
    **dict.fromkeys(("maximum", "minimum"), _extreme),
    **dict.fromkeys(("cat", "stack"), _join),
    "mul": lambda step, args, t, y: _combination(y, (t[0], args[1]), (t[1], args[0])),
    "div": _quotient,
    "where": _where,
    "put": _put,
}
