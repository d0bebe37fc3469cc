"""`jacobian_norm`: the paper's measure at states of the user's choice, with no iteration."""

from typing import Any

import numpy as np
import torch

from eoc.core.estimate import Estimate
from eoc.core.progress import progress
from eoc.core.seeds import DEFAULT_SEED
from eoc.dynamics.norms import NormProbe
from eoc.dynamics.record import Orbits, to_numpy
from eoc.dynamics.runs import batches_of
from eoc.dynamics.system import running

_PRECISION = 0.003
_ROUND, _MOST_REPEATS = 8, 4096
# One round of random probes costs as much as the whole Jacobian of so many coordinates.
_MOST_EXACT = 128


def jacobian_norm(f: Any, states: Any, *, seed: int = DEFAULT_SEED) -> Estimate[float]:
    """The geometric mean of |J|_F / sqrt(N) over these states, from random probes, to ±0.3%.

    The error is that of the probes alone, and is zero where N is small enough to need none.

    >>> jacobian_norm(lambda x: x**2, [1.0, 4.0])
    4 ± 0
    """
    logs: list[float] = []
    with running(f, states, seed=seed) as system, progress("Probing", None) as tick:
        probes = []
        for rows in batches_of(system, system.sample(system.orbits), 1):
            orbits = Orbits(system, rows, 1, seed, system.orbits)
            probes.append((NormProbe(system, orbits, _MOST_EXACT), orbits.x))
        repeats = 1 if probes[0][0].exact else _ROUND
        error = np.inf
        with np.errstate(all="ignore"):
            while error > _PRECISION and len(logs) < _MOST_REPEATS:
                found = [
                    probe.log_norm(to_numpy(torch.stack([probe(x) for _ in range(repeats)])))
                    for probe, x in probes
                ]
                logs += np.hstack(found).mean(1).tolist()
                scatter = np.std(np.array(logs) - logs[0])
                error = float(scatter / max(len(logs) - 1, 1) ** 0.5)
                tick()
    norm = float(np.exp(np.mean(logs)))
    if not np.isfinite(error):
        return Estimate(0.0, 0.0) if norm == 0 else Estimate(np.inf, np.inf)
    return Estimate(norm, norm * error)
