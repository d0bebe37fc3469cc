"""An operator together with all that it takes to iterate it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from eoc import dynamics
from eoc.core.errors import EocError
from eoc.core.estimate import Estimate
from eoc.dynamics.system import running
from eoc.probe.graph import Tracer
from eoc.probe.inputs import Inputs, from_numpy
from eoc.probe.isolation import isolated
from eoc.probe.nested import map_tensors, tensors_in
from eoc.probe.roles import MATRICES, Roles

# The orbits of one network nearly always share an attractor, so a few tell as much as many.
ORBITS = 8


@dataclass(frozen=True)
class Loop:
    """The arguments of `stability`.

    Attributes:
        real_shares: for each orbit, the fraction of its coordinates that are not padding.
    """

    f: Any
    states: Any
    drive: Tensor | None = None
    real_shares: Tensor | None = None

    @classmethod
    def of(cls, f: Any, states: Any, drive: Any = None) -> Loop:
        """Check what a user passed, and keep a copy of as few of the states as `f` will take."""
        states, drive = map_tensors(from_numpy, (states, drive), np.ndarray)
        if drive is None:
            with suppress(EocError):
                return cls(f, _copied(states, ORBITS)).checked()
        return cls(f, _copied(states), _copied(drive)).checked()

    def checked(self) -> Loop:
        """Raise an `EocError` unless it can be iterated."""
        self._exponent(steps=1, burn_in=0)
        return self

    def stability(self, **options: Any) -> dynamics.Stability:
        result = dynamics.stability(self.f, self.states, drive=self.drive, **options)
        if self.real_shares is None:
            return result
        # The norm is a mean over coordinates, and padded ones must not dilute it.
        factor = float(self.real_shares[self.real_shares > 0].log().mean().exp()) ** -0.5
        norm = result.jacobian_norm
        return replace(result, jacobian_norm=Estimate(factor * norm.value, factor * norm.stderr))

    def rough_exponent(self, seed: int) -> float:
        """To about 0.03. Weights that are in training move it by more than that within 25 steps."""
        length = {"steps": 32, "burn_in": 16} if self.drive is None else {}
        return self._exponent(seed=seed, **length)

    def matrices(self) -> set[Tensor]:
        """The weight matrices that one step applies to the state."""
        with running(self.f, self.states, drive=self.drive, seed=0) as system:
            x, *given = system.first(system.sample(2))
            with isolated(_Step(lambda x: system(x, *given))) as sandbox:
                tracer = Tracer(sandbox, Inputs.of(x, sandbox))
                tracer.run()
        roles = Roles(tracer)
        used = (weight for node in tracer.nodes for weight in node.parameters)
        return {weight for weight in used if roles.uses(weight) & MATRICES}

    def tensors(self) -> list[Tensor]:
        return tensors_in(self.states)

    def started_from(self, tensors: list[Tensor]) -> Loop:
        """The same loop, with other values for its `tensors()`."""
        if [t.shape[1:] for t in tensors] != [t.shape[1:] for t in self.tensors()]:
            raise EocError("The saved states have another shape. Load the state of this operator.")
        remaining = iter(tensors)
        states = map_tensors(lambda old: next(remaining).to(old.device), self.states)
        return replace(self, states=states)

    def _exponent(self, **options: Any) -> float:
        spectrum = dynamics.lyapunov_spectrum(self.f, self.states, 1, drive=self.drive, **options)
        return float(spectrum.value[0])


class _Step(nn.Module):
    def __init__(self, step: Any) -> None:
        super().__init__()
        self.forward = step


def real_shares(real: Tensor | None, states: Tensor) -> Tensor | None:
    """From a mask of real places that broadcasts over `states`."""
    return None if real is None else real.expand_as(states).flatten(1).float().mean(1)


def _copied(value: Any, rows: int | None = None) -> Any:
    with torch.inference_mode(False):
        return map_tensors(lambda part: torch.atleast_1d(part.detach())[:rows].clone(), value)
