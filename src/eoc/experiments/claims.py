"""A paper's claim, and what our numbers say of it."""

from dataclasses import dataclass
from typing import Any

REPRODUCED = "reproduced"
NOT_REPRODUCED = "not reproduced"
BEYOND = "beyond this budget"


@dataclass(frozen=True)
class Claim:
    """`statement` includes the tolerance. `holds` is None where this run cannot tell.

    `cause` is a sentence that is shown if the claim fails. `ours` marks a claim that goes beyond
    the paper, and is counted apart.
    """

    statement: str
    published: str
    found: str
    holds: Any
    cause: str = ""
    ours: bool = False

    def to_dict(self, judged: bool = True) -> dict[str, Any]:
        verdict = REPRODUCED if self.holds else NOT_REPRODUCED
        verdict = verdict if judged and self.holds is not None else BEYOND
        return {
            "statement": self.statement,
            "published": self.published,
            "found": self.found,
            "verdict": verdict,
            "cause": self.cause if verdict == NOT_REPRODUCED else "",
            "ours": self.ours,
        }


@dataclass(frozen=True)
class Findings:
    numbers: dict[str, Any]
    claims: list[Claim]


def near(value: float | None, target: float | None, tolerance: float) -> bool:
    """False if either is missing."""
    return value is not None and target is not None and abs(value - target) <= tolerance + 1e-9


def so_far(holds: Any, complete: bool) -> bool | None:
    """For what longer training could still bring about: only a complete run can refute it."""
    return bool(holds) if holds or complete else None
