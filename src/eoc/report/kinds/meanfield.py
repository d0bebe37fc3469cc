"""A point of mean-field theory, in plain words."""

import math

import numpy as np

from eoc.report.kinds.other import general
from eoc.report.section import Picture, Section
lazy from eoc.meanfield import Point

# The words for each phase, and the verdict on a real network whose colour it shares.
_PHASES = {
    "edge": ("On the edge of chaos", "healthy"),
    "ordered": ("Ordered", "ordered"),
    "chaotic": ("Chaotic", "chaotic"),
    "unbounded": ("Unbounded variance", "exploding"),
}


def point(result: Point) -> Section:
    if np.ndim(result.q_star):
        return general(result)
    words, colour = _PHASES[result.phase]
    advice = "Call eoc.meanfield.critical_point for variances that lie on the edge."
    if result.phase == "edge":
        biases = f"with standard deviation {math.sqrt(result.bias_var):.6g}"
        advice = (
            f"Draw weights with standard deviation {math.sqrt(result.weight_var):.6g} / "
            f"sqrt(fan_in), and {f'biases {biases}' if result.bias_var else 'set biases to 0'}."
        )
    findings = []
    if math.isfinite(result.q_star) and not result.stable:
        findings.append("This point is unstable: the variance drifts away from q* with depth.")
        colour = "undecided"
    elif not result.unique:
        findings.append("Inputs of another variance may end elsewhere, so start near q*.")
    caption = "The variance after a layer against the variance before it. They are equal at q*."
    return Section(
        title="Mean-field theory",
        headline=f"{words}: {result.setting}",
        phase=colour,
        findings=findings,
        advice=[advice],
        facts={"q*": f"{result.q_star:.6g}", "χ": f"{result.chi:.6g}", "stable": result.stable},
        pictures=[Picture(result.plot, caption)],
    )
