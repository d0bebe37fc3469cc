"""Orbits in flight, and the raw record that either path keeps of them."""

from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from torch import Tensor

from eoc.core.seeds import numpy_generator
from eoc.dynamics.system import System

SKETCH_SIZE = 5

_MOST_WINDOWS = 2**14
# An orbit has escaped once it is this many times its first size. It is then multiplied by
# SHRINK, which changes nothing but the scale for a map that is homogeneous far out, as a ReLU
# network is. So such a map's exponents stay measurable.
_ESCAPE = {torch.float32: 1e10, torch.float64: 1e40}
SHRINK = 1e-3
# Likewise an orbit that sinks towards zero is lifted before it underflows, since ReLU has no
# slope at zero itself.
_SUNK = {torch.float32: 1e-15, torch.float64: 1e-100}


class Orbits:
    """A batch of orbits with k tangents each. A path advances it in place.

    Attributes:
        ensemble_size: how many orbits there are in all the batches of the run.
        x, start: the states, now and at first, (rows, N).
        tangents: orthonormal, (k, rows, N).
        ceiling, floor: the bounds on each orbit's largest coordinate.
        log_shrunk: the log of the factor by which an escaped orbit was shrunk.
        lost: which orbits have overflowed or become NaN.
        sketch: (N, m) directions that states are seen along, the mean start's first; or None
            to see them whole.
    """

    def __init__(
        self, system: System, rows: Tensor, k: int, seed: int, ensemble_size: int | None = None
    ) -> None:
        self.rows, self.time, self.seed = rows, 0, seed
        self.ensemble_size = ensemble_size or len(rows)
        self.x = self.start = system.start(rows)
        self.random = numpy_generator(seed, "samples of the norm")
        self._windows = min(system.orbits, _MOST_WINDOWS)
        self._places = (rows % self._windows).to(self.x.device)
        drawn = self.own(self.normal("tangents", k * system.size), k * system.size)
        self.tangents = orthonormalised(drawn.view(len(rows), k, -1).transpose(0, 1))[0]
        self.first_size = self.x.abs().amax(1)
        self.ceiling = (self.first_size.clamp(min=1) * _ESCAPE[system.dtype]).nan_to_num()
        self.floor = self.first_size.clamp(max=1) * _SUNK[system.dtype]
        self.log_shrunk = torch.zeros_like(self.floor)
        self.lost = torch.zeros_like(self.floor, dtype=torch.bool)
        self.sketch = None
        if system.size > SKETCH_SIZE:
            entries = system.size * SKETCH_SIZE
            self.sketch = self.normal("sketch", entries)[:entries].view(-1, SKETCH_SIZE)
            self.sketch /= system.size**0.5
            self.sketch[:, 0] = system.mean_direction()

    def normal(self, purpose: str, length: int) -> Tensor:
        """A pool of Gaussian numbers, the same on every device, with `length` for each orbit."""
        random = numpy_generator(self.seed, purpose)
        return torch.from_numpy(random.standard_normal(length + self._windows, "f")).to(self.x)

    def own(self, pool: Tensor, length: int) -> Tensor:
        """Each orbit's window on a pool, (rows, length), whichever batch it runs in."""
        return pool.unfold(0, length, 1)[self._places]


def free_steps(before: int, nats_a_step: float, bits: int) -> int:
    """How many steps to take between renormalisations, in a floating type of so many bits.

    Meanwhile tangents may drift apart by 5 or 12 nats, or grow by thrice that.
    """
    allowed = (5.0 if bits == 32 else 12.0) / max(nats_a_step, 1e-9)
    return int(max(1, min(allowed, 2 * before, 16)))


def orthonormalised(tangents: Tensor) -> tuple[Tensor, Tensor]:
    """QR on (k, rows, N): the new tangents, and their stretch factors (rows, k).

    The compiled paths cannot call torch between steps, so each has Gram-Schmidt in its kernel.
    """
    if len(tangents) == 1:
        stretch = torch.linalg.vector_norm(tangents, dim=2, keepdim=True)
        return tangents / stretch, stretch[0]
    q, r = torch.linalg.qr(tangents.permute(1, 2, 0))
    return q.permute(2, 0, 1).contiguous(), r.diagonal(dim1=1, dim2=2).abs()


@dataclass(frozen=True)
class Record:
    """What orbits did, in blocks of steps. Its size does not depend on the number of steps.

    Attributes:
        lengths: the steps in each block, (blocks,).
        growth: the log of each tangent's stretch over each block, (blocks, orbits, k).
        log_norm: the mean of ln(|J|_F / sqrt(N)) in each block, (blocks, orbits). Zero if unasked.
        log_size: the log of the largest coordinate at each block's end, (blocks, orbits).
        tail: the last states, or sketches of them, oldest first, (steps, orbits, m).
    """

    lengths: np.ndarray
    growth: np.ndarray
    log_norm: np.ndarray
    log_size: np.ndarray
    tail: np.ndarray

    def then(self, later: Record, most_tail: int) -> Record:
        """This record continued by a later one."""
        joined = Record(*(np.concatenate(pair) for pair in zip(_of(self), _of(later), strict=True)))
        return replace(joined, tail=joined.tail[-most_tail:])

    def last(self, steps: int) -> Record:
        """The fewest final blocks that cover so many steps."""
        blocks = int(np.searchsorted(np.cumsum(self.lengths[::-1]), steps)) + 1
        kept = [array[-blocks:] for array in _of(self)[:-1]]
        return Record(*kept, tail=self.tail[-int(kept[0].sum()) :])  # type: ignore[misc]


def _of(record: Record) -> list[np.ndarray]:
    return [getattr(record, field.name) for field in fields(record)]


def to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().double().numpy()
