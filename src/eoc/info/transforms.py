"""Changes of coordinates that make data easier to measure."""

import numpy as np
from numpy.random import Generator
lazy import torch
lazy from scipy.special import ndtr, ndtri

from eoc.info.variables import Values
lazy from eoc.info.numerics.sketch import Sketch

_KNOTS = np.linspace(-4, 4, 65)


def varying(values: Values) -> Values:
    """Without the constant columns, which carry nothing. One stays if there is no other."""
    keep = values.moments[1] > 0
    keep[0] |= not keep.any()
    return values if keep.all() else Values(values.array.compress(keep, 1), values.device)


def standardised(values: Values, dtype: type = np.float64) -> np.ndarray:
    """A new array with zero mean and unit variance in each varying column."""
    mean, variance = values.moments
    scale = 1 / np.sqrt(np.where(variance > 0, variance, 1))
    result: np.ndarray = np.empty(values.array.shape, dtype)
    for rows in values.chunks():
        result[rows] = (values.array[rows] - mean) * scale
    return result


def normal_scores(values: Values) -> Values:
    """Map each column, by an increasing function, to nearly a standard normal. Ties stay tied."""
    ordered = np.sort(values.sample(2**14).T, axis=1)
    rows = ordered.shape[1]
    places = (ndtr(_KNOTS) * rows).astype(int)
    scores = np.empty(values.array.shape)
    for column, sample in enumerate(ordered):
        knots = np.unique(sample[places])
        below = np.searchsorted(sample, knots, "left") + np.searchsorted(sample, knots, "right")
        scores[:, column] = np.interp(values.array[:, column], knots, ndtri(below / (2 * rows)))
    return Values(scores, values.device)


def sketched(values: Values, width: int, random: Generator) -> Values:
    """At most `width` columns, with nearly the same distances between the rows."""
    if values.width <= width:
        return values
    rows = Sketch(values.width, width, random)(torch.from_numpy(values.array))
    return Values(rows.numpy(), values.device)
