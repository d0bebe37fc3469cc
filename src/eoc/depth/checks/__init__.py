"""The checks. Each is a function from a `Trace` to findings, in a file of its own."""

from collections.abc import Callable, Iterable

from eoc.depth.checks import (
    chaotic,
    collapsed,
    exploding,
    gradient_cut,
    no_backward,
    nonfinite,
    nonfinite_gradient,
    ordered,
    outlier_layer,
    vanishing,
)
from eoc.depth.findings import Finding
from eoc.depth.trace import Trace

# Causes come before their effects. Beside each check is the verdict if its error is the first;
# "faulty" is for an error that is none of the others.
CHECKS: list[tuple[Callable[[Trace], Iterable[Finding]], str]] = [
    (nonfinite.check, "nonfinite"),
    (nonfinite_gradient.check, "nonfinite"),
    (outlier_layer.check, "exploding"),
    (exploding.check, "exploding"),
    (vanishing.check, "vanishing"),
    (chaotic.check, "chaotic"),
    (ordered.check, "ordered"),
    (collapsed.check, "collapsed"),
    (gradient_cut.check, "vanishing"),
    (no_backward.check, "faulty"),
]


def run_checks(trace: Trace) -> tuple[str, tuple[Finding, ...]]:
    """The verdict, and the findings with the errors first."""
    found = [(finding, verdict) for check, verdict in CHECKS for finding in check(trace)]
    found.sort(key=lambda pair: pair[0].severity != "error")
    verdicts = (verdict for finding, verdict in found if finding.severity == "error")
    return next(verdicts, "healthy"), tuple(finding for finding, _ in found)
