"""Jacobian-vector products (JVPs) of single operations, from ordinary reverse mode.

Each operation is performed again on the side, so the model's own graph is not touched, and
`detach` and `no_grad` do not stop a tangent. Forward mode would need a level that threads share.
"""

import math
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from eoc.probe import operations as ops
from eoc.probe.differences import central_difference
from eoc.probe.internals import undispatched
from eoc.probe.isolation import Sandbox
from eoc.probe.nested import map_tensors, tensors_in
from eoc.probe.operations import Args, Function, Kwargs
from eoc.probe.precision import widest_dtype, working_dtype
from eoc.probe.products import fastest_linear

# Three kinds of operation need no second derivative. On average a quantiser passes a finite
# perturbation on, though its slope is zero.
_UNCHANGED = ops.CASTS | {"clone", "contiguous", "round", "floor", "ceil", "trunc"}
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
    cotangents = [torch.ones_like(output, requires_grad=True) for output in outputs]
    pulled = torch.autograd.grad(
        seeded(outputs, cotangents), inputs, create_graph=True, allow_unused=True
    )
    pairs = [(g, t.to(g.dtype)) for g, t in zip(pulled, tangents, strict=True) if g is not None]
    try:
        return list(torch.autograd.grad(seeded(*zip(*pairs, strict=True)), cotangents))
    except RuntimeError, TypeError:
        is_flat = not any(gradient.any() for gradient, _ in pairs)  # As `sign` is.
        return [torch.zeros_like(output) for output in outputs] if is_flat else []


class Operation:
    """A call that can be made again on other values, with the same dropout mask and no writes."""

    def __init__(
        self, op: str, function: Function, args: Args, kwargs: Kwargs, sandbox: Sandbox
    ) -> None:
        self.name, self.args = op.removesuffix("_"), args
        self.kwargs = {key: value for key, value in kwargs.items() if key != "out"}
        self.function, self._in_place = function, op.endswith("_")
        self._draws, self._place = sandbox.randomness.draws, sandbox.place
        self._drawn = self._draws[self._place]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.rewind()
        if not self._in_place:
            return self.function(*args, **kwargs)
        self.function(target := args[0].clone(), *args[1:], **kwargs)
        return target

    def rewind(self) -> None:
        """Let it draw the same random numbers once more."""
        if self._draws[self._place] != self._drawn:
            self._draws[self._place] = self._drawn

    def may_draw(self) -> bool:
        """After the model's own call, that is known. In place, that call is yet to come."""
        if self._in_place:
            return self.name not in ops.ACTIVATIONS and self.name != "add"
        return self._draws[self._place] != self._drawn


class Differentiator:
    """Gives JVPs, and remembers which operations have no second derivative."""

    def __init__(self) -> None:
        self._once_differentiable: set[str] = set()

    def jvp(self, op: Operation, tangents: dict[int, Tensor], dtype: torch.dtype) -> list[Any]:
        """A tangent or None for each floating result, which is of `dtype`.

        `tangents` are those of the operands, by identity.
        """
        device = next(iter(tangents.values())).device.type
        with (
            nullcontext() if op.may_draw() else undispatched(),
            torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext(),
            torch.autocast(device, enabled=False)
            if torch.is_autocast_enabled(device)
            else nullcontext(),
        ):
            if (tangent := _of_linear(op, tangents, dtype)) is not None:
                return [tangent]
            dtype, first = working_dtype(dtype), tangents.get(id(op.args[0])) if op.args else None
            # A graph of our own, which an enclosing checkpoint must not drop and recompute.
            with torch.enable_grad(), saved_tensors_hooks(Tensor.detach, _itself):
                if op.name in _SYMMETRIC and first is not None and len(tangents) == 1:
                    with suppress(RuntimeError):  # Under `vmap`, no graph can be begun.
                        return [_of_symmetric(op, first, dtype)]
                found = self._of_any(op, tangents, dtype)
        for tangent in found if op.name in _SINGULAR_AT_ZERO else ():
            if tangent is not None:  # An unperturbed zero stays so, where torch gives 0 times ∞.
                tangent.nan_to_num_(0, math.inf, -math.inf)
        return found

    def _of_any(self, op: Operation, tangents: dict[int, Tensor], dtype: torch.dtype) -> list[Any]:
        operands = {id(tensor): tensor for tensor in tensors_in((op.args, op.kwargs))}
        values = [_plain(operands[key], dtype) for key in tangents]

        def at(*values: Tensor) -> list[Tensor]:
            given, precision = dict(zip(tangents, values, strict=True)), values[0].dtype.to_real()
            args, kwargs = map_tensors(
                lambda t: given[id(t)] if id(t) in given else _plain(t, precision),
                (op.args, op.kwargs),
            )
            return floating_in(op(*args, **kwargs))

        directions, has_derivative = [*tangents.values()], True
        if op.name not in self._once_differentiable:
            try:
                inputs = [value.detach().requires_grad_() for value in values]
                results = at(*inputs)
                smooth = [result for result in results if result.requires_grad]
                if found := transposed_vjp(smooth, inputs, directions):
                    return [found.pop(0) if result.requires_grad else None for result in results]
                self._once_differentiable.add(op.name)
            except RuntimeError:
                has_derivative = False
        with torch.no_grad():
            size, length = (
                torch.stack([*map(_largest, part)]).amax() for part in (values, directions)
            )
            spacing = _STEP[size.dtype] * size.clamp(min=1e-30) / length.clamp(min=1e-30)
            slopes = central_difference(at, values, directions, spacing)
        return [slope if has_derivative or slope.any() else None for slope in slopes]


