"""The shape of a recorded model: its activations, its skips, and what feeds what."""

from collections.abc import Iterator

from eoc.initialize.activations import Activation, Formula, find_formulas
from eoc.initialize.recording import Recording
from eoc.initialize.residuals import find_residuals, path_depths
from eoc.probe.graph import Node
from eoc.probe.operations import CONVOLUTIONS, DENSE, POOLS, argument
from eoc.probe.roles import Roles

# These treat all units alike, and keep each in its place along the feature axis.
SPATIAL = POOLS | {"interpolate", "pad"}
RESHAPES = frozenset(
    {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "permute", "transpose", "T"}
    | {"contiguous", "clone", "to", "float", "type_as", "expand", "repeat", "mean", "mT"}
    | {"chunk", "split", "unbind", "getitem"}
)


class Structure:
    """Attributes:
    roles: what each parameter is for.
    formulas: the activations, by the node that each ends in.
    inside: every node that an activation computes.
    before, after: how many weight layers lie up to each node, and beyond it.
    residuals: by the node of the sum. There are none unless skips are trusted.
    """

    def __init__(self, recording: Recording, trust_skips: bool) -> None:
        self.recording, self.roles = recording, Roles(recording)
        self.formulas = find_formulas(recording)
        self.inside = {node for formula in self.formulas.values() for node in formula.nodes}
        self._starting: dict[Node, list[Formula]] = {}
        for formula in self.formulas.values():
            self._starting.setdefault(formula.start, []).append(formula)
        self.before, self.after = path_depths(recording, min)
        self.residuals = find_residuals(recording, self.before)
        # Through a sigmoid after each sum, a skip carries little but the offset.
        squashes = self.stream_activations().values()
        if not trust_skips or any(activation.offset for activation in squashes):
            self.before, self.after = path_depths(recording, max)
            self.residuals = {}

    def stream_activations(self) -> dict[Node, Activation]:
        """The activations between one residual sum and the next block, by the sum."""
        forks = {residual.fork for residual in self.residuals.values()}
        return {
            total: formula.activation
            for total in self.residuals
            for formula in self._starting.get(total, ())
            if formula.end in forks
        }

    def activation_after(self, node: Node, through: frozenset[str]) -> tuple[Formula, int] | None:
        """The activation that `node` feeds, and how many like terms are summed on the way."""
        found = self._onward(node, through)
        return next(((step, terms) for step, terms in found if isinstance(step, Formula)), None)

    def layers_after(self, node: Node, through: frozenset[str]) -> list[Node]:
        """The weight layers that `node` feeds."""
        steps = (step for step, _ in self._onward(node, through))
        return [step for step in steps if isinstance(step, Node) and step.weighted]

    def can_pair(self, node: Node) -> bool:
        """Whether a layer can make mirrored units, or read them."""
        trainable = all(parameter.requires_grad for parameter in node.parameters)
        return trainable and (node.op in DENSE or node.op in CONVOLUTIONS)

    def is_depthwise(self, node: Node) -> bool:
        """Whether it convolves each channel alone, and so can start by passing it on."""
        if node.op not in CONVOLUTIONS or "transpose" in node.op or not node.parents:
            return False
        operation = self.recording.operations[node]
        groups = argument(operation.args, operation.kwargs, 6, "groups", 1)
        return groups > 1 and groups == units(node) == units(node.parents[0], node.feature_axis)

    def _onward(self, node: Node, through: frozenset[str]) -> Iterator[tuple[Node | Formula, int]]:
        """What `node` reaches through linear formulas, plain sums and the operations `through`."""
        pending, seen = [(node, 1)], {node}
        while pending:
            current, terms = pending.pop()
            steps: list[Node | Formula] = [*self._starting.get(current, ())]
            steps += [step for step in self.recording.children[current] if step not in self.inside]
            for step in steps:
                if isinstance(step, Formula):
                    end, passes = step.end, step.activation.is_linear
                else:
                    is_sum = step.op == "add" and step not in self.residuals
                    end, passes = step, is_sum or step.op in through or self.is_depthwise(step)
                if not passes:
                    yield step, terms
                elif end not in seen:
                    seen.add(end)
                    alike = sum(self.before[parent] == self.before[end] for parent in end.parents)
                    pending.append((end, terms * alike if end.op == "add" else terms))


def units(node: Node, axis: int | None = None) -> int:
    """How many units a tensor has along its feature axis, or along `axis`."""
    axis = axis or node.feature_axis
    return node.shape[axis] if len(node.shape) >= -axis else 0
