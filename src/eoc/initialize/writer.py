"""One pass that sets each layer as the signal reaches it, so that later ones see its effect."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from eoc.initialize.goals import Goal, Plan
from eoc.initialize.layer import Layer, mean_square
from eoc.initialize.matrices import Draws
from eoc.initialize.rules import RULES
from eoc.probe.graph import Node, Tracer, node_of, parameters_of
from eoc.probe.inputs import Inputs
from eoc.probe.isolation import Sandbox
from eoc.probe.nested import tensors_in
from eoc.probe.operations import EMBEDDINGS, Args, Kwargs


class Writer(Tracer):
    """Writes to a sandbox's private parameters, and never to the user's.

    Attributes:
        written: the identities of the parameters that were set.
        used: the identities of all that the pass used.
        buffers: the buffers that were set with them.
    """

    def __init__(self, sandbox: Sandbox, inputs: Inputs, plan: Plan, draws: Draws) -> None:
        super().__init__()
        self.sandbox, self.inputs, self.plan, self.draws = sandbox, inputs, plan, draws
        self.written: set[int] = set()
        self.used: set[int] = set()
        self.buffers: set[tuple[nn.Module, str]] = set()
        self._closed = set(plan.kept)
        self._goals = {key: list(goals) for key, goals in plan.goals.items()}
        self._forks = {goal.relative_to for goals in plan.goals.values() for goal in goals}
        self._fork_sizes: dict[int | None, float] = {}
        self._frames: dict[Node, Tensor] = {}
        self._new_frame: Tensor | None = None
        with torch.no_grad():
            self.run(sandbox.model, inputs)

    def is_open(self, parameter: Tensor) -> bool:
        """Whether a parameter may still be set."""
        settable = self.sandbox.is_trainable(parameter) and parameter.is_floating_point()
        return settable and id(parameter) not in self._closed

    def perform(self, op: str, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        operands = tensors_in((args, kwargs))
        parameters = [parameter for operand in operands for parameter in parameters_of(operand)]
        self.used.update(map(id, parameters))
        rule = RULES.get(op.removesuffix("_"))
        if rule is None or self.call is None or not any(map(self.is_open, parameters)):
            return function(*args, **kwargs)
        goals = self._goals.get(id(parameters[0]))
        goal = goals.pop(0) if goals else Goal()
        source = next((node for node in map(node_of, operands) if node), None)
        layer = Layer(
            op.removesuffix("_"),
            function,
            args,
            kwargs,
            self.call.module,
            goal,
            goal.mean_square * self._fork_sizes.get(goal.relative_to, 1.0),
            self.plan.options.weights,
            self.plan.tied,
            self.draws,
            self.inputs,
            self.is_open,
            self._frames.get(source) if source else None,
        )
        with torch.no_grad():  # The model may have turned gradients on.
            rule(layer)
        for slot in layer.slots.values():
            self.written.update(map(id, slot.written))
            self.buffers.update(slot.buffers())
            if not goals:
                self._closed.update(map(id, slot.written))
        self._new_frame = layer.frame
        return layer.run()

    def perform_on_constants(
        self, op: str, function: Callable[..., Any], args: Args, kwargs: Kwargs
    ) -> Any:
        # Positions are looked up by constant indices.
        if op in EMBEDDINGS:
            return self.perform(op, function, args, kwargs)
        return function(*args, **kwargs)

    def made(self, node: Node, tensor: Tensor) -> Tensor:
        self.used.update(map(id, node.parameters))
        if node.index in self._forks:
            size = mean_square(tensor.detach(), self.inputs)
            self._fork_sizes[node.index] = size if 0 < size < float("inf") else 1.0
        frame, self._new_frame = self._new_frame, None
        if not node.weighted and len(node.parents) == 1:
            frame = self._frames.get(node.parents[0])
        if frame is not None:
            self._frames[node] = frame
        return tensor
