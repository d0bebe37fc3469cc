"""`EdgeControl`: steer weight decay so that an operator stays at the edge of chaos."""

import math
import statistics
from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor, nn
lazy from matplotlib.axes import Axes

from eoc.core.errors import EocError, require_int, require_positive
from eoc.core.seeds import DEFAULT_SEED
from eoc.training.decay import Decay
from eoc.training.failures import require_state, surviving, warn
from eoc.training.loops import Loop
from eoc.training.monitor import Monitor
from eoc.training.ranks import from_every_rank
lazy from eoc.training.plots import plot_control

# The proportional term alone would remove an excess exponent in about this many steps.
_RESPONSE_STEPS = 600
# The exponent is -inf where perturbations die, and inf where orbits overflow.
_LARGEST_ERROR = 0.5
# Below this learning rate the weights drift more slowly too, so the decay need not make up for it.
_USUAL_RATE = 1e-3
# The most that weights are shrunk in a step.
_MOST_SHRINKAGE = 1e-3
# Deeper operators have skips, norms or a small learning rate, and respond no more than this.
_MOST_LAYERS = 8
_READINGS_AT_THE_BOUND = 10


class EdgeControl:
    """Steers an optimiser's weight decay so that the operator's Lyapunov exponent stays at zero.

    Call `step()` after each `optimizer.step()`. While the operator is ordered the decay is zero;
    past the edge a proportional-integral rule raises it. No labels or validation data are used.

    Args:
        optimizer: AdamW or another with decoupled decay, or SGD. Adam's coupled decay is refused.
        operator: a map of the model's weights from a batch of states to one of the same shape. Or a
            `Monitor`, whose operator and states are then used.
        states: where orbits start, (batch, *state_shape). A few rows are enough.
        drive: the input at each step, for a recurrent cell, as in `stability`.
        groups: the parameter groups to steer, or their indices. By default those that have decay,
            or all if none has. They all get one value.
        every: optimiser steps between measurements.
        max_decay: by default the decay that shrinks weights by 0.1% a step, and at most 1; if
            that does not reach the edge, the optimiser gets its own decay back.
        decoupled: vouch that an optimiser from another library has decoupled decay.
        process_group: the ranks that train one model, by default all. They get the same decay.
        seed: for the tangents.

    Attributes:
        history: a dict for each measurement: "step", "lyapunov", "weight_decay" and "failed".
        failures: why measurements failed. Each also gave a `TrainingWarning`.

    >>> import torch
    >>> operator = nn.Sequential(nn.Linear(64, 64), nn.Tanh())
    >>> _ = nn.init.orthogonal_(operator[0].weight, gain=3)
    >>> optimizer = torch.optim.AdamW(operator.parameters(), weight_decay=0)
    >>> control = EdgeControl(optimizer, operator, torch.randn(8, 64))
    >>> control.step()
    >>> control.weight_decay > 0
    True
    """

    def __init__(
        self,
        optimizer: Any,
        operator: Any,
        states: Any = None,
        *,
        drive: Tensor | None = None,
        groups: Iterable[Any] | None = None,
        every: int = 200,
        max_decay: float | None = None,
        decoupled: bool = False,
        process_group: Any = None,
        seed: int = DEFAULT_SEED,
    ) -> None:
        self._decay = Decay(optimizer, groups, decoupled)
        self._every, self._seed = require_int("every", every), require_int("seed", seed, 0)
        self._max_decay = None if max_decay is None else require_positive("max_decay", max_decay)
        self._process_group = process_group
        self._source: Monitor | Loop
        if isinstance(operator, Monitor) and states is None and operator.operator is not None:
            self._source, operator = operator, operator.operator
        elif states is None or isinstance(operator, Monitor):
            raise EocError(
                "Pass an operator and its states, or only a Monitor that has an operator."
            )
        else:
            self._source = Loop.of(operator, states, drive)
        self._operator = operator
        self._matrices = self._loop().matrices()
        if self._steered_layers() == 0:
            raise EocError(
                "None of the operator's parameters is in a steered group, so the decay cannot move "
                "it. Pass the optimiser that trains it, and name its groups in groups=."
            )

        self.history: list[dict[str, float]] = []
        self.failures: list[str] = []
        self._steps = 0
        self._peak_rate = max(_USUAL_RATE, self._decay.rate(("lr", "initial_lr", "max_lr")))
        # Both are shrinkage a step at the peak rate, so a schedule scales the decay's effect.
        self._shrinkage = self._integral = self._bounded(self._decay.value * self._peak_rate)
        self._elapsed = 0.0
        self._readings_at_bound = 0
        self._own_decay = self._decay.value

    @property
    def weight_decay(self) -> float:
        """The decay of the steered groups."""
        return self._decay.value

    @property
    def out_of_reach(self) -> bool:
        """Whether the operator has stayed past the edge for long, despite the most decay."""
        return self._readings_at_bound >= _READINGS_AT_THE_BOUND

    def step(self) -> None:
        """Count an optimiser step. Measure and steer on the first, and then once in `every`."""
        self._steps += 1
        rate = self._decay.rate()
        self._peak_rate = max(self._peak_rate, rate)
        self._elapsed += rate / self._peak_rate
        if self._steps > 1 and self._steps % self._every:
            self._apply()
            return
        exponent = self._measure()
        row = {"step": float(self._steps), "failed": float(exponent is None)}
        if exponent is not None:
            self._steer(exponent)
            row["lyapunov"] = exponent
        self._elapsed = 0.0
        self._apply()
        self.history.append({**row, "weight_decay": self.weight_decay})

    def plot(self, ax: Axes | None = None) -> Axes:
        """The exponent and the decay against the step."""
        return plot_control(self.history, ax)

    def state_dict(self) -> dict[str, Any]:
        """All that a run needs to go on exactly. `torch.load(weights_only=True)` reads it."""
        return {
            "history": list(self.history),
            "failures": list(self.failures),
            "groups": list(self._decay.indices),
            "states": self._source.tensors() if isinstance(self._source, Loop) else [],
            **{name: getattr(self, f"_{name}") for name in _COUNTERS},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from `state_dict()`, before or after the optimiser's own state is loaded."""
        # The first released form of the state did not keep the optimiser's own decay.
        state = {"own_decay": 0.0, **state} if isinstance(state, Mapping) else state
        require_state(self, state)
        source = self._source
        if isinstance(source, Loop) and state["states"]:
            source = source.started_from(state["states"])
        self._decay.select(state["groups"])
        self._source = source
        self.history, self.failures = list(state["history"]), list(state["failures"])
        for name in _COUNTERS:
            setattr(self, f"_{name}", state[name])
        if self._steps:
            self._apply()

    def __repr__(self) -> str:
        return f"EdgeControl(weight decay {self.weight_decay:.3g} at step {self._steps:,})"

    def _loop(self) -> Loop:
        return self._source if isinstance(self._source, Loop) else self._source.loop()

    def _measure(self) -> float | None:
        """The median over the ranks that could measure, or None."""
        exponent = None
        with surviving("the exponent, and holds the decay,", self._steps, self.failures):
            exponent = self._loop().rough_exponent(self._seed + self._steps)
        exponents = from_every_rank(exponent, self._process_group)
        return statistics.median_high(exponents) if exponents else None

    def _steer(self, exponent: float) -> None:
        # Shrinking L weight layers by a fraction s lowers the exponent by up to L s.
        response = max(_RESPONSE_STEPS, 2 * self._every)
        error = math.copysign(min(abs(exponent), _LARGEST_ERROR), exponent)
        push = error / (response * min(max(self._steered_layers(), 1), _MOST_LAYERS))
        if self._has_given_up() and error <= 0:
            self._integral = self._own_decay * self._peak_rate
        # Four response times make the loop critically damped.
        self._integral = self._bounded(self._integral + push * self._elapsed / (4 * response))
        self._shrinkage = self._bounded(self._integral + push)

        at_bound = error > 0 and self._shrinkage == self._bounded(math.inf)
        self._readings_at_bound = (self._readings_at_bound + 1) * at_bound
        if self._readings_at_bound == _READINGS_AT_THE_BOUND:
            outcome = (
                f"It goes back to your {self._own_decay:.3g} until the operator is ordered again."
                if self._has_given_up()
                else "It stays there, as max_decay allows."
            )
            warn(
                f"The edge is out of reach at step {self._steps}: the exponent is {exponent:.3g} "
                f"with the weight decay at its bound of {self._shrinkage / self._peak_rate:.3g}. "
                f"{outcome}"
            )

    def _has_given_up(self) -> bool:
        """The default bound costs accuracy, which only reaching the edge would repay."""
        return self.out_of_reach and self._max_decay is None

    def _apply(self) -> None:
        steered = min(self._shrinkage / self._peak_rate, self._max_decay or math.inf)
        self._decay.set(self._own_decay if self._has_given_up() else steered)

    def _bounded(self, shrinkage: float) -> float:
        most = _MOST_SHRINKAGE if self._max_decay is None else self._max_decay * self._peak_rate
        return min(max(shrinkage, 0.0), most)

    def _steered_layers(self) -> int:
        """The steered matrices that the operator applies; 1 if it may have only other weights."""
        steered = {weight for group in self._decay.groups for weight in group["params"]}
        if isinstance(self._operator, nn.Module):
            steered.intersection_update(self._operator.parameters())
        return len(steered & self._matrices) or int(bool(steered))


_COUNTERS = (
    "steps",
    "peak_rate",
    "shrinkage",
    "integral",
    "elapsed",
    "readings_at_bound",
    "own_decay",
)
