"""A small change of the input dies out, so the output hardly depends on the input."""

from collections.abc import Iterator

from eoc.depth.checks.beyond_limit import beyond_limit
from eoc.depth.findings import Finding
from eoc.depth.trace import Trace

_MESSAGE = "Relative to the signal, a small change of the input has a gain of only {}."
_REMEDY = "make the weights larger and the biases smaller from {} on"


def check(trace: Trace) -> Iterator[Finding]:
    return beyond_limit(trace, "ordered", _MESSAGE, _REMEDY)
