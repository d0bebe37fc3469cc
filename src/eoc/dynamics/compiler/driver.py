"""Advance tiles of orbits through a machine, renormalising their tangents on the way."""

from typing import Any

import numpy as np

from eoc.core.compiling import jit
from eoc.dynamics.compiler.vectors import execute
from eoc.dynamics.record import SHRINK, free_steps

_compiled = jit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
_free_steps = _compiled(free_steps)


@_compiled
def run_once(entry: Any, memory: Any) -> None:
    execute(entry, memory)


@_compiled
def advance_tiles(
    entry: Any,
    memory: Any,
    lanes: int,
    sketch: Any,
    first: int,
    last: int,
    x: Any,
    v: Any,
    u: Any,
    driven: bool,
    lengths: Any,
    tail_from: int,
    bounds: Any,
    log_shrunk: Any,
    sums: Any,
    sizes: Any,
    tail: Any,
) -> None:
    """`memory` begins with a tile's states, then its tangents, then what else the map takes."""
    k, size, inputs = len(v), x.shape[1], u.shape[2]
    fed = (1 + k) * lanes * size
    held = memory[:fed].reshape(1 + k, lanes, size)
    logs = np.empty(k)
    for tile in range(first, last, lanes):
        width = min(lanes, last - tile)
        for lane in range(lanes):
            orbit = tile + min(lane, width - 1)
            for j in range(1 + k):
                for i in range(size):
                    held[j, lane, i] = v[j - 1, orbit, i] if j else x[orbit, i]
        time, end, free = 0, 0, 1
        for block in range(len(lengths)):
            end += lengths[block]
            while time < end:
                steps = min(free, end - time)
                for step in range(time, time + steps):
                    for lane in range(lanes if driven or step == 0 else 0):
                        for i in range(inputs):
                            memory[fed + lane * inputs + i] = u[
                                step, tile + min(lane, width - 1), i
                            ]
                    execute(entry, memory)
                    for lane in range(width if step >= tail_from else 0):
                        for m in range(len(sketch)):
                            tail[step - tail_from, tile + lane, m] = _dot(held[0, lane], sketch[m])
                time += steps
                nats = 0.0
                for lane in range(lanes):
                    nats = max(nats, _orthonormalise(held, lane, logs))
                    orbit = tile + min(lane, width - 1)
                    largest, log_factor = _confine(
                        held[0, lane], bounds[0, orbit], bounds[1, orbit]
                    )
                    if lane < width:
                        log_shrunk[orbit] += log_factor
                        sizes[block, orbit] = np.log(largest) + log_shrunk[orbit]
                        for j in range(k):
                            sums[block, orbit, j] += logs[j]
                free = _free_steps(free, nats / steps, 8 * memory.itemsize)
        for lane in range(width):
            for i in range(size):
                x[tile + lane, i] = held[0, lane, i]
                for j in range(k):
                    v[j, tile + lane, i] = held[1 + j, lane, i]


@_compiled
def _dot(a: Any, b: Any) -> float:
    total = a.dtype.type(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@_compiled
def _orthonormalise(held: Any, lane: int, logs: Any) -> float:
    """Gram-Schmidt, with each log stretch in `logs`. Returns the nats that pace the next."""
    low, high = np.inf, -np.inf
    for j in range(len(logs)):
        tangent = held[1 + j, lane]
        for attempt in range(2):
            for before in range(1, 1 + j):
                earlier = held[before, lane]
                overlap = _dot(tangent, earlier)
                for i in range(len(tangent)):
                    tangent[i] -= overlap * earlier[i]
            stretch = np.sqrt(_dot(tangent, tangent))
            if attempt == 0:
                logs[j] = np.log(np.float64(stretch)) if stretch < np.inf else np.inf
            if 0 < stretch < np.inf:
                break
            for i in range(len(tangent)):  # It died or overflowed, and starts again.
                tangent[i] = np.sin((i + 1.0) ** 2 * (j + 1))
        for i in range(len(tangent)):
            tangent[i] /= stretch
        if abs(logs[j]) < np.inf:
            low, high = min(low, logs[j]), max(high, logs[j])
    return max(high - low, max(high, -low) / 3)


@_compiled
def _confine(state: Any, floor: float, ceiling: float) -> tuple[float, float]:
    """Keep a state between its bounds. Returns its size, and the log of how far it was shrunk."""
    size = 0.0
    for i in range(len(state)):
        size = max(size, abs(state[i]))
    if not (0 < size < floor or ceiling < size < np.inf):
        return size, 0.0
    scale = floor / size if size < floor else SHRINK * ceiling / size
    for i in range(len(state)):
        state[i] *= scale
    return size * scale, max(-np.log(scale), 0.0)
