"""The signal is sound, and its gradient is not: the slope of a root at zero is infinite."""

import math
from collections.abc import Iterator

from eoc.depth.findings import Finding, quoted
from eoc.depth.trace import Trace


def check(trace: Trace) -> Iterator[Finding]:
    broken = [
        layer for layer in trace.layers if layer.reached and not math.isfinite(layer.gradient)
    ]
    ends = [layer.end.index for layer in broken if layer.end]
    # A signal that is out of scale explains it, and has its own finding.
    out_of_scale = any(excursion.share > 1 for excursion in trace.excursions.values())
    finite = all(math.isfinite(trace.readings[end].mean_square) for end in trace.ends)
    if not ends or out_of_scale or not finite:
        return
    last = max(ends)
    around = (r for r in trace.layers if r.start and r.end and r.start.index <= last < r.end.index)
    where = next(around, broken[-1]).call.name
    message = f"The gradient is not finite behind {quoted(where)}."
    fix = f"Look in {quoted(where)} for a root, logarithm or division at zero, and add an epsilon."
    yield Finding("nonfinite-gradient", "error", where, message, fix)
