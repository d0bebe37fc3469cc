"""Carry a perturbation through any one operation, by forward-mode differentiation.

The perturbation follows the map that the model computes: `detach` and `no_grad` do not stop it.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.autograd.graph import saved_tensors_hooks
from torch.nn.attention import SDPBackend, sdpa_kernel

from eoc.core.errors import EocError
from eoc.probe.gradients import pulled_back
from eoc.probe.nested import map_tensors, tensors_in
from eoc.probe.operations import (
    CONVOLUTIONS,
    CUSTOM,
    RECURRENCES,
    Args,
    Kwargs,
    argument,
    with_argument,
)
from eoc.probe.products import fastest_linear
from eoc.probe.switches import replaced

Function = Callable[..., Any]

_DIFFERENCE_STEP = 1e-6


@contextmanager
def carrying() -> Iterator[None]:
    """The context in which `attach`, `split` and `carry` work."""
    with (
        forward_ad.dual_level(),
        sdpa_kernel(SDPBackend.MATH),
        # Inference mode would drop the perturbation, where `no_grad` only stops the gradient.
        replaced(torch.inference_mode, "__enter__", _enter_as_no_grad),
    ):
        yield


def _enter_as_no_grad(mode: Any) -> None:
    mode._inference_mode_context = torch.set_grad_enabled(not mode.mode)


def attach(value: Tensor, tangent: Tensor) -> Tensor:
    """`value`, carrying the perturbation `tangent`."""
    return forward_ad.make_dual(value, tangent)


def split(tensor: Tensor) -> tuple[Tensor, Tensor | None]:
    """A tensor's value, and its perturbation if it carries one."""
    return forward_ad.unpack_dual(tensor) if tensor.layout is torch.strided else (tensor, None)


def carry(name: str, function: Function, args: Args, kwargs: Kwargs) -> Any:
    """Perform an operation so that its result carries the perturbation onward."""
    rule = _RULES.get(name)
    if rule is not None and "out" not in kwargs:
        result = rule(function, args, kwargs)
        if result is not None:
            return result
    try:
        return function(*args, **kwargs)
    except RuntimeError as error:
        if not isinstance(error, NotImplementedError) and "forward" not in str(error).lower():
            raise
        return _without_forward_rule(function, args, kwargs)


# Torch's own rules are right for the operations below, but take a path through Python that costs
# 0.1 ms whenever an operand is constant. A rule returns None to leave the work to torch.


def _linear_in(operands: tuple[int, ...], bias: int | None = None) -> Function:
    """The rule for an operation that is linear in whichever one of `operands` is perturbed."""

    def rule(function: Function, args: Args, kwargs: Kwargs) -> Tensor | None:
        found = _only_perturbed(args, kwargs)
        if found is None or found[0] not in operands:
            return None
        position, value, tangent = found
        result = function(*args[:position], value, *args[position + 1 :], **kwargs)
        args = (*args[:position], tangent, *args[position + 1 :])
        offset = None if bias is None else argument(args, kwargs, bias, "bias")
        if bias is not None and offset is not None:
            nothing = torch.zeros_like(offset) if bias == 0 else None
            args, kwargs = with_argument(args, kwargs, bias, "bias", nothing)
        return attach(result, function(*args, **kwargs))

    return rule


@contextmanager
def _own_graph() -> Iterator[None]:
    """A graph of our own, which an enclosing checkpoint must not drop and recompute."""
    with torch.enable_grad(), saved_tensors_hooks(Tensor.detach, lambda saved: saved):
        yield


def _only_perturbed(args: Args, kwargs: Kwargs) -> tuple[int, Tensor, Tensor] | None:
    found = None
    for position, operand in enumerate((*args, *kwargs.values())):
        if type(operand) is Tensor:
            value, tangent = split(operand)
            if tangent is not None:
                if found is not None or position >= len(args):
                    return None
                found = position, value, tangent
    return found


def _dense(function: Function, args: Args, kwargs: Kwargs) -> Tensor | None:
    return _linear_in((0,), bias=2)(fastest_linear, args, kwargs)


def _shift(function: Function, args: Args, kwargs: Kwargs) -> Tensor | None:
    found = _only_perturbed(args, kwargs)
    if found is None or len(args) != 2 or kwargs:
        return None
    position, value, tangent = found
    result = function(*args[:position], value, *args[position + 1 :])
    return attach(result, tangent.expand_as(result).to(result.dtype, copy=True))


def _division(function: Function, args: Args, kwargs: Kwargs) -> Tensor | None:
    return None if kwargs else _linear_in((0,))(function, args, kwargs)


def _normalisation(weight_at: int, channels_first: bool) -> Function:
    """Without its weight a normalisation has a symmetric Jacobian, so the fast backward serves."""

    def rule(function: Function, args: Args, kwargs: Kwargs) -> Tensor | None:
        found = _only_perturbed(args, kwargs)
        if found is None or found[0] != 0 or function.__module__ != "torch.nn.functional":
            return None
        _, value, tangent = found
        if value.requires_grad:  # The model may differentiate through it, and needs its graph.
            return None
        weight = argument(args, kwargs, weight_at, "weight")
        bias = argument(args, kwargs, weight_at + 1, "bias")
        args, kwargs = with_argument(args, kwargs, weight_at, "weight", None)
        args, kwargs = with_argument(args, kwargs, weight_at + 1, "bias", None)
        with _own_graph():
            start = value.detach().requires_grad_()
            result = function(start, *args[1:], **kwargs)
            (tangent,) = pulled_back([result], [start], [tangent])
        result = result.detach()
        shape = (-1, *[1] * (value.ndim - 2))
        if weight is not None:
            weight = weight.view(shape) if channels_first else weight
            result.mul_(weight)
            tangent.mul_(weight)
        if bias is not None:
            result.add_(bias.view(shape) if channels_first else bias)
        return attach(result, tangent)

    return rule


