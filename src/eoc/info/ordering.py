"""Put samples in an order that depends on their content alone.

Folds, subsets and jitter are drawn by position. After this step, shuffling the rows or exchanging
x and y changes no digit of an estimate.
"""

from typing import Any

import numpy as np

from eoc.info.variables import Values, Variable


def canonical_order(*variables: Variable | None) -> np.ndarray:
    """By the rows' sums, which rounding and a change of scale hardly reorder; ties by a hash."""
    given = [variable for variable in variables if variable is not None]
    sums = np.zeros(len(given[0]))
    for values in (variable for variable in given if isinstance(variable, Values)):
        sums += np.einsum("ij->i", values.array, dtype=float)
    order = np.argsort(sums)
    if np.diff(sums[order]).all():
        return order
    mixed = np.zeros(len(order), np.uint64)
    for variable in given:
        mixed = mixed * np.uint64(0x9E3779B97F4A7C15) + _hashes(variable)
    order = np.argsort(mixed)
    return order[np.argsort(sums[order], kind="stable")]


def in_canonical_order(*variables: Variable | None) -> list[Any]:
    """Copies of the variables, with their rows still paired."""
    order = canonical_order(*variables)
    return [None if variable is None else variable.take(order) for variable in variables]


def canonical_pair(x: Values, y: Variable) -> list[Any]:
    """Like `in_canonical_order`, and the same for (y, x) where both are numbers."""
    if isinstance(y, Values) and _comes_first(y, x):
        x, y = y, x
    return in_canonical_order(x, y)


def _comes_first(one: Values, other: Values) -> bool:
    first, second = ((v.width, float(v.array.max()), float(v.array.min())) for v in (one, other))
    if first != second:
        return first < second
    a, b = _hashes(one), _hashes(other)
    return bool((a * (b >> np.uint64(1))).sum() < (b * (a >> np.uint64(1))).sum())


def _hashes(variable: Variable) -> np.ndarray:
    from eoc.info.numerics.hashing import row_hashes

    if isinstance(variable, Values):
        return row_hashes(variable, lambda rows: rows)
    return variable.codes.astype(np.uint64)
