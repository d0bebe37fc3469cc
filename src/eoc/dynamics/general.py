"""The general path: advance orbits and tangents with tensor operations, on any device."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from eoc.dynamics.norms import NormProbe, sampled_times
from eoc.dynamics.record import SHRINK, Orbits, Record, free_steps, orthonormalised, to_numpy
from eoc.dynamics.system import System

_STEPS_UNSEEN = 64
_DRIVE_STEPS_AT_ONCE = 64


def inputs_over(system: System, rows: Tensor, first: int, steps: int) -> Iterator[list[Tensor]]:
    """What the map takes beside the state, step by step."""
    fixed = [value[0] for value in system.given(rows)] if system.drive is None else []
    for time in range(first, first + steps, _DRIVE_STEPS_AT_ONCE):
        count = min(_DRIVE_STEPS_AT_ONCE, first + steps - time)
        if system.drive is None:
            yield from [fixed] * count
        else:
            yield from ([value] for value in system.given(rows, time, count)[0])


class GeneralPath:
    """The host looks at the device's numbers once in `_STEPS_UNSEEN`, to pace renormalising."""

    name = "general"

    def __init__(self, system: System, orbits: Orbits, tick: Callable[[int], None]) -> None:
        self.system, self.orbits, self.tick = system, orbits, tick
        self._probe: NormProbe | None = None
        self._free_steps, self._began, self._next_look = 1, orbits.time, 0
        # Each is the row of a record to add to, a number of steps or samples, and the readings.
        self._stretches: list[tuple[np.ndarray, int, Tensor]] = []
        self._samples: list[tuple[np.ndarray, int, Tensor]] = []

    def advance(self, lengths: np.ndarray, tail: int, norm_every: int | None) -> Record:
        """Run blocks of these lengths. Sample the norm about once in `norm_every` steps."""
        orbits, steps = self.orbits, int(lengths.sum())
        k, count = orbits.tangents.shape[:2]
        growth, log_norm = np.zeros((len(lengths), count, k)), np.zeros((len(lengths), count))
        inputs = inputs_over(self.system, orbits.rows, orbits.time, steps)
        tail_from = orbits.time + steps - tail
        seen: list[Tensor] = []
        sizes = []
        for length, *totals in zip(lengths.tolist(), growth, log_norm, strict=True):
            self._block(length, inputs, norm_every, tail_from, seen, *totals)
            sizes.append(orbits.x.abs().amax(1).log() + orbits.log_shrunk)
        self._look()
        last = to_numpy(torch.cat(seen)) if seen else np.empty((0, count, 0))
        return Record(lengths, growth, log_norm, to_numpy(torch.stack(sizes)), last)

    def walk(self, x: Tensor, steps: int) -> Tensor:
        """The states after the first so many steps from `x`."""
        stepper = self.system.stepper(self.orbits.rows)
        for given in inputs_over(self.system, self.orbits.rows, 0, steps):
            x = stepper.step(x, *given)
        return x

    def _block(
        self,
        length: int,
        inputs: Iterator[list[Tensor]],
        norm_every: int | None,
        tail_from: int,
        seen: list[Tensor],
        growth: np.ndarray,
        log_norm: np.ndarray,
    ) -> None:
        orbits = self.orbits
        stepper = self.system.stepper(orbits.rows)
        sampled = set(sampled_times(orbits, length, norm_every))
        end, brief = orbits.time + length, len(sampled) > length / 3
        while orbits.time < end:
            steps = min(self._free_steps, end - orbits.time)
            x, tangents, states = orbits.x, orbits.tangents, []
            for time in range(orbits.time, orbits.time + steps):
                given = next(inputs)
                if time in sampled:
                    self._probe = self._probe or NormProbe(self.system, orbits)
                    lengths = self._probe(x, *given, brief=brief)
                    self._samples.append((log_norm, len(sampled), lengths))
                x, tangents = stepper.jvp(x, tangents, *given)
                if time >= tail_from:
                    states.append(x)
            if states:
                stacked = torch.stack(states)
                seen.append(stacked if orbits.sketch is None else stacked @ orbits.sketch)
            orbits.x, orbits.time = self._confined(x), orbits.time + steps
            self._stretches.append((growth, steps, self._renormalise(tangents)))
            if orbits.time >= self._next_look:
                self._look()
            self.tick(steps)

    def _confined(self, x: Tensor) -> Tensor:
        """The states between their floor and ceiling. Lost orbits start again, to stay finite."""
        orbits, size = self.orbits, x.abs().amax(1)
        if x.is_cpu and torch.equal(size.clamp(orbits.floor, orbits.ceiling), size):
            return x
        overflowed = ~size.isfinite()
        orbits.lost |= overflowed
        shrink = torch.where(size > orbits.ceiling, SHRINK * orbits.ceiling / size, 1.0)
        lift = torch.where((size > 0) & (size < orbits.floor), orbits.floor / size, 1.0)
        orbits.log_shrunk -= shrink.log().nan_to_num(neginf=0.0)
        return torch.where(overflowed[:, None], orbits.start, x * (shrink * lift)[:, None])

    def _renormalise(self, tangents: Tensor) -> Tensor:
        """Store the new tangents, and return their stretches. One that died starts again."""
        tangents, stretch = orthonormalised(tangents)
        if not (tangents.is_cpu and math.isfinite(stretch.log().sum())):
            alive = tangents.isfinite().all(2, keepdim=True)
            tangents = torch.where(alive, tangents, self.orbits.tangents)
        self.orbits.tangents = tangents
        return stretch

    @np.errstate(all="ignore")  # Dead and divergent orbits bring infinities.
    def _look(self) -> None:
        """Add up the readings that wait on the device."""
        if self._probe is not None and self._samples:
            rows, counts, lengths = zip(*self._samples, strict=True)
            parts = np.split(to_numpy(torch.cat(lengths)), np.cumsum([*map(len, lengths)])[:-1])
            for total, count, part in zip(rows, counts, parts, strict=True):
                total += self._probe.log_norm(part) / count
        if self._stretches:
            rows, steps, stretches = zip(*self._stretches, strict=True)
            logs = np.log(to_numpy(torch.stack(stretches)))
            for total, log in zip(rows, logs, strict=True):
                total += log
            logs[~np.isfinite(logs)] = 0
            nats = np.maximum(np.abs(logs).max((1, 2)) / 3, np.ptp(logs, axis=2).max(1))
            bits = torch.finfo(self.system.dtype).bits
            self._free_steps = free_steps(self._free_steps, float((nats / steps).max()), bits)
        self._stretches, self._samples = [], []
        time = self.orbits.time
        self._next_look = time + min((time - self._began) // 2, _STEPS_UNSEEN)
