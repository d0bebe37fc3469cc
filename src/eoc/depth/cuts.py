"""Places where `detach` or `no_grad` keeps the gradient from part of a model."""

from dataclasses import dataclass

from eoc.depth.trace import Trace
from eoc.probe.graph import Node
from eoc.probe.paths import ancestors


@dataclass(frozen=True)
class Cuts:
    """Attributes:
    places: module name -> what cuts the gradient there.
    starved: the modules whose trainable parameters get no gradient because of it.
    blocked_at: the module at which a cut starves the whole way back to the inputs, if any.
    """

    places: dict[str, str]
    starved: list[str]
    blocked_at: str | None


def find_cuts(trace: Trace) -> Cuts:
    """Compare what the outputs depend on with what the gradient can reach."""
    if not any(node.cut for node in trace.nodes):
        return Cuts({}, [], None)
    upstream = ancestors(trace.ends)
    reachable = ancestors(trace.ends, stop=lambda node: bool(node.cut))
    trained = {id(p) for node in reachable if not node.cut for p in node.parameters}

    def is_starved(node: Node) -> bool:
        return any(id(p) not in trained and p.requires_grad for p in node.parameters)

    starved = [node.call.name for node in upstream if node.call and is_starved(node)]
    places = dict(_describe(trace, node) for node in reachable if node.cut)
    blocked = bool(starved) and not any(node.is_source for node in reachable)
    return Cuts(places, list(dict.fromkeys(starved)), [*places][-1] if blocked else None)


def _describe(trace: Trace, cut: Node) -> tuple[str, str]:
    """Name the module that is cut off, or else the one in whose `forward` the cut is made."""
    detached = cut.cut == "detach"
    behind = cut.parents[0] if detached else cut
    owner = cut.call.name if cut.call else ""
    closing = [layer.call for layer in trace.layers if layer.end is behind and layer.call.parent]
    if detached:
        siblings = [call for call in closing if call.parent is cut.call]
        if siblings:
            return siblings[-1].name, "its output is detached"
        return owner, "it detaches a tensor"
    spanned = [
        layer.call.name
        for layer in trace.layers
        if layer.call in closing and _wholly_cut(trace, layer.start, cut)
    ]
    return spanned[-1] if spanned else owner, "it runs under no_grad"


def _wholly_cut(trace: Trace, start: Node | None, end: Node) -> bool:
    first = start.index + 1 if start else 0
    return all(node.cut or not node.parents for node in trace.nodes[first : end.index + 1])
