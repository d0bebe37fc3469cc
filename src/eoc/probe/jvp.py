"""Jacobian-vector products (JVPs) of single operations, from ordinary reverse mode.

Each operation is performed again on the side, so the model's own graph is not touched, and
`detach` and `no_grad` do not stop a tangent. Forward mode would need a level that threads share.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from eoc.probe import operations as ops
from eoc.probe.differences import central_difference
from eoc.probe.nested import map_tensors, tensors_in
from eoc.probe.operations import Args, Function, Kwargs
from eoc.probe.precision import widest_dtype, working_dtype

# Three kinds of operation need no second derivative. On average a quantiser passes a finite
# perturbation on, though its slope is zero.
_UNCHANGED = ops.CASTS | {"clone", "contiguous", "round", "floor", "ceil", "trunc", "sign"}
# Linear in each of these arguments, with a bias at that position.
_MULTILINEAR: dict[str, tuple[tuple[int, ...], int | None]] = {
    **dict.fromkeys(("linear", *ops.CONVOLUTIONS), ((0, 1), 2)),
    **dict.fromkeys(("mul", "matmul", "mm", "bmm"), ((0, 1), None)),
    **dict.fromkeys(("div", "dropout", "reshape", "flatten", "mean", "sum"), ((0,), None)),
    "addmm": ((1, 2), 0),
}
# The Jacobian is symmetric, so a JVP is a VJP. That holds for a norm without its weight.
_SYMMETRIC = ops.ACTIVATIONS | ops.NORMS | {"softmax"}
# Of a finite difference, relative to the operands.
_STEP = {torch.float64: 1e-6, torch.float32: 1e-2}
_SINGULAR_AT_ZERO = frozenset({"sqrt", "pow", "std"})


class _Seed(torch.autograd.Function):
    """A scalar to start from. Given cotangents, `torch.autograd.grad` takes 0.3 s to load SymPy."""

    @staticmethod
    def forward(ctx: Any, cotangents: Sequence[Tensor], *_outputs: Tensor) -> Tensor:
        ctx.cotangents = cotangents
        return torch.zeros((), device="cpu")

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.cotangents


def seeded(outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> Tensor:
    """A scalar whose gradient with respect to `outputs` is `cotangents`."""
    return _Seed.apply(cotangents, *outputs)


def transposed_vjp(outputs: list[Tensor], inputs: list[Any], tangents: list[Tensor]) -> list[Any]:
    """The VJP is linear in its cotangent, so its own VJP is the JVP. Empty without that."""
    cotangents = [torch.zeros_like(output, requires_grad=True) for output in outputs]
    pulled = torch.autograd.grad(
        seeded(outputs, cotangents), inputs, create_graph=True, allow_unused=True
    )
    pairs = [(g, t.to(g.dtype)) for g, t in zip(pulled, tangents, strict=True) if g is not None]
    try:
        return list(torch.autograd.grad(seeded(*zip(*pairs, strict=True)), cotangents))
    except RuntimeError, TypeError:
        return []


class Differentiator:
    """Gives JVPs, and remembers which operations have no second derivative."""

    def __init__(self) -> None:
        self._once_differentiable: set[str] = set()

    def jvp(
        self,
        op: str,
        function: Function,
        args: Args,
        kwargs: Kwargs,
        tangents: dict[int, Tensor],
        dtype: torch.dtype,
    ) -> list[Tensor | None]:
        """A tangent for each floating result, from `tangents` by the identity of an operand.

        `function` must not change its arguments. `dtype` is that of the result.
        """
        first = tangents.get(id(args[0])) if args else None
        only_first = first is not None and len(tangents) == 1
        if op in _UNCHANGED and first is not None:
            return [first.clone()]
        if op == "add" and len(args) == 2 and not kwargs:
            terms = [tangents[id(arg)] for arg in args if id(arg) in tangents]
            return [terms[0] + terms[1] if len(terms) == 2 else terms[0].clone()]
        with ExitStack() as stack:
            if torch.is_inference_mode_enabled():
                stack.enter_context(torch.inference_mode(False))
            device = next(iter(tangents.values())).device.type
            if torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
            # bfloat16 has float32's range, so its large matrices need not be raised.
            dtype = dtype if dtype == torch.bfloat16 and op in _MULTILINEAR else working_dtype(dtype)
            if terms := _multilinear(op, function, args, kwargs, tangents, dtype):
                return [sum(terms[1:], terms[0])]
            # A graph of our own, which an enclosing checkpoint must not drop and recompute.
            stack.enter_context(torch.enable_grad())
            stack.enter_context(saved_tensors_hooks(Tensor.detach, _itself))
            if op in _SYMMETRIC and only_first:
                with suppress(RuntimeError):  # Under `vmap`, no graph can be begun.
                    return [_symmetric(op, function, args, kwargs, first, dtype)]
            found = self._general(op, function, args, kwargs, tangents, dtype)
        for tangent in found if op in _SINGULAR_AT_ZERO else ():
            if tangent is not None:  # An unperturbed zero stays so, where torch gives 0 times ∞.
                tangent.nan_to_num_(0, math.inf, -math.inf)
        return found

    def _general(
        self, op: str, function: Function, args: Args, kwargs: Kwargs, tangents: Any, dtype: torch.dtype
    ) -> list[Tensor | None]:
        operands = {id(tensor): tensor for tensor in tensors_in((args, kwargs))}
        values = [_plain(operands[key], dtype) for key in tangents]

        def at(*values: Tensor) -> list[Tensor]:
            given = dict(zip(tangents, values, strict=True))
            precision = values[0].dtype.to_real()
            new_args, new_kwargs = map_tensors(
                lambda t: given[id(t)] if id(t) in given else _plain(t, precision), (args, kwargs)
            )
            return floating_in(function(*new_args, **new_kwargs))

        directions, has_derivative = [*tangents.values()], True
        if op not in self._once_differentiable:
            try:
                inputs = [value.detach().requires_grad_() for value in values]
                results = at(*inputs)
                smooth = [result for result in results if result.requires_grad]
                if found := transposed_vjp(smooth, inputs, directions):
                    return [found.pop(0) if result.requires_grad else None for result in results]
                self._once_differentiable.add(op)
            except RuntimeError:
                has_derivative = False
        with torch.no_grad():
            size, length = (sum(map(_length, part)) for part in (values, directions))
            spacing = _STEP[size.dtype] * size.clamp(min=1e-30) / length.clamp(min=1e-30)
            slopes = central_difference(at, values, directions, spacing)
        return [slope if has_derivative or slope.any() else None for slope in slopes]


def _length(tensor: Tensor) -> Tensor:
    entries = tensor.coalesce().values() if tensor.is_sparse else tensor
    return entries.abs().amax().to(widest_dtype(tensor.device))


def floating_in(value: Any) -> list[Tensor]:
    """The tensors in `value` that can have a tangent."""
    return [t for t in tensors_in(value) if t.is_floating_point() or t.is_complex()]


def _itself(tensor: Tensor) -> Tensor:
    return tensor


def _plain(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Outside any graph, and in the precision `dtype`."""
    tensor = tensor.clone() if tensor.is_inference() else tensor
    tensor = tensor.detach() if tensor.requires_grad else tensor
    if tensor.is_complex():
        return tensor.to(dtype.to_complex())
    return tensor.to(dtype) if tensor.is_floating_point() else tensor


