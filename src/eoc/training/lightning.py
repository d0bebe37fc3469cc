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

    They go to every logger, and to `trainer.callback_metrics`. Checkpoints keep the monitor's and
    the control's state.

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

    @property
    def control(self) -> EdgeControl | None:
        """The control, once training has started."""
        return self._session.control

    def on_train_start(self, trainer: Any, _module: Any) -> None:
        self._session.start(trainer.optimizers, trainer.global_step)

    def on_train_batch_end(self, trainer: Any, *_args: Any, **_kwargs: Any) -> None:
        if self._session.due(trainer.global_step, epoch_ended=False):
            self._measure(trainer)

    def on_train_epoch_end(self, trainer: Any, _module: Any) -> None:
        if self._session.due(trainer.global_step, epoch_ended=True):
            self._measure(trainer)
        else:
            self._session.attach(trainer.callback_metrics)

    def state_dict(self) -> dict[str, Any]:
        return self._session.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._session.load_state_dict(state_dict)

    def _measure(self, trainer: Any) -> None:
        row, stop = self._session.measure(trainer.callback_metrics)
        # Not `module.log`: it may wait for other ranks, whose keys differ if a measurement failed.
        trainer.callback_metrics.update(
            {key: torch.tensor(value, device="cpu") for key, value in row.items()}
        )
        if trainer.is_global_zero:
            for logger in trainer.loggers:
                logger.log_metrics(row, step=trainer.global_step)
        trainer.should_stop = trainer.should_stop or stop
