"""Put samples in an order that depends on their content alone.

Folds, subsets and jitter are drawn by position. After this step, shuffling the rows or exchanging
x and y changes no digit of an estimate.
"""

from typing import Any

import numpy as np

from eoc.core.seeds import numpy_generator
from eoc.info.variables import Classes, Values, Variable
lazy from eoc.info.numerics.hashing import row_hashes


def _canonical_order(variables: list[Variable]) -> np.ndarray:
    """By class, then along a fixed direction, which rounding hardly reorders; ties by a hash."""
    heights, random = np.zeros(len(variables[0])), numpy_generator(0, "direction")
    for values in (variable for variable in variables if isinstance(variable, Values)):
        direction = random.standard_normal(values.width)
        for rows in values.chunks():
            heights[rows] += np.einsum("ij,j->i", values.array[rows].astype(float), direction)
    order = np.argsort(heights)
    if not np.diff(heights[order]).all():
        mixed = np.zeros(len(order), np.uint64)
        for values in (variable for variable in variables if isinstance(variable, Values)):
            mixed = mixed * np.uint64(0x9E3779B97F4A7C15) + _hashes(values)
        order = np.argsort(mixed)
        order = order[np.argsort(heights[order], kind="stable")]
    for classes in (variable for variable in variables if isinstance(variable, Classes)):
        order = order[np.argsort(classes.codes[order], kind="stable")]
    return order


def in_canonical_order(*variables: Variable | None) -> list[Any]:
    """Copies of the variables, with their rows still paired."""
    order = _canonical_order([variable for variable in variables if variable is not None])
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


def _hashes(values: Values) -> np.ndarray:
    return row_hashes(values, lambda rows: rows)
