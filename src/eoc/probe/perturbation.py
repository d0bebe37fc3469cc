"""Trace a pass while a random perturbation of the inputs travels beside the signal."""

from collections import deque
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge

from eoc.core.seeds import torch_generator
from eoc.probe import operations as ops
from eoc.probe.graph import OPAQUE, Node, Tracer
from eoc.probe.inputs import Inputs
from eoc.probe.internals import undispatched
from eoc.probe.isolation import Sandbox
from eoc.probe.jvp import Differentiator, Operation, floating_in, seeded, transposed_vjp
from eoc.probe.nested import storage_of, tensors_in
from eoc.probe.operations import Args, Function, Kwargs
from eoc.probe.precision import widest_dtype
from eoc.probe.tangents import Tangents, tangent_dtype

_KEEP_VALUES = frozenset(
    {"requires_grad_", "detach_", "unsqueeze_", "squeeze_", "t_", "transpose_"}
)
_SAVE_OPERANDS = ops.PRODUCTS | ops.CONVOLUTIONS | ops.NORMS | ops.ACTIVATIONS | ops.POOLS
_SAVE_OPERANDS |= {"mul", "pow", "scaled_dot_product_attention"}
_LARGE = 2**15


def random_like(tensor: Tensor, inputs: Inputs, generator: torch.Generator) -> Tensor:
    """Standard normal noise, in float32 at least, and zero at padded places."""
    dtype = tangent_dtype(tensor)
    noise = torch.randn(tensor.shape, generator=generator, dtype=dtype, device=generator.device)
    noise, real = noise.to(tensor.device), inputs.real_places(tensor)
    return noise if real is None else noise.mul_(real)


class _Alias(torch.autograd.Function):
    """The same memory, for autograd to keep. The tensor itself would keep its tangent alive."""

    generate_vmap_rule = True

    @staticmethod
    def forward(tensor: Tensor) -> Tensor:
        return tensor.detach()

    @staticmethod
    def setup_context(*_: Any) -> None:
        pass

    @staticmethod
    def backward(_ctx: Any, gradient: Tensor) -> Tensor:
        return gradient


class PerturbedTracer(Tracer):
    """Each source gets noise of its own size as its tangent, so the relative gain starts at 1.

    Attributes:
        estimated: the nodes whose tangent has the right size on average, and a random direction.
    """

    def __init__(self, sandbox: Sandbox, inputs: Inputs, to_inputs: bool, seed: int) -> None:
        super().__init__(sandbox, inputs, to_inputs)
        self.tangents, self._differentiator = Tangents(), Differentiator()
        self.estimated: list[Node] = []
        # Drawn on the host, so that every device sees the same perturbation.
        self._generator = torch_generator(seed, "perturbation")
        # An opaque node's tangent comes from those behind it that are still alive.
        self._sources: list[Tensor] = []
        self._latest: deque[Tensor] = deque(maxlen=1)

    def forget_tangents(self) -> None:
        """Free their memory, once the pass has been read."""
        self.tangents.clear()
        self._sources.clear()
        self._latest.clear()

    def finished(self, result: Any, signals: list[Tensor]) -> Any:
        """Called with the new result of an operation on `signals`, and may replace it."""
        return result

    def perform(self, op: str, function: Function, args: Args, kwargs: Kwargs) -> Any:
        operands = tensors_in((args, kwargs) if kwargs else args)
        moving = {id(t): v for t in operands if (v := self.tangents.of(t)) is not None}
        operation = Operation(op, function, args, kwargs, self.sandbox)
        if isinstance(target := args[0] if op.endswith("_") else kwargs.get("out"), Tensor):
            changes = moving and op not in _KEEP_VALUES and floating_in(target)
            found = self._differentiator.jvp(operation, moving, target.dtype) if changes else []
            operation.rewind()
            result = function(*args, **kwargs)
            self._set([target], found, in_place=True)
            return result

        if op in _SAVE_OPERANDS and torch.is_grad_enabled():
            args = tuple(
                _Alias.apply(a) if id(a) in moving and a.numel() > _LARGE else a for a in args
            )
        results = floating_in(result := function(*args, **kwargs))
        if not results or ops.is_transformed(results[0]):
            return result
        storage = storage_of(results[0])
        if storage is not None and any(storage is storage_of(operand) for operand in operands):
            for view in results:  # They hold the tangent, should the operand be dropped.
                self.tangents.of(view)
            return result
        result = self.finished(result, [t for t in operands if id(t) in moving])
        if moving:
            found = self._differentiator.jvp(operation, moving, results[0].dtype)
            self._set(floating_in(result), found)
        return result

    def _set(self, tensors: list[Tensor], found: list[Any], in_place: bool = False) -> None:
        with undispatched():
            for tensor, tangent in zip(tensors, found, strict=False):
                if tangent is not None:
                    self.tangents.set(tensor, tangent, in_place)

    def made(self, node: Node, tensor: Tensor) -> None:
        if node.is_source:
            noise = random_like(tensor, self.inputs, self._generator)
            real = self.inputs.real_places(tensor)
            signal = tensor.detach() if real is None else torch.where(real, tensor.detach(), 0)
            self.tangents.set(tensor, noise.mul_((_length(signal) / _length(noise)).to(noise)))
            self._sources.append(tensor)
        elif node.op == OPAQUE and node.floating and self.tangents.of(tensor) is None:
            with torch.enable_grad():
                self._cross(node, tensor)
        self._latest.append(tensor)

    def closed(self, node: Node, tensor: Tensor) -> None:
        """A step has no slope, but trains through the one that its author gave it."""
        tangent = self.tangents.of(tensor) if node.op != "view_as" else None
        if tangent is not None and not tangent.any():
            with torch.enable_grad(), suppress(RuntimeError):  # A reentrant checkpoint refuses.
                self._cross(node, tensor)

    def _cross(self, node: Node, tensor: Tensor) -> None:
        """Find the tangent of what was made out of sight, by the model's own backward pass."""

        def tangent_of(known: Node) -> Tensor | None:
            value = known.tensor()
            current = value is not None and self.node_of(value) is known
            return self.tangents.of(value) if current else None  # type: ignore[arg-type]

        behind = self.behind(tensor, lambda known: tangent_of(known) is not None)[0]
        edges = [GradientEdge(*edge) for edge in behind]
        tangents: list[Any] = [tangent_of(known) for known in behind.values()]
        if not edges:
            return
        with ExitStack() as stack:
            for maker, place in behind:  # One may lie behind another, and must count only once.
                stack.push(maker.register_prehook(partial(_without, place)))
            if found := transposed_vjp([tensor], edges, tangents):
                self.tangents.set(tensor, found[0])
                return
            # A random cotangent gives each input's gain, and so the size that the tangent has.
            noise = random_like(tensor, self.inputs, self._generator)
            scalar = seeded([tensor], [noise.to(tensor, copy=True)])
            pulled = torch.autograd.grad(scalar, edges, retain_graph=True, allow_unused=True)
        pairs = [(g, t) for g, t in zip(pulled, tangents, strict=True) if g is not None]
        square = sum(_length(g * t) ** 2 for g, t in pairs)
        self.tangents.set(tensor, noise.mul_((square**0.5 / _length(noise)).to(noise)))
        self.estimated.append(node)


def _without(place: int, gradients: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(None if at == place else gradient for at, gradient in enumerate(gradients))


def _length(tensor: Tensor) -> Tensor:
    entries = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return torch.linalg.vector_norm(entries.to(widest_dtype(tensor.device)))
