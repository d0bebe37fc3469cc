"""Group equal rows in linear time, by a 64-bit hash."""

from collections.abc import Callable
from typing import Any

import numpy as np

from eoc.core.compiling import jit
from eoc.info.numerics.threads import in_pieces
from eoc.info.variables import Classes, Values


def cells(values: Values, quantise: Callable[[np.ndarray], np.ndarray]) -> Classes:
    """Rows that are equal after `quantise`, as classes.

    Among a million distinct rows, two are merged with a chance of 3e-8.
    """
    return Classes.of(row_hashes(values, quantise))


def row_hashes(values: Values, quantise: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """64 bits for each row of `quantise(rows)`."""
    keys = np.empty(len(values), np.uint64)
    chunks = values.chunks()

    def hash_chunks(start: int, stop: int) -> None:
        for rows in chunks[start:stop]:
            # Adding zero turns -0.0 into 0.0.
            numbers = np.add(quantise(values.array[rows]), 0.0, dtype=np.float64, order="C")
            _hash_rows(numbers.view(np.uint64), keys[rows])

    in_pieces("Hashing rows", hash_chunks, len(chunks), least=2)
    return keys


@jit(nogil=True)
def _hash_rows(bits: Any, keys: Any) -> None:
    """Sum SplitMix64's mixing function over the columns, each salted with its number."""
    for row in range(bits.shape[0]):
        total = np.uint64(0)
        for column in range(bits.shape[1]):
            word = bits[row, column] + np.uint64(column + 1) * np.uint64(0x9E3779B97F4A7C15)
            word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            total += word ^ (word >> np.uint64(31))
        keys[row] = total
