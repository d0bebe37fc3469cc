"""A small change of the input grows until the output is noise."""

from collections.abc import Iterator

from eoc.depth.checks.beyond_limit import beyond_limit
from eoc.depth.findings import Finding
from eoc.depth.trace import Trace

_MESSAGE = "Relative to the signal, a small change of the input has a gain of {}."
_REMEDY = "make the weights smaller or add skip connections from {} on"


def check(trace: Trace) -> Iterator[Finding]:
    return beyond_limit(trace, "chaotic", _MESSAGE, _REMEDY)
