"""What each parameter is for, from the way in which a traced pass uses it."""

from collections.abc import Iterator, Sequence
from enum import StrEnum, auto

from torch import Tensor

from eoc.probe.graph import Node, Tracer
from eoc.probe.operations import ACTIVATIONS, EMBEDDINGS, NORMS
from eoc.probe.paths import final_outputs, head_of

_STATISTICS = frozenset({"rsqrt", "sqrt", "std", "norm", "linalg_vector_norm", "normalize"})


class Role(StrEnum):
    """A parameter with several uses has the role that comes first here."""

    EMBEDDING = auto()  # A table of tokens or positions, or a class token.
    HEAD = auto()  # The matrix that makes the output.
    ADAPTER = auto()  # A narrow pair of matrices whose result is added to another layer's.
    MATRIX = auto()  # Any other weight matrix or kernel.
    NORM = auto()  # The gain of a normalised signal, or of a normalised weight.
    BIAS = auto()
    GATE = auto()  # Any other factor, such as a residual branch's.
    OTHER = auto()  # Such as an activation's slope.


MATRICES = frozenset({Role.HEAD, Role.ADAPTER, Role.MATRIX})


class Roles:
    """The table of roles. A parameter that the pass did not use has none."""

    def __init__(self, tracer: Tracer) -> None:
        self._names = tracer.names
        self._uses: dict[int, set[Role]] = {}
        heads = {head_of(end) for end in final_outputs(tracer.outputs)}
        adapters = {layer for node in tracer.nodes for layer in _adapter_added_in(node)}
        for op, weights in tracer.off_signal:
            for weight in weights:
                self._uses.setdefault(id(weight), set()).add(
                    _in_layer(weight, weights, op, Role.MATRIX)
                )
        # What such a layer computes says nothing of its weights, nor of those that fed it.
        aside = {key for key, uses in self._uses.items() if Role.EMBEDDING not in uses}
        for node in tracer.nodes:
            matrix = (
                Role.HEAD if node in heads else Role.ADAPTER if node in adapters else Role.MATRIX
            )
            is_direct = aside.isdisjoint(map(id, node.parameters))
            for parameter in node.parameters:
                role = _role(parameter, node, matrix) if is_direct else Role.OTHER
                self._uses.setdefault(id(parameter), set()).add(role)

    def uses(self, parameter: Tensor) -> set[Role]:
        """Every role that it plays. A tied table is an embedding and a head."""
        return self._uses.get(id(parameter), set())

    def within(self, node: Node) -> set[Role]:
        """The roles of the parameters that made `node`."""
        return {role for parameter in node.parameters for role in self.uses(parameter)}

    def by_name(self) -> dict[str, Role]:
        """The first role of each of the model's parameters, in the order of first use."""
        first = {
            self._names.get(key, ""): min(uses, key=[*Role].index)
            for key, uses in self._uses.items()
        }
        return {name: role for name, role in first.items() if name}


def _is_vector(parameter: Tensor) -> bool:
    return sum(size > 1 for size in parameter.shape) <= 1


def _in_layer(parameter: Tensor, weights: Sequence[Tensor], op: str, matrix: Role) -> Role:
    if op in EMBEDDINGS:
        return Role.EMBEDDING
    if op in NORMS:
        return Role.NORM if parameter is weights[0] else Role.BIAS
    if parameter.ndim <= 1:
        return Role.BIAS
    is_lesser = any(other.numel() > parameter.numel() for other in weights)
    return Role.NORM if _is_vector(parameter) and is_lesser else matrix


def _role(parameter: Tensor, node: Node, matrix: Role) -> Role:
    if (
        node.weighted or node.op in NORMS or node.op.endswith("mm")
    ):  # Such as experts' `grouped_mm`.
        return _in_layer(parameter, node.parameters, node.op, matrix)
    if node.op in ("add", "sub", "cat"):
        return Role.BIAS if _is_vector(parameter) and node.op != "cat" else Role.EMBEDDING
    if node.op in ("mul", "div"):
        return Role.NORM if node.parents and _is_normalised(node.parents[0]) else Role.GATE
    return Role.OTHER


def _chain(node: Node) -> Iterator[Node]:
    """`node`, and back from it as long as each step has one operand and no weights."""
    yield node
    while len(node.parents) == 1 and not node.weighted:
        yield (node := node.parents[0])


def _is_normalised(node: Node) -> bool:
    """Whether it is a norm's result, or a signal divided by a statistic of its own."""
    for step in _chain(node):
        if step.op in NORMS | _STATISTICS or step.op in ACTIVATIONS:
            return step.op not in ACTIVATIONS
    return any(part.op in _STATISTICS for parent in step.parents for part in _chain(parent))


def _adapter_added_in(total: Node) -> tuple[Node, ...]:
    """The two layers in W x + B A x, as in LoRA, or in h + B φ(A h) with h = W x."""
    if total.op != "add" or len(total.parents) != 2:
        return ()
    for main, side in (total.parents, total.parents[::-1]):
        base, up = ([*_chain(node)][-1] for node in (main, side))
        if not (base.weighted and up.weighted and up.parents):
            continue
        down = [*_chain(up.parents[0])][-1]
        if down.weighted and down.parents and down.shape.numel() < total.shape.numel():
            given = {*_chain(down.parents[0])}
            beside = any(given.intersection(_chain(parent)) for parent in base.parents)
            frozen = not any(parameter.requires_grad for parameter in base.parameters)
            linear = ACTIVATIONS.isdisjoint(step.op for step in _chain(up.parents[0]))
            if (beside and linear) or (base in given and frozen):
                return down, up
    return ()
