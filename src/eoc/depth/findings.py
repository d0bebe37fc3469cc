"""What a check reports."""

from typing import Literal

from eoc.core.result import Result, record


@record
class Finding(Result):
    """One thing that is wrong, or nearly so.

    Attributes:
        code: the name of the check. It does not change between releases.
        severity: "error" if the network is unlikely to train, and otherwise "warning".
        where: the module's name; "" for the model's own `forward`.
        message, fix: a sentence or two each, on what was seen and on what to do.
        marginal: whether the figure is within 20% of its limit, on either side.
    """

    code: str
    severity: Literal["error", "warning"]
    where: str
    message: str
    fix: str
    marginal: bool = False

    def summary(self) -> str:
        return f"{self.severity} [{self.code}] at {quoted(self.where)}: {self.message} {self.fix}"


def quoted(name: str) -> str:
    """A module's name, for a sentence."""
    return repr(name) if name else "the model's own forward"


def power(decades: float) -> str:
    """Ten to this power, for a sentence."""
    if abs(decades) > 200:
        return "infinity" if decades > 0 else "0"
    return f"{10**decades:.1e}"
