"""Checks of arguments that may be numbers, lists, arrays or tensors."""

from typing import Any

import numpy as np

from eoc.core.errors import EocError

_LARGEST_VARIANCE = 1e9
_MOST_POINTS = 25_000_000


def require_numbers(name: str, value: Any, low: float, high: float) -> np.ndarray:
    """Return `value` as an array that is not empty, and lies from `low` to `high`."""
    try:
        array = np.asarray(value.detach().cpu().double() if hasattr(value, "detach") else value)
    except ValueError, TypeError, RuntimeError:
        array = np.array(None)
    if array.dtype.kind not in "fiu" or not array.size:
        raise EocError(f"{name} must be a number or an array of numbers, not {value!r:.80}.")
    bad = ~((array >= np.float64(low)) & (array <= np.float64(high)))
    if bad.any():
        raise EocError(f"{name} must be from {low:g} to {high:g}, not {array[bad].flat[0]}.")
    return array


def require_variances(**named: Any) -> list[np.ndarray]:
    """Broadcast variances to float64 arrays of our own."""
    arrays = [require_numbers(name, value, 0, _LARGEST_VARIANCE) for name, value in named.items()]
    try:
        arrays = list(np.broadcast_arrays(*arrays))
    except ValueError:
        shapes = " and ".join(f"{n} {a.shape}" for n, a in zip(named, arrays, strict=True))
        raise EocError(
            f"The shapes of {shapes} do not broadcast. For a grid, make one a column: [:, None]."
        ) from None
    if arrays[0].size > _MOST_POINTS:
        raise EocError(f"{arrays[0].size:,} points are too many. Ask for {_MOST_POINTS:,} at most.")
    return [np.array(array, np.float64, order="C") for array in arrays]
