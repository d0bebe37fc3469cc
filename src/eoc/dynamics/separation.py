"""The paper's third method: how far an orbit and a slightly displaced twin end up apart."""

import numpy as np
import torch

from eoc.core.estimate import Estimate
from eoc.dynamics.record import to_numpy
from eoc.dynamics.runs import Run

TWIN_NOISE = 1e-4
TWIN_STEPS = 500


class Twins:
    """Call it with each finished run; it keeps one distance an orbit."""

    def __init__(self) -> None:
        self.steps = 0
        self._first: list[np.ndarray] = []
        self._last: list[np.ndarray] = []

    def __call__(self, run: Run) -> None:
        orbits, size = run.orbits, run.system.size
        self.steps = min(orbits.time, TWIN_STEPS)
        start = orbits.start
        displaced = start + TWIN_NOISE * orbits.own(orbits.normal("twins", size), size)
        untouched = orbits.time == self.steps and not (orbits.lost.any() or orbits.log_shrunk.any())
        end = orbits.x if untouched else run.path.walk(start, self.steps)
        twin = run.path.walk(displaced, self.steps)
        self._first.append(_lengths(displaced - start))
        self._last.append(_lengths(twin - end))

    def distance(self, members: np.ndarray) -> Estimate[float]:
        """The mean last distance."""
        return mean_over_orbits(np.concatenate(self._last)[members])

    def exponent(self, members: np.ndarray) -> Estimate[float]:
        """The mean of ln(last / first) / steps."""
        first, last = (np.concatenate(parts)[members] for parts in (self._first, self._last))
        with np.errstate(all="ignore"):
            return mean_over_orbits(np.log(last / first) / self.steps)

    def doubt(self, members: np.ndarray, sizes: np.ndarray, dtype: torch.dtype) -> str | None:
        """Why `exponent` means nothing, given the lengths of the orbits' last states."""
        last, sizes = np.concatenate(self._last)[members], sizes[members]
        if (last <= 100 * torch.finfo(dtype).eps * sizes + 100 * torch.finfo(dtype).tiny).any():
            return "Twins merged to within rounding, so method 3 is not the exponent."
        if (last > 0.02 * sizes).any() and np.median(
            last / np.concatenate(self._first)[members]
        ) > 10:
            return "Twins drifted as far apart as the orbits are large, so method 3 has saturated."
        return None


def _lengths(rows: torch.Tensor) -> np.ndarray:
    lengths = torch.linalg.vector_norm(rows.cpu().double(), dim=1)
    return to_numpy(lengths.nan_to_num(torch.inf, torch.inf))


def mean_over_orbits(values: np.ndarray) -> Estimate[float]:
    """With one orbit there is no scatter to go by, so the error is as large as the value."""
    if (values < np.inf).any():  # One twin that left the basin must not spoil the rest.
        values = values[values < np.inf]
    if not np.isfinite(values).all():
        return Estimate(np.inf, np.inf) if (values != -np.inf).all() else Estimate(-np.inf, 0.0)
    scale = float(np.abs(values).max()) or 1.0
    error = (values / scale).std(ddof=1) / len(values) ** 0.5 if len(values) > 1 else values.any()
    return Estimate(scale * float((values / scale).mean()), scale * float(error))