def _largest(tensor: Tensor) -> Tensor:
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
    return tensor.to(dtype) if tensor.dtype != dtype and tensor.is_floating_point() else tensor


def _of_linear(op: Operation, tangents: dict[int, Tensor], dtype: torch.dtype) -> Tensor | None:
    """The operation with each factor in turn replaced by its tangent, if that is its JVP."""
    args, kwargs = op.args, op.kwargs
    if op.name in _UNCHANGED and id(args[0]) in tangents:
        return tangents[id(args[0])].clone()
    if op.name == "add" and len(args) == 2 and not kwargs:
        terms = [tangents[id(arg)] for arg in args if id(arg) in tangents]
        return terms[0] + terms[1] if len(terms) == 2 else terms[0].clone()
    factors, bias_at = _MULTILINEAR.get(op.name, ((), None))
    moving = [at for at in factors if at < len(args) and id(args[at]) in tangents]
    if not moving or kwargs.get("rounding_mode"):
        return None
    if len(moving) < sum(id(tensor) in tangents for tensor in tensors_in((args, kwargs))):
        return None
    if bias_at is not None:
        zero = torch.zeros_like(args[0]) if op.name == "addmm" else None
        args, kwargs = ops.with_argument(args, kwargs, bias_at, "bias", zero)
    # bfloat16 has float32's range, so its large matrices need not be raised.
    dtype = dtype if dtype == torch.bfloat16 else working_dtype(dtype)
    function = fastest_linear if op.name == "linear" and len(args) > 1 else op
    terms = []
    for at in moving:
        given = (*args[:at], tangents[id(args[at])], *args[at + 1 :]), kwargs
        new_args, new_kwargs = map_tensors(lambda tensor: _plain(tensor, dtype), given)
        terms.append(function(*new_args, **new_kwargs))
    return sum(terms[1:], terms[0])


def _of_symmetric(op: Operation, tangent: Tensor, dtype: torch.dtype) -> Tensor:
    args, kwargs = map_tensors(lambda tensor: _plain(tensor, dtype), (op.args, op.kwargs))
    x, weight = args[0].detach().requires_grad_(), None
    if op.name in ops.NORMS:
        at = ops.weight_position(op.name, op.function)
        if (weight := ops.argument(args, kwargs, at, "weight")) is not None:
            args, kwargs = ops.with_argument(args, kwargs, at, "weight", torch.ones_like(weight))
    (found,) = torch.autograd.grad(seeded([op(x, *args[1:], **kwargs)], [tangent]), [x])
    if weight is None:
        return found
    along_channels = op.name not in ("layer_norm", "rms_norm")
    return found.mul_(weight.view(-1, *[1] * (x.ndim - 2)) if along_channels else weight)
