"""`detach` or `no_grad` keeps all gradient from the trainable layers before it."""

from collections.abc import Iterator

from eoc.depth.cuts import find_cuts
from eoc.depth.findings import Finding, quoted
from eoc.depth.trace import Trace


def check(trace: Trace) -> Iterator[Finding]:
    cuts = find_cuts(trace)
    if (where := cuts.blocked_at) is not None:
        message = f"No gradient passes {quoted(where)}: {cuts.places[where]}."
        fix = "Remove the cut or, if it is meant, freeze the parameters before it."
        yield Finding("gradient-cut", "error", where, message, fix)
