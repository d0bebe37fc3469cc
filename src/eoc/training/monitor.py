"""`Monitor`: where a network stands between order and chaos, step by step through its training."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
lazy from matplotlib.axes import Axes

from eoc import dynamics, info
from eoc.core.errors import EocError, require_int, require_positive
from eoc.core.seeds import DEFAULT_SEED
from eoc.depth import Diagnosis, diagnose
from eoc.probe.inputs import Inputs
from eoc.probe.isolation import isolated, require_module
from eoc.training import readings
from eoc.training.failures import require_state, surviving
from eoc.training.locating import as_operator, locate
from eoc.training.loops import ORBITS, Loop
from eoc.training.readings import Row
lazy from eoc.training.plots import plot_history

_DIAGNOSED_SAMPLES = 128
# At the edge no run is long enough to name the phase, and the next epoch will move it anyway.
_BRIEF = {"orbits": ORBITS, "precision": 0.03, "max_steps": 128}


class Monitor:
    """Measures a model while it trains, and changes nothing in the run.

    Bad arguments raise an `EocError` here. Later, a measurement that fails gives a
    `TrainingWarning` and never raises.

    Args:
        model: any module, also inside `DistributedDataParallel` or `torch.compile`.
        inputs: one fixed batch, in any form that `diagnose` takes. Training data will do. The
            diagnosis uses its first 128 samples, the operator the first 8, and the plane all.
        operator: a part of the model that returns the shape that it takes: a module, its name, a
            slice such as `model[:4]`, a function, a recurrent layer, or one of `find_operators`.
        states: where its orbits start. By default, what it receives from `inputs`.
        labels: of the inputs. Passing them turns on the information plane.
        plane: True for the plane without labels, or keyword arguments for `information_plane`.
        stability: keyword arguments for `stability`, in place of the monitor's brief run.
        patience: how many measurements must find chaos before the edge counts as crossed.
        seed: for every measurement.

    Attributes:
        history: what `measure` has returned.
        failures: why measurements failed.
        diagnosis, stability, plane: the latest measurement's full results, or None.

    >>> layers = nn.Linear(6, 4), nn.Tanh(), nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2)
    >>> model = nn.Sequential(*layers)
    >>> monitor = Monitor(model, torch.randn(32, 6), operator=model[:4])
    >>> monitor.measure(0, loss=0.69)["stability/lyapunov"] < 0
    True
    >>> monitor.stability.phase, monitor.should_stop
    ('fixed_point', False)
    """

    def __init__(
        self,
        model: nn.Module,
        inputs: Any,
        operator: Any = None,
        *,
        states: Any = None,
        labels: Any = None,
        plane: bool | Mapping[str, Any] = False,
        stability: Mapping[str, Any] | None = None,
        patience: int = 1,
        seed: int = DEFAULT_SEED,
    ) -> None:
        self.model = require_module(model)
        self.operator = None if operator is None else as_operator(operator, self.model)
        self._patience, self._seed = require_int("patience", patience), require_int("seed", seed, 0)
        with isolated(self.model) as sandbox:
            batch = Inputs.viewed(inputs, sandbox)
            self._inputs = batch.sliced(slice(_DIAGNOSED_SAMPLES)).copied(sandbox).given
            batch.sliced(slice(ORBITS)).copied(sandbox).feed(sandbox)

        self._plane_arguments = None
        if plane or labels is not None:
            self._plane_arguments = {
                "inputs": batch.copied(sandbox).given,
                "labels": _copied_labels(labels, batch.samples),
                "seed": seed,
                **_options("plane", plane, info.information_plane),
            }
        self._stability_options = _options("stability", stability, dynamics.stability)
        if self.operator is None and (states is not None or stability is not None):
            raise EocError("states and stability are for an operator. Pass operator= too.")
        self._fixed_loop = None if states is None else Loop.of(self.operator, states)
        if self.operator is not None and states is None:
            self.loop().checked()

        self.history: list[Row] = []
        self.failures: list[str] = []
        self.diagnosis: Diagnosis | None = None
        self.stability: dynamics.Stability | None = None
        self.plane: info.InformationPlane | None = None

    def measure(self, step: float | None = None, **metrics: Any) -> Row:
        """Measure now. Return a flat dict of floats, and keep it in `history`.

        Args:
            step: any count that rises, such as steps or epochs. By default 0, 1, 2, ...
            metrics: numbers to keep beside ours and to plot, such as `loss=` and `accuracy=`.
        """
        step = len(self.history) if step is None else step
        step = require_positive("step", step, or_zero=True)
        row = {"step": step, **{key: _metric(key, value) for key, value in metrics.items()}}
        earlier_failures = len(self.failures)
        self.diagnosis = self.stability = self.plane = None
        with surviving("the depth diagnosis", step, self.failures):
            self.diagnosis = diagnose(self.model, self._inputs, seed=self._seed)
            row.update(readings.of_diagnosis(self.diagnosis))
        if self.operator is not None:
            with surviving("the operator's stability", step, self.failures):
                loop = self.loop()
                options = {"seed": self._seed, **(self._stability_options or _BRIEF)}
                self.stability = loop.stability(**options)
                row.update(readings.of_stability(self.stability))
            row["stability/crossed"] = float(self._crossing([*self.history, row]) is not None)
        if self._plane_arguments is not None:
            with surviving("the information plane", step, self.failures):
                self.plane = info.information_plane(self.model, **self._plane_arguments)
                row.update(readings.of_plane(self.plane))
        row["failed"] = float(len(self.failures) - earlier_failures)
        self.history.append(row)
        return dict(row)

    @property
    def crossed_at(self) -> float | None:
        """The step at which the operator, once ordered, was first found chaotic; or None."""
        return self._crossing(self.history)

    @property
    def should_stop(self) -> bool:
        """Whether the operator has crossed from order into chaos. It needs no labels."""
        if self.operator is None:
            raise EocError(
                "The stopping signal needs an operator. Pass operator= to Monitor; "
                "eoc.training.find_operators lists the choices."
            )
        return self.crossed_at is not None

    def loop(self) -> Loop:
        """The operator, with the states that it now starts from."""
        return self._fixed_loop or locate(self.model, self._inputs, self.operator)

    def plot(self, ax: Axes | None = None) -> Axes:
        """The metrics and the exponent against the step, over a band for each phase."""
        return plot_history(self.history, self.crossed_at, ax)

    def state_dict(self) -> dict[str, Any]:
        """The history and the failures. `torch.load(weights_only=True)` reads it."""
        return {"history": list(self.history), "failures": list(self.failures)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from `state_dict()`."""
        require_state(self, state)
        self.history, self.failures = list(state["history"]), list(state["failures"])

    def __repr__(self) -> str:
        crossing = (
            "" if self.crossed_at is None else f", edge crossed at step {self.crossed_at:.12g}"
        )
        return f"Monitor({len(self.history)} measured, {len(self.failures)} failed{crossing})"

    def _crossing(self, history: list[Row]) -> float | None:
        was_ordered = False
        chaotic_steps: list[float] = []
        for row in history:
            side = readings.side_of_edge(row)
            if side < 0:
                was_ordered, chaotic_steps = True, []
            elif side > 0 and was_ordered:
                chaotic_steps.append(row["step"])
                if len(chaotic_steps) == self._patience:
                    return chaotic_steps[0]
        return None


def _copied_labels(labels: Any, samples: int) -> Any:
    if labels is not None and (not hasattr(labels, "__len__") or len(labels) != samples):
        raise EocError(f"labels must have one entry for each of the {samples:,} samples.")
    return labels.detach().clone() if isinstance(labels, Tensor) else labels


def _options(name: str, options: Any, function: Callable[..., Any]) -> dict[str, Any]:
    """Catch a misspelt keyword now, not at every measurement."""
    if options is None or isinstance(options, bool):
        return {}
    parameters = inspect.signature(function).parameters
    known = [key for key, p in parameters.items() if p.kind is p.KEYWORD_ONLY and key != "drive"]
    if not isinstance(options, Mapping) or not set(options) <= set(known):
        raise EocError(
            f"{name} must be a dict with keys among {', '.join(known)}; not {options!r}."
        )
    return dict(options)


def _metric(key: str, value: Any) -> float:
    if readings.is_reserved(key):
        raise EocError(f"The monitor writes {key!r} itself. Give the metric another name.")
    try:
        return float(value.detach() if isinstance(value, torch.Tensor) else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise EocError(f"The metric {key!r} must be one number. Pass its mean.") from error
