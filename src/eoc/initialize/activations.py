"""Find a model's activations by what they do: a module, a function or a formula all look alike."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from eoc import meanfield
from eoc.core.errors import EocError
from eoc.initialize.recording import Operation, Recording
from eoc.probe.graph import OPAQUE, Node
from eoc.probe.nested import map_tensors
from eoc.probe.operations import CASTS, FOREIGN, NORMS
from eoc.probe.paths import ancestors

Function = Callable[[Tensor], Tensor]

_SAMPLE = torch.tensor([0.03, 0.3, 0.9, 1.7, 3.1, 7.3], dtype=torch.float64, device="cpu")
_SAMPLE = torch.cat([_SAMPLE, -_SAMPLE])
_OFFSET_BOOST, _MOST_VARIANCE = 12, 2.0
_NOT_REPLAYED = NORMS | {OPAQUE, "setitem", "copy", "requires_grad"}


class Activation:
    """A function of one number, and what a start can make of it.

    Attributes:
        offset: its value at zero.
        is_linear: whether it only scales and shifts.
        is_odd: whether it is odd about `offset`, as tanh and the sigmoid are.
        is_idempotent: whether a second application changes nothing, as with ReLU.
        can_mirror: whether φ(x) - φ(-x) keeps the sign of x, and so all of its information.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        self.offset = float(function(_SAMPLE.new_zeros(1)))
        above, below = (function(_SAMPLE.clone()) - self.offset).chunk(2)
        size = float(above.abs().max() + below.abs().max())
        slopes = (above - below) / _SAMPLE.chunk(2)[0]
        self.is_odd = float((above + below).abs().max()) <= 1e-6 * size
        self._mirrors_exactly = float(slopes.max() - slopes.min()) <= 1e-5 * float(
            slopes.abs().max()
        )
        self.is_linear = self.is_odd and self._mirrors_exactly
        self.can_mirror = abs(float(slopes[0])) > 0.1 * float(slopes.abs().max())
        once = function(_SAMPLE.clone())
        self.is_idempotent = torch.allclose(function(once.clone()), once)
        self._variances: dict[int, float] = {}
        self._edges: dict[tuple[float | None, int | None], meanfield.Point] = {}

    def edge(self, q_star: float | None, depth: int | None) -> meanfield.Point:
        """The edge of chaos at `q_star`, or at the q* that suits `depth`."""
        if (q_star, depth) not in self._edges:
            self._edges[q_star, depth] = meanfield.critical_point(self._whole, q_star, depth=depth)
        return self._edges[q_star, depth]

    def best_variance(self, depth: int) -> float:
        """The largest variance at which `depth` layers of its odd part stay near an isometry.

        With an offset it is more: a faint signal beside a large constant is slow to learn from.
        """
        if self._mirrors_exactly:
            return 1.0
        if depth not in self._variances:
            try:
                self._variances[depth] = meanfield.q_star_for_depth(self._odd_part, depth)
            except EocError:
                # The theory has no answer, as for a step. The data will set the scale.
                self._variances[depth] = 1.0
        variance = self._variances[depth]
        return min(_MOST_VARIANCE, _OFFSET_BOOST * variance) if self.offset else variance

    @cached_property
    def _whole(self) -> meanfield.Activation:
        return meanfield.as_activation(self.function)

    @cached_property
    def _odd_part(self) -> meanfield.Activation:
        return meanfield.as_activation(lambda x: self.function(x.clone()) - self.function(-x))


@dataclass(frozen=True)
class Formula:
    """The nodes that compute `end` from `start`, entry by entry."""

    start: Node
    end: Node
    nodes: list[Node]
    activation: Activation


def find_formulas(recording: Recording) -> dict[Node, Formula]:
    """Each longest run of entrywise operations on one tensor, by the node that it ends in."""
    origin: dict[Node, Node] = {}
    verdicts: dict[Hashable, bool] = {}
    for node in recording.nodes:
        starts = {origin.get(parent, parent) for parent in node.parents}
        if len(starts) != 1 or node.weighted or node.op in _NOT_REPLAYED:
            continue
        start = starts.pop()
        if start.shape == node.shape and node in recording.operations:
            key = _signature(node, recording.operations[node], {})
            if key not in verdicts:
                verdicts[key] = key is not None and _is_entrywise(node, recording.operations[node])
            if verdicts[key]:
                origin[node] = start

    formulas = {}
    known: dict[Hashable, Activation | None] = {}
    for end, start in origin.items():
        users = recording.children[end]
        if end not in recording.outputs and all(user in origin for user in users):
            continue
        nodes = ancestors([end], stop=lambda node: node not in origin)[1:]
        places = {node: place for place, node in enumerate([start, *nodes])}
        key = tuple(_signature(node, recording.operations[node], places) for node in nodes)
        if key not in known:
            function = _replay(start, [(node, recording.operations[node]) for node in nodes])
            finite = bool(function(torch.cat([_SAMPLE, _SAMPLE.new_zeros(1)])).isfinite().all())
            known[key] = Activation(function) if finite else None
        activation = known[key]
        if activation is not None:
            formulas[end] = Formula(start, end, nodes, activation)
    return formulas


def _signature(node: Node, operation: Operation, places: dict[Node, int]) -> Hashable:
    """Equal for operations that do the same. None if a constant differs from unit to unit."""
    operands: list[Node | Tensor] = []
    map_tensors(operands.append, (operation.args, operation.kwargs), Node | Tensor)
    constants = [operand for operand in operands if isinstance(operand, Tensor)]
    if not all(map(_is_uniform, constants)):
        return None
    # A learnt scale or shift is a layer of its own, while a slope inside a formula is not.
    if node.parameters and node.op in ("mul", "add") and len(places) == 0:
        return None
    described = map_tensors(
        lambda item: f"#{places.get(item)}" if isinstance(item, Node) else item.flatten()[0].item(),
        (operation.args, operation.kwargs),
        Node | Tensor,
    )
    return operation.function if node.op == FOREIGN else node.op, repr(described)


def _is_uniform(tensor: Tensor) -> bool:
    if tensor.layout != torch.strided or not tensor.numel():
        return False
    return bool((tensor == tensor.flatten()[0]).all())


def _perform(node: Node, operation: Operation, value_of: Callable[[Node], Tensor]) -> Tensor:
    if node.op in CASTS:
        return value_of(node.parents[0])

    def operand(item: Node | Tensor) -> Tensor:
        if isinstance(item, Node):
            return value_of(item).clone()  # The operation may work in place.
        constant = item.flatten()[0].cpu()
        return constant.double() if constant.is_floating_point() else constant

    args, kwargs = map_tensors(operand, (operation.args, operation.kwargs), Node | Tensor)
    return operation.function(*args, **kwargs)


def _is_entrywise(node: Node, operation: Operation) -> bool:
    """Whether each entry of the result depends on that entry alone, on a vector of any length."""
    whole, part = _SAMPLE.abs() + _SAMPLE / 2, slice(1, None, 2)
    try:
        results = [_perform(node, operation, lambda _, x=x: x) for x in (whole, whole[part])]  # type: ignore[misc]
        return results[0].shape == whole.shape and torch.allclose(results[0][part], results[1])
    except RuntimeError, IndexError, TypeError, ValueError, AssertionError, AttributeError:
        return False  # It needs axes, or arguments that are not entrywise.


def _replay(start: Node, steps: list[tuple[Node, Operation]]) -> Function:
    def function(x: Tensor) -> Tensor:
        values = {start: x}
        for node, operation in steps:
            values[node] = _perform(node, operation, values.__getitem__)
        return values[steps[-1][0]]

    return function
