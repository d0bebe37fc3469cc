"""Questions about the paths through a traced graph."""

from collections.abc import Callable, Iterable

from eoc.probe.graph import Node
from eoc.probe.operations import ACTIVATIONS

# A model may end in one of these and still have its last weight layer as its head.
_HIDDEN_ACTIVATIONS = ACTIVATIONS - {"sigmoid", "tanh"}


def ancestors(ends: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """`ends` and all that they depend on, in order of running, not looking behind a `stop`."""
    seen = set(ends)
    pending = list(seen)
    while pending:
        node = pending.pop()
        if stop is not None and stop(node):
            continue
        for parent in node.parents:
            if parent not in seen:
                seen.add(parent)
                pending.append(parent)
    return sorted(seen, key=lambda node: node.index)


def trunk(end: Node) -> list[Node]:
    """The nodes that every path from a source to `end` passes through, in order of running.

    A residual stream is on the trunk, and its branches are not.
    """
    found = []
    reach = end.index  # The earliest node that a later one draws on.
    for node in reversed(ancestors([end])):
        if reach >= node.index:
            found.append(node)
        reach = min([reach, *(parent.index for parent in node.parents)]) if node.parents else -1
    return found[::-1]


def final_outputs(outputs: list[Node]) -> list[Node]:
    """The outputs that lead to no other, leaving out a loss where there is anything else."""
    outputs = [node for node in outputs if node.shape.numel() > 1] or outputs
    if len(outputs) == 1:
        return outputs
    feeding = set(ancestors(parent for node in outputs for parent in node.parents))
    return [node for node in outputs if node not in feeding]


def head_of(end: Node) -> Node | None:
    """The last weight layer, if the whole signal passes through it and it is not the only one."""
    upstream = ancestors([end])
    weighted = [node for node in upstream if node.weighted]
    if len(weighted) < 2 or weighted[-1] not in trunk(end):
        return None
    after = {node.op for node in upstream if node.index > weighted[-1].index}
    return None if after & _HIDDEN_ACTIVATIONS else weighted[-1]
