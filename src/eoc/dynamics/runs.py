"""Follow a batch of orbits along either path, and gather what the statistics need."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eoc.core.errors import EocError, require_int
from eoc.dynamics.compiler.choice import repaying_kinds
from eoc.dynamics.compiler.path import CompiledPath
from eoc.dynamics.compiler.tape import Untraceable
from eoc.dynamics.general import GeneralPath
from eoc.dynamics.phases import OrbitStatus
from eoc.dynamics.record import SKETCH_SIZE, Orbits, Record, to_numpy
from eoc.dynamics.system import System

MOST_STEPS = 10**10
_FEW_BLOCKS, _MANY_BLOCKS = 8, 16
_ELEMENTS_AT_ONCE = 2**24
_TAIL_ELEMENTS = 2**18
_MOST_WATCHED = 2_500_000
_SHORTEST_TAIL, _LONGEST_TAIL = 128, 4096


@dataclass(frozen=True)
class Outcome:
    """Orbits after a run.

    Attributes:
        rows: which of the system's orbits they are.
        unmeasured: orbits that diverged in a way that leaves them no finite exponent.
        states: the last states, (orbits, N).
        time: the steps taken, burn-in included.
    """

    record: Record
    status: OrbitStatus
    rows: Tensor
    unmeasured: np.ndarray
    states: Tensor
    time: int
    path: str
    derivatives: str

    @classmethod
    def join(cls, parts: list[Outcome]) -> Outcome:
        """Batches that ran for the same blocks, side by side."""
        first = parts[0]
        if len(parts) == 1:
            return first

        def gather(get: Callable[[Outcome], np.ndarray], axis: int = 0) -> np.ndarray:
            return np.concatenate([get(part) for part in parts], axis)

        record = Record(
            first.record.lengths,
            gather(lambda part: part.record.growth, 1),
            gather(lambda part: part.record.log_norm, 1),
            gather(lambda part: part.record.log_size, 1),
            gather(lambda part: part.record.tail, 1),
        )
        status = OrbitStatus(
            gather(lambda part: part.status.escaped),
            gather(lambda part: part.status.first_size),
            first.status.epsilon,
        )
        rows = torch.cat([part.rows for part in parts])
        states = torch.cat([part.states for part in parts])
        unmeasured = gather(lambda part: part.unmeasured)
        return cls(
            record, status, rows, unmeasured, states, first.time, first.path, first.derivatives
        )


class Run:
    """One batch of orbits. Call `burn`, then `measure` as often as needed, then `outcome`."""

    def __init__(self, system: System, orbits: Orbits, tick: Callable[[int], None]) -> None:
        self.system, self.orbits = system, orbits
        self.path: GeneralPath | CompiledPath = GeneralPath(system, orbits, tick)
        self._tried: list[type[CompiledPath]] = []
        self._record: Record | None = None
        width = system.orbits * min(system.size, SKETCH_SIZE)
        self._tail = min(max(_TAIL_ELEMENTS // width, _SHORTEST_TAIL), _LONGEST_TAIL)

    def expect(self, steps: int) -> None:
        """Say how long the run is in all, and so take a compiled path if it will repay."""
        for kind in repaying_kinds(self.system, self.orbits, steps):
            if isinstance(self.path, GeneralPath) and kind not in self._tried:
                self._tried.append(kind)
                # The map has no such form, or fails at the states where that form is checked.
                with suppress(Untraceable, EocError):
                    self.path = kind(self.system, self.orbits, self.path.tick)

    def burn(self, steps: int) -> None:
        """Let the orbits reach their attractor, and the tangents line up."""
        if steps:
            self.path.advance(np.array([steps]), 0, None)

    def measure(self, steps: int, norm_every: int | None, keep: int | None = None) -> None:
        """Record more steps. With `keep`, forget all but about so many of the latest."""
        total = keep or steps
        blocks = math.ceil((_MANY_BLOCKS if total >= 256 else _FEW_BLOCKS) * steps / total)
        lengths = np.diff(np.arange(min(blocks, steps) + 1) * steps // min(blocks, steps))
        record = self.path.advance(lengths, min(self._tail, steps), norm_every)
        if self._record is not None:
            record = self._record.then(record, self._tail)
        self._record = record.last(total)

    def outcome(self) -> Outcome:
        assert self._record is not None
        orbits = self.orbits
        escaped = orbits.lost | (orbits.log_shrunk != 0)
        unmeasured = orbits.lost
        if (escaped & ~orbits.lost).any():
            unmeasured = unmeasured | (escaped & ~self._homogeneous())
        status = OrbitStatus(
            escaped.cpu().numpy(), to_numpy(orbits.first_size), torch.finfo(orbits.x.dtype).eps
        )
        return Outcome(
            self._record,
            status,
            orbits.rows,
            unmeasured.cpu().numpy().copy(),
            orbits.x,
            orbits.time,
            self.path.name,
            self.system.stepper(self.system.sample(2)).method,
        )

    def _homogeneous(self) -> Tensor:
        """Where halving the state halves its image, so that shrinking it changed no exponent."""
        x, given = self.orbits.x, self.system.first(self.orbits.rows)[1:]
        whole, half = self.system(x, *given), self.system(x / 2, *given)
        return (whole - 2 * half).abs().amax(1) <= 1e-3 * whole.abs().amax(1)


def batches_of(system: System, rows: Tensor, k: int) -> list[Tensor]:
    """Split orbits so that each batch, with k tangents, fits in a fixed amount of memory."""
    if not system.separable:
        return [rows]
    each = (1 + k) * system.cost()[1] + _SHORTEST_TAIL * min(system.size, SKETCH_SIZE)
    most = max(1, int(_ELEMENTS_AT_ONCE / each))
    return list(rows.tensor_split(-(-len(rows) // most)))


def require_few_enough(system: System, orbits: int) -> None:
    """Naming the phases takes every orbit's last states at once."""
    most = _MOST_WATCHED // min(system.size, SKETCH_SIZE)
    if orbits > most:
        raise EocError(
            f"{orbits:,} orbits are too many to follow together; the limit is {most:,}. Pass fewer "
            "rows of x0, and more steps for a smaller error."
        )


def resolve_steps(system: System, steps: Any, burn_in: Any) -> tuple[int, int]:
    """Check `steps` and `burn_in`. A drive's length stands in for `steps`, and bounds both."""
    if burn_in is not None:
        burn_in = require_int("burn_in", burn_in, 0, MOST_STEPS)
    if steps is not None:
        steps = require_int("steps", steps, 1, MOST_STEPS)
    if system.drive is None:
        return steps, min(max(steps // 10, 100), 1000) if burn_in is None else burn_in
    length = len(system.drive)
    if burn_in is None:
        burn_in = min(length // 5 if steps is None else max(length - steps, 0), 1000)
    if burn_in + (steps or 1) > length:
        raise EocError(
            f"drive has {length:,} steps, but burn_in and steps need {burn_in + (steps or 1):,}. "
            "Pass a longer drive, or ask for fewer."
        )
    return steps or length - burn_in, burn_in