def _multilinear(
    op: str, function: Function, args: Args, kwargs: Kwargs, tangents: Any, dtype: torch.dtype
) -> list[Tensor]:
    """The operation with each factor in turn replaced by its tangent; empty if that is no JVP."""
    factors, bias_at = _MULTILINEAR.get(op, ((), None))
    moving = [at for at in factors if at < len(args) and id(args[at]) in tangents]
    perturbed = sum(id(tensor) in tangents for tensor in tensors_in((args, kwargs)))
    if len(moving) < perturbed or kwargs.get("rounding_mode"):
        return []
    if bias_at is not None:
        zero = torch.zeros_like(args[0]) if op == "addmm" else None
        args, kwargs = ops.with_argument(args, kwargs, bias_at, "bias", zero)
    terms = (ops.with_argument(args, kwargs, at, "", tangents[id(args[at])]) for at in moving)
    return [function(*a, **k) for a, k in map_tensors(lambda t: _plain(t, dtype), list(terms))]


def _symmetric(
    op: str, function: Function, args: Args, kwargs: Kwargs, tangent: Any, dtype: torch.dtype
) -> Tensor:
    args, kwargs = map_tensors(lambda tensor: _plain(tensor, dtype), (args, kwargs))
    x, weight = args[0].detach().requires_grad_(), None
    if op in ops.NORMS:
        at = ops.weight_position(op, function)
        if (weight := ops.argument(args, kwargs, at, "weight")) is not None:
            args, kwargs = ops.with_argument(args, kwargs, at, "weight", torch.ones_like(weight))
    (found,) = torch.autograd.grad(seeded([function(x, *args[1:], **kwargs)], [tangent]), [x])
    if weight is None:
        return found
    along_channels = op not in ("layer_norm", "rms_norm")
    return found.mul_(weight.view(-1, *[1] * (x.ndim - 2)) if along_channels else weight)
