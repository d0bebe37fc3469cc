"""The compiled path for tens to hundreds of coordinates, where torch's cost per call dominates."""

from collections.abc import Callable
from typing import Any

import numpy as np

from eoc.dynamics.compiler.loops import lower
from eoc.dynamics.compiler.path import CompiledPath
from eoc.dynamics.compiler.tape import Untraceable
from eoc.dynamics.norms import NormProbe, sampled_times
from eoc.dynamics.record import Orbits, Record, to_numpy
from eoc.dynamics.system import System, agree
lazy from eoc.dynamics.compiler.driver import advance_tiles
lazy from eoc.dynamics.compiler.machine import Machine

# A tile of orbits should fill a matrix product's rows, and give each loop some length.
_ROWS_A_PRODUCT, _ELEMENTS_A_LOOP = 8, 256


class LoopedPath(CompiledPath):
    def __init__(self, system: System, orbits: Orbits, tick: Callable[[int], None]) -> None:
        super().__init__(system, orbits, tick)
        k, count, size = orbits.tangents.shape
        self.lanes = min(max(_ROWS_A_PRODUCT // (1 + k), _ELEMENTS_A_LOOP // size, 1), count)
        rows = orbits.rows[: self.lanes]
        replay: Any = system.stepper(rows)
        (x, *given), tangents = system.first(rows), orbits.tangents[:, : self.lanes]
        program = lower(replay, x, tangents, *given)

        self._machine = Machine(program)
        for states in (x, 0.3 - 0.8 * x):
            found = self._machine.step(states, tangents, *given)
            wanted = system(states, *given), *replay.jvp(states, tangents, *given)[1]
            if not all(map(agree, found, wanted, strict=False)):
                raise Untraceable("its loops give other numbers")
        self._sketch = np.eye(size) if orbits.sketch is None else to_numpy(orbits.sketch).T.copy()
        self.tail_width, self.sums = len(self._sketch), k
        self._probe: NormProbe | None = None

    def kernel(self, *args: Any) -> None:
        machine = self._machine
        sketch = self._sketch.astype(machine.dtype)
        advance_tiles(machine.entry(), machine.memory(), self.lanes, sketch, *args)

    def advance(self, lengths: np.ndarray, tail: int, norm_every: int | None) -> Record:
        """The kernel stops wherever the norm is sampled, which torch does."""
        orbits, count = self.orbits, len(self.orbits.rows)
        log_norm = np.zeros((len(lengths), count))
        if norm_every is None or self.system.size == 1:
            growth, sizes, last = self.run(orbits, lengths, tail, self.tick)
            return Record(lengths, growth, log_norm, sizes, last)
        probe = self._probe = self._probe or NormProbe(self.system, orbits)
        growth, sizes = np.zeros((*log_norm.shape, self.sums)), np.empty_like(log_norm)
        tail_from, tails = orbits.time + int(lengths.sum()) - tail, []
        for block, length in enumerate(lengths.tolist()):
            times, end = sampled_times(orbits, length, norm_every), orbits.time + length
            for stop in (*times, end):
                with np.errstate(all="ignore"):
                    if steps := stop - orbits.time:
                        kept = min(max(stop - tail_from, 0), steps)
                        sums, size, last = self.run(orbits, np.array([steps]), kept, self.tick)
                        growth[block], sizes[block] = growth[block] + sums[0], size[0]
                        tails.append(last)
                    if stop < end:
                        given = (value[0] for value in self.system.given(orbits.rows, stop))
                        found = probe(orbits.x, *given, brief=len(times) > length / 3)
                        log_norm[block] += probe.log_norm(to_numpy(found)) / len(times)
        return Record(lengths, growth, log_norm, sizes, np.concatenate(tails))
