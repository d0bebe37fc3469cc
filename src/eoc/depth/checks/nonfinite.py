"""NaN or infinity reaches the trunk. Elsewhere it may be meant: masked scores are -inf."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from eoc.depth.blame import onset
from eoc.depth.findings import Finding, quoted
from eoc.depth.trace import Trace
from eoc.probe.graph import Node
from eoc.probe.paths import ancestors


def check(trace: Trace) -> Iterator[Finding]:
    def is_broken(node: Node) -> bool:
        reading = trace.readings.get(node)
        return bool(reading and reading.count > 0 and not math.isfinite(reading.mean_square))

    reached = [node for profile in trace.profiles for node in profile.nodes if is_broken(node)]
    if not reached:
        return
    first = min(reached, key=lambda node: node.index)
    suspects = ancestors([first], stop=lambda node: node in trace.readings and not is_broken(node))
    broken = next(filter(is_broken, suspects))
    where = broken.where
    message = f"The output of {quoted(where)} holds NaN or infinity."
    fix = "Check its weights, and look for a division, root or logarithm there."
    if broken.dtype == torch.float16:
        fix += " It runs in float16, in which a sum may also overflow."
    # Whether the mean square had already come most of the way to the type's largest square.
    growth, reach = trace.excursions.get("exploding"), 2 * math.log10(torch.finfo(broken.dtype).max)
    if growth is not None and np.nanmax(growth.series) > 0.75 * min(reach, 300):
        where = onset(trace, growth)
        message += f" The signal overflows, having grown from {quoted(where)} on."
        fix = f"Call eoc.init_(model, inputs), or make the weights smaller from {quoted(where)} on."
    yield Finding("nonfinite", "error", where, message, fix)
