"""Find the stretches of a model whose output has their input's shape, and run them as maps."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from eoc.core.errors import EocError
from eoc.core.result import Result, record
from eoc.probe.graph import Node, Tracer
from eoc.probe.inputs import Inputs
from eoc.probe.isolation import Sandbox, isolated, require_module
from eoc.probe.paths import ancestors, final_outputs, trunk
from eoc.training.loops import ORBITS, Loop, real_shares

type NodeKey = tuple[Any, ...]

_MOST_LISTED = 12


class Stretch(nn.Module):
    """What a model computes between two places, as a map. It uses the model's current weights.

    Everything between the places counts: skips, masks, and activations called as functions. It
    always runs in eval mode, on one state for each of the samples that it was found with, and
    keeps padded places at zero. `parameters()` gives the weights that it uses.

    Attributes:
        name: the first and the last module that it runs.
        shape: of one state.
    """

    def __init__(
        self, sandbox: Sandbox, inputs: Inputs, places: dict[Node, NodeKey], start: Node, end: Node
    ) -> None:
        super().__init__()
        inside = ancestors([end], stop=lambda node: node is start)[1:]
        used = [weight for node in inside for weight in node.parameters]
        self.weights = nn.ParameterList({id(w): w for w in used}.values())
        calls = [node.call for node in inside if node.call and (node.call.is_leaf or node.weighted)]
        names = [
            (c.name or "the model") + f" (call {c.repeat + 1})" * bool(c.repeat) for c in calls
        ]
        self.name = " to ".join(dict.fromkeys(names[:1] + names[-1:]))
        self._batch_axis = start.shape.index(inputs.samples)
        self.shape = tuple(n for axis, n in enumerate(start.shape) if axis != self._batch_axis)
        self._source = sandbox.model, inputs.given
        self._samples = inputs.samples
        self._start, self._end = places[start], places[end]

    @property
    def states(self) -> Tensor:
        """What it now receives from the samples that it was found with."""
        return self._run(self._start, None)[0]

    def loop(self) -> Loop:
        """The stretch and its states, for the monitor and the control."""
        states, real = self._run(self._start, None)
        return Loop(self, states, real_shares=real_shares(real, states))

    def forward(self, state: Tensor) -> Tensor:
        if state.shape != (self._samples, *self.shape):
            raise EocError(
                f"This stretch takes states of shape {(self._samples, *self.shape)}, not "
                f"{tuple(state.shape)}. Start from its `states`."
            )
        return self._run(self._end, state.movedim(0, self._batch_axis))[0]

    def _run(self, until: NodeKey, state: Tensor | None) -> tuple[Tensor, Tensor | None]:
        model, given = self._source
        with isolated(model) as sandbox:
            inputs = Inputs.of(given, sandbox)
            splice = _Splice(sandbox, inputs, self._start, until, state)
            with suppress(_Arrived):
                splice.run()
        if splice.result is None:
            raise EocError(
                f"The model no longer runs as it did when the stretch {self.name!r} was found. "
                "Find it again, or pass a module as the operator."
            )
        real = inputs.real_places(splice.result)
        states = splice.result.movedim(self._batch_axis, 0)
        if real is None:
            return states, None
        real = real.movedim(self._batch_axis, 0)
        return states * real, real

    def __repr__(self) -> str:
        return f"Stretch({self.name!r}, states of shape {self.shape}, {_size(self):,} parameters)"


class _NodeKeys:
    """Names the nodes of one pass, in order, so that a later pass can recognise them.

    Counting all nodes would not do: a model may build its masks in another way the next time.
    """

    def __init__(self) -> None:
        self._seen: Counter[NodeKey] = Counter()

    def next(self, node: Node) -> NodeKey:
        kind = node.call and node.call.name, node.op, node.shape, node.floating
        self._seen[kind] += 1
        return *kind, self._seen[kind]


class _Arrived(BaseException):
    """Ends a pass early. As no `Exception`, it passes the model's own handlers."""


