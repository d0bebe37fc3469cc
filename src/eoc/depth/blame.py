"""Find the module where trouble starts."""

import math

import numpy as np

from eoc.depth.limits import LIMITS, Excursion
from eoc.depth.profile import Measure
from eoc.depth.trace import Trace
from eoc.probe.graph import Node
from eoc.probe.operations import ACTIVATIONS
from eoc.probe.paths import ancestors


def onset(trace: Trace, excursion: Excursion) -> str:
    """Where an excursion starts its climb to the limit.

    That is the point from which the climb is least likely to be a random walk: the jump if there
    is one, and otherwise the start of the drift.
    """
    series, nodes = excursion.series, excursion.profile.nodes
    level = min(LIMITS[excursion.verdict], np.nanmax(series[1:]))
    last = 1 + int(np.argmax(series[1:] >= level))
    climbs = np.nan_to_num(series[last] - series[:last], nan=-math.inf)
    step = int(np.argmax(climbs / np.sqrt(last - np.arange(last))))
    return _blame_step(trace, nodes[step - 1] if step else None, nodes[step], excursion.local)


def _blame_step(trace: Trace, before: Node | None, after: Node, local: Measure) -> str:
    if after.op in ACTIVATIONS:  # An activation only answers to the scale that it is given.
        feeders = ancestors(after.parents, stop=lambda node: bool(node.parameters))
        owners = [node for node in feeders if node.parameters]
        return (owners[-1] if owners else after).where
    within = set(ancestors([after], stop=lambda node: node is before)) - {before}
    inside = [
        (np.subtract(*local([layer.reading, trace.readings[layer.start]])), layer.call.name)
        for layer in trace.layers
        if layer.call.is_leaf and layer.start and layer.end in within and layer.end.parameters
    ]
    changes = [(change, name) for change, name in inside if change > 0]
    if changes:
        return max(changes)[1]
    return after.where or next((name for _, name in inside), "")
