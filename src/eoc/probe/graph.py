"""The graph of operations that a batch flows through, learnt by running the model."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx

from eoc.core.errors import EocError
from eoc.probe import operations as ops
from eoc.probe.hooks import Call, hooked
from eoc.probe.inputs import Inputs
from eoc.probe.isolation import Sandbox
from eoc.probe.nested import ByIdentity, storage_of, tensors_in
from eoc.probe.operations import Args, Function, Interception, Kwargs, is_transformed

type Edge = tuple[Any, int]

INPUT, OPAQUE = "input", "opaque"

_WEIGHTED = ops.CONVOLUTIONS | ops.PRODUCTS | ops.RECURRENCES | {ops.ATTENTION, ops.FOREIGN, OPAQUE}
# These read only the shape or type of a tensor, or of every tensor but the first.
_SHAPE_ONLY = frozenset(
    [f"{kind}_like" for kind in ("zeros", "ones", "empty", "full", "rand", "randn")]
    + [f"new_{kind}" for kind in ("zeros", "ones", "empty", "full", "tensor")]
)
_FIRST_ONLY = frozenset({"to", "type_as", "expand_as", "view_as", "reshape_as"})


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """A tensor that depends on the inputs, and the operation that made it.

    Attributes:
        index: its place in the order of running.
        call: the innermost module call in which it was made.
        parameters: the parameters that the operation used, directly or through constants.
        tensor: a weak reference, since a graph keeps no activation alive.
        where: the name of that module. If it is the model itself, that of the weights' owner.
        weighted: whether the operation applies a weight matrix or kernel.
        is_source: whether it is the first floating tensor on its path, as an embedding is.
        cut: "detach" or "no_grad", if that stops gradients here.
        feature_axis: the axis along which the last weight layer laid out its units.
    """

    index: int
    op: str
    parents: list[Node]
    call: Call | None
    shape: torch.Size
    dtype: torch.dtype
    floating: bool
    parameters: tuple[Tensor, ...]
    tensor: Callable[[], Tensor | None]
    where: str = ""
    weighted: bool = False
    is_source: bool = False
    cut: str = ""
    feature_axis: int = -1


class Tracer:
    """Runs a model once and builds its graph. Subclasses act on the way.

    Work that is out of its sight, as in a fused kernel or under `vmap`, is one opaque node.

    Attributes:
        to_inputs: whether autograd's graph begins at the inputs, and not at the first weights.
        anchor: a zero that is added where a path begins. The gradient with respect to it crosses
            every layer, and computes none of a weight.
        outputs: the floating nodes among what the model returned.
        names: the name of each parameter that was used, by identity.
        off_signal: the layers that ran on constants, such as learnt queries, with their weights.
        functions: autograd's names of the `autograd.Function`s that the signal went through.
    """

    def __init__(self, sandbox: Sandbox, inputs: Inputs, to_inputs: bool = False) -> None:
        self.sandbox, self.inputs, self.to_inputs = sandbox, inputs, to_inputs
        self.anchor = torch.zeros((), device="cpu", requires_grad=True)
        self.nodes: list[Node] = []
        self.outputs: list[Node] = []
        self.names: dict[int, str] = {}
        self.off_signal: list[tuple[str, list[Tensor]]] = []
        self.functions: set[str] = set()
        self.call: Call | None = None
        self.edges: dict[Edge, Node] = {}
        self._tags: ByIdentity[Node | tuple[Tensor, ...]] = ByIdentity()
        self._writers: weakref.WeakKeyDictionary[Any, Node] = weakref.WeakKeyDictionary()

    def run(self) -> Any:
        """Trace one pass, on copies of the inputs; return the model's output."""
        self.sandbox.randomness.draws.clear()
        inputs = self.inputs.mapped(self.anchored if self.to_inputs else Tensor.clone)
        for tensor in inputs.data:
            self._add(INPUT, [], (), tensor)
        with hooked(self.sandbox, self._returned, self._entered):
            output = inputs.feed(self.sandbox, Interception(self._operate, self.sandbox))
        found = map(self.node_of, tensors_in(output))
        self.outputs = list(dict.fromkeys(node for node in found if node and node.floating))
        self.edges.clear()  # They hold autograd's graph.
        return output

    def anchored(self, tensor: Tensor) -> Tensor:
        """A copy of `tensor`, from which a gradient reaches `anchor`."""
        dense = tensor.is_floating_point() and tensor.layout is torch.strided
        return tensor + self.anchor if dense else tensor.clone()

    def perform(self, op: str, function: Function, args: Args, kwargs: Kwargs) -> Any:
        """Perform an operation on the signal, or a lookup in an embedding."""
        return function(*args, **kwargs)

    def made(self, node: Node, tensor: Tensor) -> None:
        """Called with each new node."""

    def closed(self, node: Node, tensor: Tensor) -> None:
        """Called once a node is known to be the result of an `autograd.Function`."""

    def entered(self, call: Call, args: Args, kwargs: Kwargs) -> None:
        """Called as a module is entered."""

    def returned(self, call: Call, output: Any) -> None:
        """Called as a module returns."""

    def node_of(self, tensor: Any) -> Node | None:
        """The node of a tensor, or None for a constant."""
        tag = self._tag_of(tensor) if isinstance(tensor, Tensor) else None
        return tag if isinstance(tag, Node) else None

    def parameters_of(self, tensor: Any) -> tuple[Tensor, ...]:
        """The parameters that a constant is, or was computed from."""
        tag = self._tag_of(tensor) if isinstance(tensor, Tensor) else ()
        return tag if isinstance(tag, tuple) else ()

    def name_of(self, parameter: Tensor) -> str:
        """Its name in the model, or "". FSDP puts a layer's weights there only during its call."""
        if id(parameter) not in self.names:
            self.names |= {id(p): name for name, p in self.sandbox.model.named_parameters()}
        return self.names.setdefault(id(parameter), "")

    def behind(
        self, tensor: Tensor, stop: Callable[[Node], Any]
    ) -> tuple[dict[Edge, Node], tuple[Tensor, ...]]:
        """By autograd's graph: the nearest nodes behind `tensor` to `stop` at, and weights met."""
        nodes: dict[Edge, Node] = {}
        parameters: list[Tensor] = []
        pending, seen = [*tensor.grad_fn.next_functions], set()  # type: ignore[union-attr]
        while pending:
            if (edge := pending.pop())[0] is None or edge in seen:
                continue
            seen.add(edge)
            leaf = getattr(edge[0], "variable", None)
            node = self.edges.get(edge) or self.node_of(leaf)
            if node and stop(node):
                nodes[edge] = node
            else:
                parameters += self.parameters_of(leaf)
                pending += edge[0].next_functions
        return nodes, tuple(parameters)

    def _entered(self, call: Call, args: Args, kwargs: Kwargs) -> None:
        self.entered(call, args, kwargs)
        self.call = call

    def _returned(self, call: Call, output: Any) -> None:
        for tensor in tensors_in(output):  # What was made out of sight belongs to this call.
            self._tag_of(tensor)
        self.returned(call, output)
        self.call = call.parent

    def _tag_of(self, tensor: Tensor) -> Node | tuple[Tensor, ...]:
        if isinstance(tensor, nn.Parameter):
            return (tensor,)
        tag = self._tags.get(tensor)
        node = tag if isinstance(tag, Node) else None
        storage = storage_of(tensor) if self._writers else None
        writer = None if storage is None else self._writers.get(storage)
        if writer and writer.index > (node.index if node else -1):  # Through another view.
            self._add("setitem", [node, writer] if node else [writer], (), tensor)
        elif node and node.cut == "no_grad" and tensor.grad_fn:
            self._close_function(node, tensor)
        elif (
            not node and tensor.grad_fn and (tag is None or isinstance(tensor.grad_fn, FunctionCtx))
        ):
            nodes, parameters = self.behind(tensor, bool)
            self._tags[tensor] = parameters
            if nodes:
                parents = sorted(set(nodes.values()), key=lambda parent: parent.index)
                self._add(OPAQUE, parents, parameters, tensor)
        return self._tags.get(tensor) or ()

    def _close_function(self, end: Node, tensor: Tensor) -> None:
        """The body of an `autograd.Function` runs under `no_grad`, and yet cuts no gradient."""
        self.edges[tensor.grad_fn, tensor.output_nr] = end
        self.functions.add(tensor.grad_fn.name())  # type: ignore[union-attr]
        pending = [end]
        while pending:
            if (node := pending.pop()).cut == "no_grad":
                node.cut = ""
                pending += node.parents
        self.closed(end, tensor)

    def _operate(self, op: str, function: Function, args: Args, kwargs: Kwargs) -> Any:
        operands = tensors_in(args[:1] if op in _FIRST_ONLY else (args, kwargs) if kwargs else args)
        if differentiates := function is torch.autograd.grad:
            # In eval mode a model may drop the gradient's graph.
            kwargs = kwargs | {"create_graph": True, "retain_graph": True}
        if differentiates or op in _SHAPE_ONLY or any(map(is_transformed, operands)):
            return function(*args, **kwargs)
        tags = list(map(self._tag_of, operands))
        parents = [tag for tag in tags if isinstance(tag, Node)]
        parameters = tuple(
            {id(p): p for tag in tags if isinstance(tag, tuple) for p in tag}.values()
        )
        follows = parents or op in ops.EMBEDDINGS
        result = self.perform(op, function, args, kwargs) if follows else function(*args, **kwargs)
        written = args[0] if op.endswith("_") and args else kwargs.get("out")
        for tensor in tensors_in(written if op == "setitem_" else result):
            # Dropout in eval mode returns its operand: nothing happened.
            unchanged = tensor is not written and any(tensor is operand for operand in operands)
            if unchanged or is_transformed(tensor):
                continue
            if parents:
                self._add(op.removesuffix("_"), parents, parameters, tensor, tensor is written)
            else:
                self._tags[tensor] = parameters if tensor.is_floating_point() else ()
        if not parents and (op in _WEIGHTED or op in ops.NORMS or op in ops.EMBEDDINGS):
            weights = operands if op == "addmm" or op in ops.EMBEDDINGS else operands[1:]
            self.off_signal.append((op, [w for w in weights if isinstance(w, nn.Parameter)]))
        return result

    def _add(
        self,
        op: str,
        parents: list[Node],
        parameters: tuple[Tensor, ...],
        tensor: Tensor,
        in_place: bool = False,
    ) -> None:
        # A sparse input, like token ids, has its signal in what a layer makes of it.
        floating = tensor.is_floating_point() or tensor.is_complex()
        signals = [parent for parent in parents if parent.floating]
        floating = floating and (tensor.layout is torch.strided or bool(signals))
        # Masks and indices computed from the signal steer it, but are not part of it.
        if not floating and (signals or (parents and tensor.dtype == torch.bool)):
            return
        about = tensor.shape, tensor.dtype, floating, parameters, weakref.ref(tensor)
        node = Node(len(self.nodes), op, signals, self.call, *about)
        node.where = self.call.name if self.call else ""
        for name in map(self.name_of, parameters):  # An exported model calls no module.
            node.where = node.where or name.rpartition(".")[0]
        node.is_source = floating and not signals
        if signals:
            node.feature_axis = signals[0].feature_axis
            detaches = "detach" * (op in ("detach", "data"))
            node.cut = detaches if torch.is_grad_enabled() or tensor.grad_fn else "no_grad"
        if op in ops.EMBEDDINGS or (op in _WEIGHTED and any(p.ndim > 1 for p in parameters)):
            node.weighted = True
            node.feature_axis = -1 - int(op[-2]) if op in ops.CONVOLUTIONS else -1
        self.nodes.append(node)
        self._tags[tensor] = node
        if in_place and (storage := storage_of(tensor)) is not None:
            self._writers[storage] = node
        if tensor.grad_fn:
            self.edges.setdefault((tensor.grad_fn, tensor.output_nr), node)
        self.made(node, tensor)


def as_differentiable_as_possible[T](sandbox: Sandbox, trace: Callable[[bool], T]) -> tuple[T, str]:
    """What `trace(to_inputs)` gives, and why it had to run without gradients, if it had to.

    Training takes no gradient at the inputs, so a model need not allow one.
    """
    for to_inputs in (True, False):
        try:
            return trace(to_inputs), ""
        except EocError as error:
            cause = error.__cause__
            if cause is None or not (to_inputs or isinstance(cause, NotImplementedError)):
                raise
        sandbox.rewind()
    with torch.no_grad():
        return trace(False), str(cause)
