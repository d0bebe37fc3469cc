"""An operation has no backward pass on this device, as `flex_attention` has none on a CPU."""

from collections.abc import Iterator

from eoc.depth.findings import Finding
from eoc.depth.trace import Trace


def check(trace: Trace) -> Iterator[Finding]:
    if trace.no_backward:
        message = f"The model runs here only without gradients: {trace.no_backward}"
        fix = "Train it where that operation has a derivative. Only the signal was checked."
        yield Finding("no-backward", "warning", "", message, fix)
