"""A Lightning callback. It needs the `lightning` extra."""

from collections.abc import Mapping
from typing import Any

import torch

from eoc.training.control import EdgeControl
from eoc.training.failures import import_extra
from eoc.training.monitor import Monitor
from eoc.training.session import Session

_Callback: Any = import_extra("lightning.pytorch", "lightning").Callback


class EdgeCallback(_Callback):
    """Runs a `Monitor` during `Trainer.fit`, and logs its readings under "eoc/".

    They go to every logger, at the step at which Lightning logs that batch, and to
    `trainer.callback_metrics`. Checkpoints keep the monitor's and the control's state.

    Args:
        monitor: of the `LightningModule`, or of a network inside it.
        every: optimiser steps between measurements. By default, the end of each epoch.
        control: True, or a dict of keyword arguments, to run an `EdgeControl` on its operator.
        stop: end training once the operator has crossed from order into chaos.
    """

    def __init__(
        self,
        monitor: Monitor,
        *,
        every: int | None = None,
        control: bool | Mapping[str, Any] = False,
        stop: bool = False,
    ) -> None:
        self._session = Session(monitor, every, control, stop)
        # Lightning wants distinct keys before it shows a callback the others.
        self._state_key = f"{type(self).__qualname__}{id(self)}"
        # Loggers count batches that stepped. `global_step` counts each optimiser's steps.
        self._stepped_batches: int | None = None

    @property
    def state_key(self) -> str:
        """Where a checkpoint keeps the state."""
        return self._state_key

    @property
    def control(self) -> EdgeControl | None:
        """The control, once training has started."""
        return self._session.control

    def setup(self, trainer: Any, _module: Any, stage: str) -> None:
        self._session.take_place(self, trainer.callbacks, EdgeCallback)
        self._state_key = type(self).__qualname__ + self._session.name.removeprefix("eoc")

    def on_train_start(self, trainer: Any, _module: Any) -> None:
        if self._stepped_batches is None or not trainer.global_step:
            self._stepped_batches = trainer.global_step // max(1, len(trainer.optimizers))
        self._session.start(trainer.optimizers, trainer.global_step)

    def on_train_batch_end(
        self, trainer: Any, _module: Any, _outputs: Any, _batch: Any, index: int
    ) -> None:
        if (index + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch:
            self._stepped_batches = (self._stepped_batches or 0) + 1
        if self._session.due(trainer.global_step, epoch_ended=False):
            self._measure(trainer)

    def on_train_epoch_end(self, trainer: Any, _module: Any) -> None:
        if self._session.due(trainer.global_step, epoch_ended=True):
            self._measure(trainer)
        else:
            self._session.attach(trainer.callback_metrics)

    def state_dict(self) -> dict[str, Any]:
        return self._session.state_dict() | {"stepped_batches": self._stepped_batches}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._session.load_state_dict(state_dict)
        self._stepped_batches = state_dict.get("stepped_batches")

    def _measure(self, trainer: Any) -> None:
        row, stop = self._session.measure(trainer.callback_metrics)
        # Not `module.log`: it may wait for other ranks, whose keys differ if a measurement failed.
        trainer.callback_metrics.update(
            {key: torch.tensor(value, device="cpu") for key, value in row.items()}
        )
        if trainer.is_global_zero:
            for logger in trainer.loggers:
                logger.log_metrics(row, step=max(0, (self._stepped_batches or 0) - 1))
        trainer.should_stop = trainer.should_stop or stop
