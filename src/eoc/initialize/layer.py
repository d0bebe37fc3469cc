"""What a rule is given: one operation that is about to run, and what it should achieve."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from eoc.initialize.goals import Goal
from eoc.initialize.matrices import Draws
from eoc.initialize.slots import Slot, slot_for
from eoc.probe.graph import Tracer
from eoc.probe.inputs import Inputs
from eoc.probe.nested import map_tensors
from eoc.probe.operations import Args, Kwargs, argument


@dataclass
class Layer:
    """An operation with parameters that have not been set yet.

    Attributes:
        target: the mean square that its output should have.
        weights: "auto", "gaussian" or "orthogonal".
        tied: whether the model's embedding table also makes its logits.
        is_open: whether a parameter may still be set, being neither frozen nor set already.
        frame: for a layer that widens, the directions in which its output lies. The rule that
            sets it leaves them here for the next layer, which finds them in `given_frame`.
    """

    op: str
    function: Callable[..., Any]
    args: Args
    kwargs: Kwargs
    module: nn.Module
    goal: Goal
    target: float
    weights: str
    tied: bool
    draws: Draws
    tracer: Tracer
    is_open: Callable[[Tensor], bool]
    given_frame: Tensor | None
    frame: Tensor | None = None

    def __post_init__(self) -> None:
        self.slots: dict[int, Slot] = {}

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        """An argument of the operation."""
        return argument(self.args, self.kwargs, position, name, default)

    def slot(self, tensor: Any) -> Slot | None:
        """A way to set an argument, if it may be set. Taking it counts as setting it."""
        sources = self.tracer.parameters_of(tensor)
        if not sources or not tensor.numel() or not all(map(self.is_open, sources)):
            return None
        if id(tensor) not in self.slots and (slot := slot_for(tensor, sources, self.module)):
            self.slots[id(tensor)] = slot
        return self.slots.get(id(tensor))

    def fill(self, tensor: Any, value: float) -> Slot | None:
        """Set every entry of an argument, if it may be set."""
        slot = self.slot(tensor)
        if slot is not None:
            slot.assign(torch.full_like(tensor, value))
        return slot

    def current(self, value: Any) -> Any:
        """`value`, with the weights in it as they now are."""
        return map_tensors(lambda t: self.slots[id(t)].value if id(t) in self.slots else t, value)

    def run(self) -> Any:
        """Perform the operation with the weights as they now are."""
        return self.function(*self.current(self.args), **self.current(self.kwargs))

    def rescale(self, slot: Slot, output: Tensor, target: float) -> None:
        """Scale a weight to which `output` is proportional, so that its mean square is `target`."""
        measured = mean_square(output, self.tracer.inputs)
        # A dead input says nothing about the scale, so assume that it will be of unit size.
        slot.assign(slot.value * math.sqrt(target / (measured if 0 < measured < math.inf else 1)))


def mean_square(tensor: Tensor, inputs: Inputs) -> float:
    """The mean square over the places that are not padding."""
    real = inputs.real_places(tensor)
    values = tensor if real is None else tensor.masked_select(real)
    return float(
        torch.linalg.vector_norm(values.cpu() if values.is_mps else values, dtype=torch.float64)
    ) ** 2 / max(1, values.numel())
