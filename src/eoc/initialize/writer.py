"""One pass that sets each layer as the signal reaches it, so that later ones see its effect."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
lazy from torch.distributed.tensor import distribute_tensor

from eoc.initialize.goals import Goal, Plan
from eoc.initialize.layer import Layer, mean_square
from eoc.initialize.matrices import Draws
from eoc.initialize.rules import RULES
from eoc.probe.graph import Node, Tracer
from eoc.probe.nested import tensors_in
from eoc.probe.operations import Args, Kwargs
from eoc.probe.ranks import reshard


class Writer(Tracer):
    """Writes to the model's parameters. The sandbox puts the old values back.

    Attributes:
        written: the names of the parameters that were set.
        buffers: the buffers that were set with them.
    """

    def __init__(self, recording: Tracer, plan: Plan, draws: Draws) -> None:
        super().__init__(recording.sandbox, recording.inputs, recording.to_inputs)
        self.plan, self.draws = plan, draws
        self.written: set[str] = set()
        reshard(self.sandbox.sharded)
        self._stored = dict(self.sandbox.model.named_parameters())
        self.buffers: set[tuple[nn.Module, str]] = set()
        self._closed = set(plan.kept)
        self._goals = {key: list(goals) for key, goals in plan.goals.items()}
        self._forks = {goal.relative_to for goals in plan.goals.values() for goal in goals}
        self._fork_sizes: dict[int | None, float] = {}
        self._frames: dict[Node, Tensor] = {}
        self._new_frame: Tensor | None = None
        self.run()

    def is_open(self, parameter: Tensor) -> bool:
        """Whether a parameter may still be set."""
        # A weight outside the module tree has no name to be written under.
        settable = parameter.requires_grad and self.name_of(parameter) != ""
        settable = settable and parameter.is_floating_point()
        return settable and id(parameter) not in self._closed

    def perform(self, op: str, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        operands = tensors_in((args, kwargs))
        parameters = [p for operand in operands for p in self.parameters_of(operand)]
        rule = RULES.get(op.removesuffix("_"))
        if rule is None or self.call is None or not any(map(self.is_open, parameters)):
            return function(*args, **kwargs)
        goals = self._goals.get(id(parameters[0]))
        goal = goals.pop(0) if goals else Goal()
        source = next((node for node in map(self.node_of, operands) if node), None)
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
            self,
            self.is_open,
            self._frames.get(source) if source else None,
        )
        with torch.no_grad():
            rule(layer)
            for slot in layer.slots.values():
                for parameter in slot.written:
                    self._store(parameter)
        for slot in layer.slots.values():
            self.buffers.update(slot.buffers())
            if not goals:
                self._closed.update(map(id, slot.written))
        self._new_frame = layer.frame
        return layer.run()

    def made(self, node: Node, tensor: Tensor) -> None:
        if node.index in self._forks:
            size = mean_square(tensor.detach(), self.inputs)
            self._fork_sizes[node.index] = size if 0 < size < float("inf") else 1.0
        frame, self._new_frame = self._new_frame, None
        if not node.weighted and len(node.parents) == 1:
            frame = self._frames.get(node.parents[0])
        if frame is not None:
            self._frames[node] = frame

    def _store(self, parameter: Tensor) -> None:
        """Under FSDP a layer runs on gathered weights, and this rank keeps only its shard."""
        self.written.add(name := self.name_of(parameter))
        shard: Any = self._stored.get(name, parameter)
        if shard is not parameter:
            layout = shard.device_mesh, shard.placements
            whole = distribute_tensor(parameter.detach(), *layout, src_data_rank=None)
            self.sandbox.snapshot.before_write(shard)
            shard.to_local().copy_(whole.to_local())
