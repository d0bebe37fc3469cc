"""Different inputs turn toward one direction, though small changes get through."""

from collections.abc import Iterator

from eoc.depth.checks.beyond_limit import beyond_limit
from eoc.depth.findings import Finding
from eoc.depth.trace import Trace

_MESSAGE = "Different inputs end up alike: one minus their cosine falls to {} of its start."
_REMEDY = "add skip connections or use a centred activation from {} on"


def check(trace: Trace) -> Iterator[Finding]:
    return beyond_limit(trace, "collapsed", _MESSAGE, _REMEDY)
