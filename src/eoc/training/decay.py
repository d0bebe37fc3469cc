"""An optimiser's weight decay: which groups to steer, and what one unit of it does in a step."""

from collections.abc import Iterable
from typing import Any

from torch import optim

from eoc.core.errors import EocError, require_int

Group = dict[str, Any]

_DECOUPLED = (optim.AdamW, optim.Adafactor, optim.Muon)


class Decay:
    """The steered groups of an optimiser, by index: loading its state replaces the groups."""

    def __init__(self, optimizer: Any, groups: Iterable[Any] | None, decoupled: bool) -> None:
        # Accelerate and Lightning wrap the optimiser, and share its groups.
        while isinstance(getattr(optimizer, "optimizer", None), optim.Optimizer):
            optimizer = optimizer.optimizer
        if not isinstance(optimizer, optim.Optimizer):
            raise EocError(f"optimizer must be a torch optimiser, not {type(optimizer).__name__}.")
        self._optimizer = optimizer
        self.select(groups)
        for group in self.groups:
            self._require_steerable(group, decoupled)

    def select(self, groups: Iterable[Any] | None) -> None:
        """Steer these groups, or their indices. By default those with decay, or else all."""
        every = self._optimizer.param_groups
        if groups is None:
            groups = [group for group in every if group.get("weight_decay")] or every
        if isinstance(groups, dict | str) or not isinstance(groups, Iterable):
            groups = [groups]
        index_of = {id(group): index for index, group in enumerate(every)}
        name = "Each of groups, unless it is one of optimizer.param_groups,"
        chosen = (index_of.get(id(group), group) for group in groups)
        self.indices = sorted({require_int(name, index, 0, len(every) - 1) for index in chosen})
        if not self.indices:
            raise EocError("groups is empty. Name at least one parameter group, or leave it out.")

    @property
    def groups(self) -> list[Group]:
        return [self._optimizer.param_groups[index] for index in self.indices]

    @property
    def value(self) -> float:
        return max(float(group["weight_decay"]) for group in self.groups)

    def set(self, value: float) -> None:
        for group in self.groups:
            group["weight_decay"] = value

    def rate(self, keys: tuple[str, ...] = ("lr",)) -> float:
        """The fraction that a decay of 1 takes off a weight in a step, at the largest key."""
        return max(
            float(group.get(key, 0.0)) * self._momentum_gain(group)
            for group in self.groups
            for key in keys
        )

    def _momentum_gain(self, group: Group) -> float:
        """SGD adds the decay to the gradient, so its momentum repeats it."""
        if not isinstance(self._optimizer, optim.SGD) or not 0 < group["momentum"] < 1:
            return 1.0
        return (1 - group["dampening"]) / (1 - group["momentum"])

    def _require_steerable(self, group: Group, decoupled: bool) -> None:
        optimizer, name = self._optimizer, type(self._optimizer).__name__
        if "weight_decay" not in group or group.get("lr") is None:
            raise EocError(f"{name} has no weight decay and learning rate to steer. Use AdamW.")
        if isinstance(optimizer, (optim.SGD, *_DECOUPLED)) or group.get("decoupled_weight_decay"):
            return
        if type(optimizer).__module__.startswith("torch.optim"):
            raise EocError(
                f"{name} has coupled weight decay: it adds the decay to the gradient and then "
                "rescales the sum, so the decay's effect on a weight is unknown. Use AdamW, "
                "decoupled_weight_decay=True where the optimiser has it, or SGD."
            )
        if not decoupled:
            raise EocError(
                f"eoc does not know whether the weight decay of {name} is coupled. If it shrinks "
                "weights by lr * weight_decay a step, as AdamW does, pass decoupled=True."
            )
