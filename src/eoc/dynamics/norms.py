"""The paper's Jacobian norm |J|_F / sqrt(N), from products with J alone."""

import numpy as np
import torch
from torch import Tensor

from eoc.dynamics.record import Orbits
from eoc.dynamics.system import System

_FEWEST_PROBES, _MOST_PROBES = 8, 16
_MULTIPLICATIONS_A_SAMPLE = 10**8
_ELEMENTS_AT_ONCE = 2**21
_SHIFTS = 4096


class NormProbe:
    """Estimates the log of the norm at a batch of states: exactly where N is small.

    With `wanted`, the caller would take so many probes at each state, and N is small beside that.
    """

    def __init__(self, system: System, orbits: Orbits, wanted: int = 0) -> None:
        self._stepper, self._orbits = system.stepper(orbits.rows), orbits
        rows, size = orbits.x.shape
        affordable = int(_MULTIPLICATIONS_A_SAMPLE / (system.cost()[0] * orbits.ensemble_size))
        count = min(max(affordable, _FEWEST_PROBES), _MOST_PROBES)
        self.exact = size <= max(2 * count, wanted)
        if self.exact:
            probes = torch.eye(size, dtype=system.dtype, device=system.device)
            self._probes = probes[:, None].expand(-1, rows, -1)
        else:
            self._probes = self._signs("probes", count * size)[: count * size].view(count, 1, size)
            self._pool = self._signs("signs", size + _SHIFTS)
        self._at_once = max(1, _ELEMENTS_AT_ONCE // self._stepper.footprint)

    def _signs(self, purpose: str, length: int) -> Tensor:
        pool = self._orbits.normal(purpose, length)
        return torch.ones_like(pool).copysign_(pool)

    def __call__(self, x: Tensor, *given: Tensor, brief: bool = False) -> Tensor:
        """The length of each probe's image, (probes, rows), on the device.

        With `brief`, use the fewest probes: many rough samples beat few fine ones in chaos.
        """
        probes = self._probes[:_FEWEST_PROBES] if brief and not self.exact else self._probes
        # New signs for each state make its probes independent of all others', at little cost.
        signs = None
        if not self.exact:
            shift = int(self._orbits.random.integers(_SHIFTS))
            signs = self._orbits.own(self._pool[shift:], x.shape[1])
        lengths = []
        for chunk in probes.split(self._at_once):
            products = self._stepper.jvp(x, chunk if signs is None else chunk * signs, *given)[1]
            lengths.append(torch.linalg.vector_norm(products, dim=2))
        return torch.cat(lengths)

    def log_norm(self, lengths: np.ndarray) -> np.ndarray:
        """From what a call gave, or several stacked."""
        squares = lengths**2
        mean = squares.mean(-2)
        if self.exact:
            return np.log(mean) / 2
        # The log of a noisy mean is low by half its relative variance.
        variance = (squares / mean[..., None, :]).var(-2, ddof=1)
        bias = np.where(mean > 0, variance, 0) / (2 * squares.shape[-2])
        return (np.log(mean / self._orbits.x.shape[1]) + bias) / 2


def sampled_times(orbits: Orbits, length: int, every: int | None) -> list[int]:
    """One time at random from each interval, so that no cycle keeps step with the samples."""
    if every is None or orbits.x.shape[1] == 1:
        return []
    edges = np.linspace(0, length, max(1, length // every) + 1).round()
    offsets = orbits.random.random(len(edges) - 1) * np.diff(edges)
    return (orbits.time + edges[:-1] + offsets).astype(int).tolist()
