"""The graph of operations that a batch flows through, learnt by running the model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from eoc.probe.inputs import Inputs
from eoc.probe.nested import tensors_in
from eoc.probe.operations import (
    ATTENTION,
    CONVOLUTIONS,
    CUSTOM,
    EMBEDDINGS,
    PRODUCTS,
    RECURRENCES,
    Args,
    Kwargs,
    intercepted,
    unobserved,
)
from eoc.probe.taps import Call, tapped
from eoc.probe.transforms import Origins, in_transform, unwrapped

INPUT = "input"
OPAQUE = "opaque"

_WEIGHTED = CONVOLUTIONS | PRODUCTS | RECURRENCES | {ATTENTION, CUSTOM, OPAQUE}
# These read only the shape or type of a tensor, or of every tensor but the first.
_SHAPE_ONLY = frozenset(
    [f"{kind}_like" for kind in ("zeros", "ones", "empty", "full", "rand", "randn")]
    + [f"new_{kind}" for kind in ("zeros", "ones", "empty", "full", "tensor")]
)
_FIRST_ONLY = frozenset({"to", "type_as", "expand_as", "view_as", "reshape_as"})
_DETACHING = frozenset({"detach", "detach_", "data"})


@dataclass(eq=False, slots=True)
class Node:
    """A tensor that depends on the inputs, and the operation that made it.

    Attributes:
        index: its place in the order of running.
        call: the innermost module call in which it was made.
        parameters: the parameters that the operation used, directly or through constants.
        weighted: whether the operation applies a weight matrix or kernel.
        is_source: whether it is the first floating tensor on its path, as an embedding is.
        cuts: whether gradients stop here, by `detach` or `no_grad`.
        feature_axis: the axis along which the last weight layer laid out its units.
    """

    index: int
    op: str
    parents: list[Node]
    call: Call | None
    shape: torch.Size
    floating: bool
    parameters: tuple[Tensor, ...] = ()
    weighted: bool = False
    is_source: bool = False
    cuts: bool = False
    feature_axis: int = -1


def node_of(tensor: Any) -> Node | None:
    """The node of a tensor in the running trace, or None for a constant."""
    return getattr(tensor, "_eoc_node", None)


def parameters_of(tensor: Any) -> tuple[Tensor, ...]:
    """The parameters that a constant is, or was computed from."""
    if isinstance(tensor, nn.Parameter):
        return (tensor,)
    return getattr(tensor, "_eoc_parameters", ())


class Tracer:
    """Runs a sandboxed model once and builds its graph. Subclasses act on the way."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.call: Call | None = None
        self.outputs: list[Node] = []
        self._origins = Origins()

    def run(self, model: nn.Module, inputs: Inputs) -> Any:
        """Trace one pass, on copies of the inputs; return the model's output."""
        inputs = inputs.mapped(self._start)
        with tapped(model, self._returned, self._entered), intercepted(self._operate):
            output = inputs.feed(model)
        found = (node_of(tensor) for tensor in tensors_in(output))
        self.outputs = list(dict.fromkeys(node for node in found if node and node.floating))
        return output

    def perform(self, op: str, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        """Perform an operation on the signal."""
        return function(*args, **kwargs)

    def perform_on_constants(
        self, op: str, function: Callable[..., Any], args: Args, kwargs: Kwargs
    ) -> Any:
        """Perform an operation that does not depend on the inputs."""
        return function(*args, **kwargs)

    def made(self, node: Node, tensor: Tensor) -> Tensor:
        """Called with each new node. A source may be given another tensor."""
        return tensor

    def entered(self, call: Call, args: Args, kwargs: Kwargs) -> None:
        """Called as a module is entered."""

    def returned(self, call: Call, output: Any) -> None:
        """Called as a module returns."""

    def is_signal(self, tensor: Tensor) -> bool:
        """Whether a tensor made out of sight, as by a C++ extension, depends on the inputs."""
        return False

    def _start(self, tensor: Tensor) -> Tensor:
        return self._add(INPUT, [], (), tensor.clone())

    def _entered(self, call: Call, args: Args, kwargs: Kwargs) -> None:
        self.call = call
        with unobserved():
            self.entered(call, args, kwargs)

    def _returned(self, call: Call, output: Any) -> None:
        with unobserved():
            for tensor in tensors_in(output):
                self._find(tensor)
            self.returned(call, output)
        self.call = call.parent

    def _find(self, tensor: Tensor) -> Node | None:
        node = node_of(tensor)
        if node is None and (origins := self._origins.of(tensor)):
            parents = [origin for origin in origins if isinstance(origin, Node)]
            parameters = tuple(origin for origin in origins if not isinstance(origin, Node))
            if parents:
                return node_of(self._add(OPAQUE, parents, parameters, tensor))
            vars(tensor)["_eoc_parameters"] = parameters
        if node is None and self.is_signal(tensor):
            node = node_of(self._add(OPAQUE, self.nodes[-1:], (), tensor))
        return node

    def _operate(self, op: str, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        if op in _SHAPE_ONLY:
            return function(*args, **kwargs)
        operands = tensors_in(args[:1] if op in _FIRST_ONLY else args)
        if kwargs:
            operands += tensors_in(kwargs)
        if in_transform():
            return self._transformed(operands, function(*args, **kwargs))
        parents: list[Node] = []
        parameters: tuple[Tensor, ...] = ()
        for operand in operands:
            if type(operand) is nn.Parameter:
                parameters += (operand,)
            elif (node := self._find(operand)) is not None:
                parents.append(node)
            else:
                parameters += parameters_of(operand)
        if not parents:
            result = self.perform_on_constants(op, function, args, kwargs)
            for tensor in tensors_in(result) if parameters else ():
                if tensor.is_floating_point() and not isinstance(tensor, nn.Parameter):
                    vars(tensor)["_eoc_parameters"] = tuple({id(p): p for p in parameters}.values())
            return result

        result = self.perform(op, function, args, kwargs)
        if isinstance(result, Tensor):
            in_place = bool(args) and result is args[0]
            if in_place and not (op.endswith("_") or kwargs.get("inplace") or op == CUSTOM):
                return result  # Such as dropout in eval mode: nothing happened.
            result = self._add(op.removesuffix("_"), parents, parameters, result)
            if in_place:
                self._mark_written(result)
            return result
        if op == "setitem":
            self._mark_written(self._add(op, parents, parameters, args[0]))
        for tensor in tensors_in(result):
            self._add(op, parents, parameters, tensor)
        return result

    def _transformed(self, operands: list[Tensor], result: Any) -> Any:
        origins: list[Node | Tensor] = []
        for operand in map(unwrapped, operands):
            node = node_of(operand)
            origins += [node] if node else [*self._origins.of(operand), *parameters_of(operand)]
        for tensor in tensors_in(result) if origins else ():
            self._origins.note(unwrapped(tensor), origins)
        return result

    def _mark_written(self, view: Tensor) -> None:
        """Writing to part of a tensor changes the whole."""
        base, part = view._base, node_of(view)
        if base is not None and part is not None and base.numel() > view.numel():
            self._add("setitem", [node for node in (node_of(base), part) if node], (), base)

    def _add(
        self, op: str, parents: list[Node], parameters: tuple[Tensor, ...], tensor: Tensor
    ) -> Tensor:
        floating = tensor.is_floating_point() or tensor.is_complex()
        signals = [parent for parent in parents if parent.floating]
        # Masks and indices computed from the signal steer it, but are not part of it.
        if not floating and (signals or (parents and tensor.dtype == torch.bool)):
            return tensor
        node = Node(len(self.nodes), op, signals, self.call, tensor.shape, floating, parameters)
        if signals:
            node.feature_axis = signals[0].feature_axis
            node.cuts = op in _DETACHING or not torch.is_grad_enabled()
        else:
            node.is_source = floating
        if op in EMBEDDINGS or (op in _WEIGHTED and any(p.ndim > 1 for p in parameters)):
            node.weighted = True
            node.feature_axis = -1 - int(op[-2]) if op in CONVOLUTIONS else -1
        self.nodes.append(node)
        tensor = self.made(node, tensor)
        vars(tensor)["_eoc_node"] = node
        return tensor
