"""A trace that keeps each operation, so that parts of it can be run again on other values."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from eoc.core.errors import EocError
from eoc.probe.graph import Node, Tracer
from eoc.probe.inputs import Inputs
from eoc.probe.isolation import Sandbox
from eoc.probe.nested import map_tensors
from eoc.probe.operations import Args, Kwargs


@dataclass(frozen=True)
class Operation:
    """A call, with nodes in the places of the tensors that carried the signal."""

    function: Callable[..., Any]
    args: Args
    kwargs: Kwargs


class Recording(Tracer):
    """The graph of one pass, with each node's operation and the nodes that use it."""

    def __init__(self, sandbox: Sandbox, inputs: Inputs, to_inputs: bool) -> None:
        super().__init__(sandbox, inputs, to_inputs)
        self.operations: dict[Node, Operation] = {}
        self.children: dict[Node, list[Node]] = defaultdict(list)
        self._performed: Operation | None = None
        self.run()
        if not self.outputs:
            raise EocError(
                "No floating-point tensor in the model's output depends on its inputs, so there "
                "is no signal to set the weights by. Pass a model that returns logits or features."
            )

    def perform(self, op: str, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        self._performed = Operation(function, *map_tensors(self._node_or_constant, (args, kwargs)))
        return function(*args, **kwargs)

    def made(self, node: Node, tensor: Tensor) -> None:
        if (performed := self._performed) is not None:

            def kept(constant: Node | Tensor) -> Node | Tensor | None:
                """FSDP frees a layer's weights after its call, so keep copies of the small ones."""
                if isinstance(constant, Node):
                    return constant
                if not self.parameters_of(constant):
                    return constant.detach()
                return None if node.weighted else constant.detach().clone()

            arguments = map_tensors(kept, (performed.args, performed.kwargs), Node | Tensor)
            self.operations[node] = Operation(performed.function, *arguments)
        for parent in dict.fromkeys(node.parents):
            self.children[parent].append(node)

    def _node_or_constant(self, tensor: Tensor) -> Node | Tensor:
        return self.node_of(tensor) or tensor
