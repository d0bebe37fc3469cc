"""A layer amplifies far more than the same layer in like blocks.

Thresholds on the whole network cannot see one: a later normalisation hides its scale.
"""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from eoc.depth.findings import Finding, power, quoted
from eoc.depth.limits import MARGIN
from eoc.depth.profile import decades, scale_of, size_of_perturbation
from eoc.depth.trace import ModuleRecord, Trace
from eoc.probe.graph import Node
from eoc.probe.operations import ACTIVATIONS
from eoc.probe.roles import Role

# Trained layers of one kind differ in gain by up to about 100; a weight times 100 gives 10,000.
_LIMIT = 2.7
# An outlier must also amplify, and its output must stand above that of its peers.
_LEAST_GAIN = 0.3
_LEAST_EXCESS_OF_SCALE = 1.0
_DIGITS = re.compile(r"\d+")


def check(trace: Trace) -> Iterator[Finding]:
    excess, where, peers = max(_outliers(trace), default=(0.0, "", 0))
    if (share := excess / _LIMIT) > 1 - MARGIN:
        message = (
            f"{quoted(where)} amplifies {power(excess)} times more than the same layer does in "
            f"{peers} like block{'s' * (peers > 1)}."
        )
        fix = f"Check how the weights of {quoted(where)} were loaded or scaled, or call eoc.init_."
        severity: Any = "error" if share > 1 else "warning"
        yield Finding("outlier-layer", severity, where, message, fix, share < 1 + MARGIN)


def _outliers(trace: Trace) -> Iterator[tuple[float, str, int]]:
    """How many decades a layer's gain is above its peers' upper quartile, its name, their count."""
    hidden = (node for node in trace.nodes if Role.HEAD not in trace.roles.within(node))
    weighted = {node.call for node in hidden if node.weighted}
    kinds: dict[tuple[str, type], list[ModuleRecord]] = defaultdict(list)
    consumers: dict[Node | None, ModuleRecord] = {}
    for layer in trace.layers:
        if layer.call.is_leaf and layer.start and layer.end:
            consumers.setdefault(layer.start, layer)
            # Zero layers, a usual start for residual branches, are no standard to compare with.
            if layer.call in weighted and layer.reading.perturbation > 0:
                kinds[_DIGITS.sub("#", layer.call.name), type(layer.call.module)].append(layer)

    for like in kinds.values():
        readings = [layer.reading for layer in like]
        given = [trace.readings[layer.start] for layer in like if layer.start]
        gains = size_of_perturbation(readings) - size_of_perturbation(given)
        gains[size_of_perturbation(given) == decades(0)] = math.nan
        scales = scale_of(readings)
        shapes: dict[Hashable, int] = {}
        shape = np.array([shapes.setdefault(_shape(layer), len(shapes)) for layer in like])
        known = ~np.isnan(gains)
        least = max(_LEAST_GAIN, gains[known].min(initial=math.inf) + _LIMIT / 2)
        for index in np.flatnonzero(gains > least):
            peers = known & (np.arange(len(like)) != index)
            if (alike := peers & (shape == shape[index])).any():
                peers = alike
            # Not the median: layers that are named alike may take turns to shrink and to grow.
            excess = float(gains[index] - np.quantile(gains[peers], 0.75))
            following = consumers.get(like[index].end)
            # Later peers may carry the excess too.
            usual = min(np.median(scales[peers]), np.median(scales[:index]) if index else 0)
            stands_out = scales[index] - usual > _LEAST_EXCESS_OF_SCALE
            if stands_out and not (following and _cancels(trace, following, excess)):
                yield excess, like[index].call.name, int(peers.sum())


def _shape(layer: ModuleRecord) -> Hashable:
    return tuple(value.shape for value in layer.call.module.parameters(recurse=False))


def _cancels(trace: Trace, following: ModuleRecord, excess: float) -> bool:
    """Whether the next layer takes the excess out of the signal again, as a normalisation does."""
    # Saturation caps the scale, but does not undo it.
    if following.start is None or following.end is None or following.end.op in ACTIVATIONS:
        return False
    given = trace.readings[following.start].mean_square
    return decades(following.reading.mean_square) - decades(given) < -excess / 2
