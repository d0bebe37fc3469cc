"""Arrays as torch and Numba take them."""

import numpy as np


def in_native_order(array: np.ndarray) -> np.ndarray:
    """`array` in this machine's byte order. It is copied only if it has the other."""
    return array.astype(array.dtype.newbyteorder("="), copy=False)