def _rounding(function: Function, args: Args, kwargs: Kwargs) -> Tensor | None:
    """On average a quantiser passes a finite perturbation on, though its slope is zero."""
    value, tangent = split(args[0])
    return (
        None if tangent is None else attach(function(value, *args[1:], **kwargs), tangent.clone())
    )


def _singular_at_zero(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """An unperturbed zero under a root stays unperturbed, where torch would give 0 times ∞."""
    result = function(*args, **kwargs)
    if (tangent := split(result)[1]) is not None:
        tangent.nan_to_num_(0, math.inf, -math.inf)
    return result


def _through_detach(_function: Function, args: Args, _kwargs: Kwargs) -> Tensor | None:
    value, tangent = split(args[0])
    if tangent is None:
        return None
    return attach(value.detach(), tangent) if value.requires_grad else args[0].view_as(args[0])


def _unfused(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """The fused recurrent kernels have neither a forward rule nor a second derivative."""
    with ExitStack() as stack:
        backend: Any
        for backend in (torch.backends.mkldnn, torch.backends.cudnn):
            stack.callback(setattr, backend, "enabled", backend.enabled)
            backend.enabled = False
        return _without_forward_rule(function, args, kwargs)


def _without_forward_rule(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """Transpose the backward pass; where that cannot be differentiated, take a difference."""
    operands = {id(tensor): split(tensor) for tensor in tensors_in((args, kwargs))}
    tangents = {key: pair[1] for key, pair in operands.items() if pair[1] is not None}
    if not tangents:
        return function(*args, **kwargs)

    def run(substitute: Callable[[int, Tensor], Tensor]) -> Any:
        new_args, new_kwargs = map_tensors(
            lambda tensor: substitute(id(tensor), operands[id(tensor)][0]), (args, kwargs)
        )
        return function(*new_args, **new_kwargs)

    with _own_graph():
        starts = {key: operands[key][0].clone().requires_grad_() for key in tangents}
        result = run(lambda key, value: starts[key].clone() if key in starts else value)
        ends = [tensor for tensor in tensors_in(result) if tensor.requires_grad]
        try:
            carried = _transposed_backward(ends, [*starts.values()], [*tangents.values()])
        except Exception:  # A user's backward pass may refuse in any way.
            differences = _central_differences(run, operands, tangents)
            pairs = zip(tensors_in(result), differences, strict=True)
            carried = [change.to(end) for end, change in pairs if end.requires_grad]
    onward = dict(zip(map(id, ends), carried, strict=True))
    in_graph = torch.is_grad_enabled() and any(operands[key][0].requires_grad for key in tangents)

    def carried_on(end: Tensor) -> Tensor:
        if id(end) not in onward:
            return end
        if in_graph:
            end.register_hook(_refuse_second_derivative)
        return attach(end if in_graph else end.detach(), onward[id(end)].detach())

    return map_tensors(carried_on, result)


def _refuse_second_derivative(_gradient: Tensor) -> None:
    raise EocError(
        "The model differentiates through a custom function or a recurrent layer in its forward "
        "pass, and no perturbation can be carried through that. Pass the inner network instead."
    )


def _transposed_backward(
    ends: list[Tensor], starts: list[Tensor], tangents: list[Tensor]
) -> list[Tensor]:
    if not ends:
        return []
    cotangents = [torch.zeros_like(end, requires_grad=True) for end in ends]
    pulled = torch.autograd.grad(ends, starts, cotangents, create_graph=True)
    return list(torch.autograd.grad(pulled, cotangents, tangents))


def _central_differences(
    run: Function, operands: dict[int, tuple[Tensor, Tensor | None]], tangents: dict[int, Tensor]
) -> list[Tensor]:
    tangents = {key: _widened(tangent) for key, tangent in tangents.items()}
    size = sum(float(_widened(operands[key][0]).norm()) for key in tangents) or 1.0
    length = sum(float(tangent.norm()) for tangent in tangents.values()) or 1.0
    step = _DIFFERENCE_STEP * size / length

    def at(offset: float) -> list[Tensor]:
        def moved(key: int, value: Tensor) -> Tensor:
            return _widened(value) + offset * tangents[key] if key in tangents else _widened(value)

        return [end.double() for end in tensors_in(run(moved))]

    return [
        (ahead - behind) / (2 * step) for ahead, behind in zip(at(step), at(-step), strict=True)
    ]


def _widened(tensor: Tensor) -> Tensor:
    tensor = tensor.cpu() if tensor.is_mps else tensor  # It has no float64.
    return tensor.double() if tensor.is_floating_point() else tensor


_RULES: dict[str, Function] = {
    **dict.fromkeys(CONVOLUTIONS, _linear_in((0,), bias=2)),
    **dict.fromkeys(("mul", "matmul", "mm", "bmm"), _linear_in((0, 1))),
    **dict.fromkeys(("round", "floor", "ceil", "trunc"), _rounding),
    **dict.fromkeys(("sqrt", "pow", "std"), _singular_at_zero),
    **dict.fromkeys(RECURRENCES, _unfused),
    "linear": _dense,
    "detach": _through_detach,
    "data": _through_detach,
    "addmm": _linear_in((1, 2), bias=0),
    "add": _shift,
    "div": _division,
    "batch_norm": _normalisation(3, channels_first=True),
    "group_norm": _normalisation(2, channels_first=True),
    "layer_norm": _normalisation(2, channels_first=False),
    # An operator without a forward rule would silently drop the perturbation.
    CUSTOM: _without_forward_rule,
}
