"""What every framework's callback does: measure on a schedule, steer, stop and resume."""

import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from torch import Tensor, nn

from eoc.core.errors import EocError, require_int
from eoc.training.control import EdgeControl
from eoc.training.monitor import Monitor
from eoc.training.ranks import on_any_rank
from eoc.training.readings import Row, is_reserved


class Session:
    """Every rank makes the same calls, since steering and stopping are agreed between them."""

    def __init__(
        self, monitor: Monitor, every: int | None, control: bool | Mapping[str, Any], stop: bool
    ) -> None:
        if not isinstance(monitor, Monitor):
            raise EocError(f"monitor must be an eoc.Monitor, not {type(monitor).__name__}.")
        if not isinstance(control, bool | Mapping):
            raise EocError(
                "control must be True, or a dict of EdgeControl's keyword arguments. The callback "
                "makes the control once the trainer has made its optimiser."
            )
        self._options = {} if control is True else None if control is False else dict(control)
        if (stop or self._options is not None) and monitor.operator is None:
            raise EocError("control and stop need an operator. Pass operator= to the Monitor.")
        if stop and self._options is not None:
            raise EocError("A network held at the edge crosses it often. Choose control or stop.")
        self.monitor, self._stop = monitor, stop
        self.control: EdgeControl | None = None
        self._every = None if every is None else require_int("every", every)
        self._saved_control: Mapping[str, Any] | None = None
        self._step = 0
        self.name = "eoc"

    def take_place(self, callback: Any, callbacks: Sequence[Any], kind: type) -> None:
        """Among several of one kind, the second is "eoc2" in logs and checkpoints, and so on."""
        number = 1 + [each for each in callbacks if isinstance(each, kind)].index(callback)
        self.name = "eoc" if number == 1 else f"eoc{number}"

    def start(self, optimizers: Sequence[Any], step: int) -> None:
        """Call it once the optimisers exist, and any checkpoint has been loaded."""
        self._step = step
        if self._options is None:
            return
        if self._saved_control is None and self.control is not None and step:
            self._saved_control = self.control.state_dict()  # The same trainer goes on.
        self.control = EdgeControl(
            self._operators_optimizer(optimizers), self.monitor, **self._options
        )
        if self._saved_control is not None:
            self.control.load_state_dict(self._saved_control)
        self._saved_control = None

    def due(self, step: int, epoch_ended: bool) -> bool:
        """Steer, and tell whether to measure. Call it after each batch and each epoch."""
        before, self._step = self._step, step
        if step > before and self.control is not None:
            self.control.step()
        if self._every is None:
            return epoch_ended and not self._has_measured()
        return step // self._every > before // self._every

    def measure(self, logged: Mapping[str, Any]) -> tuple[Row, bool]:
        """What to log, and whether to stop. Losses and accuracies in `logged` go in the history."""
        metrics = _plotted(logged)
        row = self.monitor.measure(self._step, **metrics)
        row = {key: value for key, value in row.items() if key not in metrics and key != "step"}
        if self.control is not None:
            row["weight_decay"] = self.control.weight_decay
        stop = self._stop and on_any_rank(self.monitor.should_stop)
        return {f"{self.name}/{key}": value for key, value in row.items()}, stop

    def attach(self, logged: Mapping[str, Any]) -> bool:
        """Add late metrics to this step's measurement. It tells whether there is one."""
        if self._has_measured():
            self.monitor.history[-1].update(_plotted(logged))
        return self._has_measured()

    def state_dict(self) -> dict[str, Any]:
        """Plain numbers and strings, so that JSON holds it too."""
        control = self._saved_control if self.control is None else self.control.state_dict()
        return {"monitor": self.monitor.state_dict(), "control": control}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.monitor.load_state_dict(state["monitor"])
        self._saved_control = state["control"]

    def _has_measured(self) -> bool:
        return bool(self.monitor.history) and self.monitor.history[-1]["step"] == self._step

    def _operators_optimizer(self, optimizers: Sequence[Any]) -> Any:
        """The optimiser that holds most of the operator's parameters."""
        operator = self.monitor.operator
        own = set(
            (operator if isinstance(operator, nn.Module) else self.monitor.model).parameters()
        )
        if not optimizers:
            raise EocError("control needs an optimiser, and the trainer has none.")
        return max(
            optimizers,
            key=lambda one: sum(w in own for group in one.param_groups for w in group["params"]),
        )


def _plotted(logged: Mapping[str, Any]) -> Row:
    return {key: float(value) for key, value in logged.items() if _is_plotted(key, value)}


def _is_plotted(key: str, value: Any) -> bool:
    is_number = value.numel() == 1 if isinstance(value, Tensor) else isinstance(value, Real)
    named = "loss" in key.lower() or "acc" in key.lower()
    return is_number and named and not is_reserved(key) and not re.match(r"eoc\d*/", key)
