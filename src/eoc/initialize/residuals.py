"""Find residual branches, and the layers that set their size."""

from collections.abc import Callable
from dataclasses import dataclass

from eoc.initialize.recording import Recording
from eoc.probe.graph import Node
from eoc.probe.operations import NORMS
from eoc.probe.paths import ancestors, final_outputs

# Taking one step of a sequence starts a new path: the sum in a recurrent cell is no skip.
_SPLITS = frozenset({"getitem", "select", "unbind", "split", "chunk"})
_MOST_SKIP_OPERATIONS = 8


@dataclass(frozen=True)
class Residual:
    """The sum `skip + branch`, where both come from `fork`.

    Attributes:
        closers: the last nodes of the branch that have parameters.
        projected: whether the skip has a weight layer of its own.
    """

    skip: Node
    branch: Node
    fork: Node
    closers: list[Node]
    projected: bool


def path_depths(
    recording: Recording, pick: Callable[..., int]
) -> tuple[dict[Node, int], dict[Node, int]]:
    """Weight layers from a source to each node, itself included, and from there to an output.

    `pick` is `min` for the shortest path and `max` for the longest.
    """
    before: dict[Node, int] = {}
    for node in recording.nodes:
        before[node] = node.weighted + pick((before[parent] for parent in node.parents), default=0)
    after: dict[Node, int] = {}
    leading = set(ancestors(final_outputs(recording.outputs)))
    for node in reversed(recording.nodes):
        users = (child for child in recording.children[node] if child in leading)
        after[node] = pick((after[child] + child.weighted for child in users), default=0)
    return before, after


def find_residuals(recording: Recording, depths: dict[Node, int]) -> dict[Node, Residual]:
    """Each sum of a tensor and a deeper function of it, by the node of the sum."""
    found: dict[Node, Residual] = {}
    for node in recording.nodes:
        if node.op not in ("add", "sub") or len(set(node.parents)) != 2:
            continue
        skip, branch = sorted(node.parents, key=depths.__getitem__)
        if depths[skip] == depths[branch] or skip.shape != node.shape:
            continue
        fork = _fork(skip, branch, found)
        if fork is not None:
            closers = _closers(branch, fork)
            found[node] = Residual(skip, branch, fork, closers, depths[skip] > depths[fork])
    return found


def _fork(skip: Node, branch: Node, found: dict[Node, Residual]) -> Node | None:
    projections = 0
    for _ in range(_MOST_SKIP_OPERATIONS):
        earliest = skip.index
        if skip in ancestors([branch], stop=lambda node, earliest=earliest: node.index <= earliest):  # type: ignore[misc]
            return skip
        projections += skip.weighted
        if skip in found:  # Branches in parallel: x + f(x) + g(x).
            skip = found[skip].skip
        elif len(skip.parents) == 1 and projections <= 1 and skip.op not in _SPLITS:
            skip = skip.parents[0]
        else:
            break
    return None


def _closers(branch: Node, fork: Node) -> list[Node]:
    def closes(node: Node) -> bool:
        return node.weighted or (bool(node.parameters) and node.op in NORMS)

    inside = ancestors([branch], stop=lambda node: node.index <= fork.index or closes(node))
    return [node for node in inside if node.index > fork.index and closes(node)]