class _Splice(Tracer):
    """Runs a model, writes a state over the signal at one place, and stops at another."""

    def __init__(
        self, sandbox: Sandbox, inputs: Inputs, start: NodeKey, end: NodeKey, state: Tensor | None
    ) -> None:
        super().__init__(sandbox, inputs)
        self.start, self.end, self.state = start, end, state
        self.places = _NodeKeys()
        self.result: Tensor | None = None

    def made(self, node: Node, tensor: Tensor) -> None:
        place = self.places.next(node)
        if self.state is not None and place == self.start:
            tensor.detach().copy_(self.state)  # In place, so that every later reader sees it.
            self.state = None
        elif self.state is None and place == self.end:
            self.result = tensor.detach()
            raise _Arrived


@record
class Operators(Result):
    """The stretches that `find_operators` found, the one with most parameters first."""

    _stretches: tuple[Stretch, ...]

    def __len__(self) -> int:
        return len(self._stretches)

    def __iter__(self) -> Iterator[Stretch]:
        return iter(self._stretches)

    def __getitem__(self, index: int) -> Stretch:
        if not self._stretches:
            raise EocError(self.summary())
        return self._stretches[index]

    def to_dict(self) -> dict[str, Any]:
        rows = [{"name": s.name, "shape": list(s.shape), "parameters": _size(s)} for s in self]
        return {"stretches": rows}

    def summary(self) -> str:
        if not self._stretches:
            return (
                "No stretch of the model returns the shape that it takes. Give two layers the same "
                "width, or end a convolutional body with eoc.training.ImageTail."
            )
        lines = [f"[{index}] {stretch!r}" for index, stretch in enumerate(self)]
        if len(lines) > _MOST_LISTED:
            lines[_MOST_LISTED:] = [f"... {len(lines)} in all"]
        return "\n".join(lines)


def find_operators(model: nn.Module, inputs: Any) -> Operators:
    """The stretches of `model` whose output has their input's shape, so that they can be iterated.

    A stretch starts and ends where the whole signal passes through one tensor, holds at least one
    weight layer, and includes the activation after its last. For each shape, the shortest
    stretches are listed, and the one that spans them all.

    Args:
        model: any module. It is left as it was.
        inputs: a tensor, a tuple of positional arguments, or a mapping of keyword arguments. The
            first eight samples are kept.

    >>> import torch
    >>> layers = nn.Linear(6, 4), nn.Tanh(), nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2)
    >>> find_operators(nn.Sequential(*layers), torch.randn(16, 6))
    [0] Stretch('0 to 3', states of shape (6,), 58 parameters)
    """
    with isolated(require_module(model)) as sandbox:
        batch = Inputs.viewed(inputs, sandbox).sliced(slice(ORBITS)).copied(sandbox)
        tracer = Tracer(sandbox, batch)
        tracer.run()
        pairs: dict[tuple[Node, Node], None] = {}
        for output in final_outputs(tracer.outputs):
            for cuts in _cuts_by_shape(output, batch.samples):
                pairs.update(dict.fromkeys([(cuts[0], cuts[-1]), *pairwise(cuts)]))
        places = dict(zip(tracer.nodes, map(_NodeKeys().next, tracer.nodes), strict=True))
        found = [Stretch(sandbox, batch, places, *pair) for pair in pairs]
    return Operators(tuple(sorted(found, key=_size, reverse=True)))


def _cuts_by_shape(output: Node, samples: int) -> list[list[Node]]:
    """For each shape that recurs, the last trunk node of that shape before each weight layer."""
    on_trunk, layers = set(trunk(output)), 0
    cuts: dict[tuple[int, ...], dict[int, Node]] = {}
    for node in ancestors([output]):
        layers += node.weighted
        if node in on_trunk and node.floating and samples in node.shape[:2]:
            cuts.setdefault(node.shape, {})[layers] = node
    return [list(nodes.values()) for nodes in cuts.values() if len(nodes) > 1]


def _size(stretch: Stretch) -> int:
    return sum(weight.numel() for weight in stretch.parameters())
