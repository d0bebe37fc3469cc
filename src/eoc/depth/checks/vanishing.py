"""The signal dies out, in the median sample."""

from collections.abc import Iterator

from eoc.depth.checks.beyond_limit import beyond_limit
from eoc.depth.findings import Finding
from eoc.depth.trace import Trace

_MESSAGE = "The signal's mean square falls to {}."
_REMEDY = "make the weights larger from {} on, and look for dead units there"


def check(trace: Trace) -> Iterator[Finding]:
    return beyond_limit(trace, "vanishing", _MESSAGE, _REMEDY)
