"""A callback for the `Trainer` of Hugging Face's transformers. It needs that extra."""

from collections.abc import Mapping
from typing import Any

from eoc.core.errors import EocError
from eoc.training.control import EdgeControl
from eoc.training.failures import import_extra
from eoc.training.monitor import Monitor
from eoc.training.session import Session

_Callback: Any = import_extra("transformers.trainer_callback", "transformers").TrainerCallback


class EdgeCallback(_Callback):
    """Runs a `Monitor` during `trainer.train()`, and logs its readings under "eoc/".

    TensorBoard and Weights & Biases show them under "train/eoc/", as they do all that it logs.
    Add it with `trainer.add_callback(EdgeCallback(trainer, monitor))`. It needs the trainer because
    only `trainer.log` reaches the reporters. Checkpoints keep the monitor's and the control's
    state. The other arguments are those of `eoc.training.lightning.EdgeCallback`.
    """

    def __init__(
        self,
        trainer: Any,
        monitor: Monitor,
        *,
        every: int | None = None,
        control: bool | Mapping[str, Any] = False,
        stop: bool = False,
    ) -> None:
        if not hasattr(trainer, "callback_handler"):
            raise EocError(f"trainer must be a transformers.Trainer, not {type(trainer).__name__}.")
        self._trainer = trainer
        self._session = Session(monitor, every, control, stop)
        self._logged: dict[str, Any] = {}

    @property
    def control(self) -> EdgeControl | None:
        """The control, once training has started."""
        return self._session.control

    def on_train_begin(self, _args: Any, state: Any, _flow: Any, **given: Any) -> None:
        self._session.take_place(self, self._trainer.callback_handler.callbacks, EdgeCallback)
        if saved := state.stateful_callbacks.get(self._session.name):
            self._session.load_state_dict(saved)
        self._session.start([given["optimizer"]], state.global_step)

    def on_log(self, _args: Any, _state: Any, _flow: Any, **given: Any) -> None:
        # The trainer logs and evaluates after the step's events. Its last entry sums up the run.
        logs = given["logs"]
        if "train_runtime" not in logs and not self._session.attach(logs):
            self._logged.update(logs)

    def on_step_end(self, _args: Any, state: Any, flow: Any, **_given: Any) -> None:
        # A checkpoint at an epoch's last step is written before `on_epoch_end`.
        self._advance(state, flow, epoch_ended=float(state.epoch).is_integer())

    def on_epoch_end(self, _args: Any, state: Any, flow: Any, **_given: Any) -> None:
        self._advance(state, flow, epoch_ended=True)

    def _advance(self, state: Any, flow: Any, epoch_ended: bool) -> None:
        if self._session.due(state.global_step, epoch_ended):
            logged, self._logged = self._logged, {}
            row, stop = self._session.measure(logged)
            # Logging clears this flag, and the trainer would skip its own entry for the step.
            should_log = flow.should_log
            self._trainer.log(row)
            flow.should_log = should_log
            flow.should_training_stop |= stop
        # The trainer's own scheme rebuilds a callback from JSON, which cannot hold a model.
        state.stateful_callbacks[self._session.name] = self._session.state_dict()
