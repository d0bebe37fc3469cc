"""The signal grows out of scale."""

from collections.abc import Iterator

from eoc.depth.checks.beyond_limit import beyond_limit
from eoc.depth.findings import Finding
from eoc.depth.trace import Trace

_MESSAGE = "The signal's mean square grows to {}."
_REMEDY = "make the weights smaller from {} on"


def check(trace: Trace) -> Iterator[Finding]:
    return beyond_limit(trace, "exploding", _MESSAGE, _REMEDY)
