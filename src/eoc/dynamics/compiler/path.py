"""What the compiled paths share: cutting a run into calls of a kernel, and those into threads."""

import copy
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eoc.dynamics.record import Orbits, Record, to_numpy
from eoc.dynamics.system import System

# One call of the kernel is kept short enough to interrupt, and its drive small.
_WORK_A_CALL = 2**30
_DRIVE_ELEMENTS_A_CALL = 2**22
_WORK_A_THREAD = 2**24


class CompiledPath:
    """A subclass's constructor raises `Untraceable` where the map has no such form.

    Its `kernel(first, last, x, v, u, driven, lengths, tail_from, bounds, log_shrunk, sums, sizes,
    tail)` advances the orbits from `first` to `last` in place, `lanes` at a time.
    """

    name = "compiled"
    kernel: Callable[..., None]
    lanes: int
    # The numbers that the kernel keeps of each state in the tail, and the sums for each orbit.
    tail_width: int
    sums: int

    def __init__(self, system: System, orbits: Orbits, tick: Callable[[int], None]) -> None:
        self.system, self.orbits, self.tick = system, orbits, tick
        self.inputs = sum(value[0].numel() for value in system.first(system.sample(1))[1:])

    def advance(self, lengths: np.ndarray, tail: int, norm_every: int | None) -> Record:
        """Run blocks of these lengths, as the general path does."""
        raise NotImplementedError

    def walk(self, x: Tensor, steps: int) -> Tensor:
        """The states after the first so many steps from `x`."""
        free = copy.copy(self.orbits)
        free.x, free.time = x, 0
        free.floor, free.ceiling = 0 * free.floor, free.ceiling + math.inf
        self.run(free, np.array([steps]), 0, lambda _: None)
        return free.x

    def run(
        self, orbits: Orbits, lengths: np.ndarray, tail: int, tick: Callable[[int], None]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Advance `orbits`. Returns each block's sums and log sizes, and the tail."""
        k, count = orbits.tangents.shape[:2]
        x, v, log_shrunk = (
            to_numpy(t).copy() for t in (orbits.x, orbits.tangents, orbits.log_shrunk)
        )
        bounds = to_numpy(torch.stack([orbits.floor, orbits.ceiling]))
        driven, ends = self.system.drive is not None, np.cumsum(lengths)
        a_step = count * (1 + k) * self.system.cost()[0]
        most = _WORK_A_CALL / a_step
        if driven:
            most = min(most, _DRIVE_ELEMENTS_A_CALL / (self.inputs * count))
        calls = np.append(np.arange(0, ends[-1], max(int(most), 1)), ends[-1])
        sums, sizes = np.zeros((len(ends), count, self.sums)), np.empty((len(ends), count))
        last = np.empty((tail, count, self.tail_width))
        for start, stop in zip(calls[:-1].tolist(), calls[1:].tolist(), strict=True):
            blocks = slice(np.searchsorted(ends, start, "right"), np.searchsorted(ends, stop) + 1)
            pieces = np.diff(np.minimum(ends[blocks], stop), prepend=start)
            given = self.system.given(orbits.rows, orbits.time + start, stop - start)
            u = to_numpy(given[0]).reshape(-1, count, self.inputs) if given else np.empty((0, 0, 0))
            tail_from = int(ends[-1]) - tail - start
            found = np.zeros_like(sums[blocks])
            self._in_threads(
                (stop - start) * a_step,
                *(x, v, np.ascontiguousarray(u), driven, pieces, tail_from, bounds),
                *(log_shrunk, found, sizes[blocks], last),
            )
            with np.errstate(invalid="ignore"):
                sums[blocks] += found
            tick(stop - start)
        orbits.x, orbits.tangents, orbits.log_shrunk = (
            torch.from_numpy(array).to(orbits.x) for array in (x, v, log_shrunk)
        )
        orbits.lost = orbits.lost | ~orbits.x.isfinite().all(1)
        orbits.time += int(ends[-1])
        return sums, sizes, last

    def _in_threads(self, work: float, *args: Any) -> None:
        count = len(self.orbits.rows)
        tiles = math.ceil(count / self.lanes)
        threads = max(1, min(torch.get_num_threads(), tiles, int(work / _WORK_A_THREAD)))
        cuts = [min(tiles * i // threads * self.lanes, count) for i in range(threads + 1)]
        with ThreadPoolExecutor(threads) as pool:
            others = [pool.submit(self.kernel, *cuts[i : i + 2], *args) for i in range(1, threads)]
            self.kernel(*cuts[:2], *args)
            for other in others:
                other.result()
