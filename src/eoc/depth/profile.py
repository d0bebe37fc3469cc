"""How the signal's scale, the gain and the distance between inputs change along the trunk."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from eoc.depth.meter import Reading
from eoc.probe.graph import Node
from eoc.probe.operations import POOLS
from eoc.probe.paths import ancestors, head_of, trunk

type Measure = Callable[[list[Reading]], np.ndarray]

_SMALLEST, _LARGEST = 1e-300, 1e300
# Inputs closer than this are the same input as far as float32 can tell.
_INDISTINCT = 1e-12
# Averaging and selecting shrink a white perturbation and align the inputs, and do no harm.
POOLING = POOLS | {"mean", "sum", "amax", "max", "getitem", "select"}


def decades(value: Any) -> Any:
    """log10 of a number or an array, kept finite for zero and infinity. NaN stays."""
    return np.log10(np.clip(value, _SMALLEST, _LARGEST))


def _column(readings: list[Reading], field: str) -> np.ndarray:
    return np.array(list(map(attrgetter(field), readings)), dtype=float)


def scale_of(readings: list[Reading]) -> np.ndarray:
    """The signal's mean square, in decades."""
    return decades(_column(readings, "mean_square"))


def typical_scale_of(readings: list[Reading]) -> np.ndarray:
    """The median sample's mean square, in decades. One huge sample can hold the mean up alone."""
    return decades(_column(readings, "median"))


def size_of_perturbation(readings: list[Reading]) -> np.ndarray:
    """The perturbation's mean square, in decades. NaN once it has overflowed."""
    sizes = _column(readings, "perturbation")
    return np.where(np.isfinite(sizes), decades(sizes), math.nan)


def gain_of(readings: list[Reading]) -> np.ndarray:
    """The perturbation's mean square relative to the signal's, in decades."""
    sizes = size_of_perturbation(readings)
    return np.where(sizes == decades(0), sizes, sizes - scale_of(readings))


def distance_of(readings: list[Reading]) -> np.ndarray:
    """One minus the cosine between inputs, in decades."""
    return decades(np.maximum(1 - _column(readings, "cosine"), _INDISTINCT))


@dataclass(frozen=True)
class Profile:
    """Series in decades. Entry 0 is the source, and entry k is at `nodes[k - 1]`.

    Attributes:
        body: how many entries come before the output layer. That layer is left out of all but the
            test for exploding, since a network trains well from one that is small or zero.
        gain, distance: relative to the source, without the steps that only pool.
    """

    nodes: list[Node]
    body: int
    scale: np.ndarray
    typical_scale: np.ndarray
    gain: np.ndarray
    distance: np.ndarray

    @classmethod
    def toward(cls, end: Node, measured: dict[Node, Reading]) -> Profile:
        """Follow the trunk from the sources to one of the model's outputs."""
        upstream = ancestors([end])
        sources = [measured[node] for node in upstream if node.is_source]
        source = max(sources, key=lambda reading: (reading.mean_square > 0, reading.count))
        nodes = [node for node in trunk(end) if node in measured]
        readings = [source, *(measured[node] for node in nodes)]
        pools = np.array([False, *(node.op in POOLING for node in nodes)])

        gain = gain_of(readings)
        gain[0] = 0
        distance = distance_of(readings)
        distinct = distance[0] > decades(_INDISTINCT)
        distance = _without_pooling(distance - distance[0], pools)
        head_at = head.index if (head := head_of(end)) else math.inf
        return cls(
            nodes,
            body=1 + (sum(node.index < head_at for node in nodes) or len(nodes)),
            scale=scale_of(readings),
            typical_scale=typical_scale_of(readings),
            gain=_without_pooling(gain, pools),
            distance=distance if distinct else np.full_like(distance, math.nan),
        )


def _without_pooling(series: np.ndarray, pools: np.ndarray) -> np.ndarray:
    steps = np.nan_to_num(np.diff(series, prepend=series[0]))
    return series - np.cumsum(np.where(pools, steps, 0))
