"""What the checks of scale, gain and cosine share."""

from collections.abc import Iterator

from eoc.depth.blame import onset
from eoc.depth.findings import Finding, power, quoted
from eoc.depth.limits import MARGIN
from eoc.depth.trace import Trace


def beyond_limit(trace: Trace, code: str, message: str, remedy: str) -> Iterator[Finding]:
    """An error past the limit of `code`, and a warning just short of it.

    `message` is given the figure, and `remedy` the place where the drift toward it starts.
    """
    excursion = trace.excursions.get(code)
    if excursion is None or excursion.share <= 1 - MARGIN:
        return
    where, message = onset(trace, excursion), message.format(power(excursion.shown))
    fix = f"Call eoc.init_(model, inputs), or {remedy.format(quoted(where))}."
    if code in ("exploding", "vanishing") and abs(start := excursion.profile.scale[0]) > 3:
        fix = f"Standardise the inputs: their mean square is {power(start)}."
    if excursion.share > 1:
        yield Finding(code, "error", where, message, fix, excursion.share < 1 + MARGIN)
    else:
        fix = f"It is close to {code}; if it trains slowly, call eoc.init_."
        yield Finding(code, "warning", where, message, fix, marginal=True)
