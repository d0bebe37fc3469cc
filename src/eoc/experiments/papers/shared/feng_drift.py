"""Feng, Zhang and Lai's Figure 3: do ResNets and DenseNets drift from chaos to the edge?

The paper goes by the twins' final separation and by how the phases alternate, and so do these
claims. The true exponent stands beside them.
"""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from eoc.core.estimate import Estimate
from eoc.dynamics.separation import TWIN_NOISE
from eoc.experiments.claims import Claim, so_far
from eoc.experiments.curves import rank_correlation

# A fifth of fewer epochs is too few to show a trend.
FEWEST_EPOCHS = 25
# How far apart the twins of a CIFAR-10 image begin.
FIRST_SEPARATION = TWIN_NOISE * math.sqrt(3 * 32 * 32)

_ORDERED = ("fixed_point", "periodic", "quasiperiodic")


def ends(curve: Any) -> tuple[Any, Any]:
    """The first and the last fifth of the epochs, without the start."""
    fifth = max(1, (len(curve) - 1) // 5)
    return curve[1 : 1 + fifth], curve[-fifth:]


def mean_ends(own: dict[str, Any], key: str) -> tuple[Estimate[float], Estimate[float]]:
    """The mean of each end's finite values, with its standard error over those epochs."""
    early, late = (_mean(part[np.isfinite(part)]) for part in ends(own[key]))
    return early, late


def _mean(values: np.ndarray) -> Estimate[float]:
    if len(values) < 2:
        return Estimate(float(values[0]) if len(values) else math.nan, math.inf)
    return Estimate(float(values.mean()), float(values.std(ddof=1)) / math.sqrt(len(values)))


def drift_claims(numbers: dict[str, Any], network: str, arrived: bool) -> list[Claim]:
    """`arrived` says that the run is as long as one that the paper shows on the edge."""
    own = numbers[network]
    told = own["epochs"] >= FEWEST_EPOCHS
    first = ends(own["separation"])[0]
    apart = int((first > FIRST_SEPARATION).sum())
    early, late = mean_ends(own, "separation")
    fallen = early.value - late.value > 2 * math.hypot(early.stderr, late.stderr)
    exponents = mean_ends(own, "lyapunov")
    by_twins, by_exponent = (
        rank_correlation(own["test_accuracy"][1:], np.abs(own[key][1:]))
        for key in ("separation", "lyapunov")
    )
    last = ends(own["phase"])[1]
    sides = [phase == "chaotic" for phase in last if phase in (*_ORDERED, "chaotic")]
    switches = sum(a != b for a, b in pairwise(sides))
    cause = (
        "The run is long enough, but it is one seed."
        if arrived
        else f"{own['epochs']} epochs are too few to rule out a later drift."
    )
    return [
        Claim(
            f"{network} begins in chaos: after most epochs of the first fifth, its twins end "
            "further apart than they began.",
            "chaotic at first",
            f"after {apart} of {len(first)}; exponent {exponents[0]}",
            2 * apart > len(first) if told else None,
        ),
        Claim(
            f"{network} drifts toward the edge: its twins end closer over the last fifth of the "
            "epochs than over the first, by two standard errors.",
            "the separation falls",
            f"{early}, then {late}; exponent {exponents[0]}, then {exponents[1]}",
            fallen if told else None,
            cause,
        ),
        Claim(
            f"{network} is more accurate nearer the edge: over the epochs, test accuracy and "
            "separation have a rank correlation below -0.3.",
            "accuracy rises as the separation falls",
            f"{by_twins:+.2f}; {by_exponent:+.2f} with the exponent's distance from 0",
            by_twins < -0.3 if told else None,
            cause,
        ),
        Claim(
            f"{network} ends on the edge: over the last fifth of the epochs it switches between "
            "chaos and order at least twice.",
            "the phases alternate",
            f"{switches} switch(es); {sum(sides)} of {len(last)} epochs chaotic, "
            f"{len(sides) - sum(sides)} ordered",
            so_far(switches >= 2, arrived) if told else None,
            cause,
        ),
    ]


def family_claims(numbers: dict[str, Any], networks: list[str], arrived: bool) -> list[Claim]:
    """That each of the deeper `networks` does as the smallest does."""
    claims = []
    for network in networks:
        statement = f"{network} also drifts toward the edge, and ends on it."
        if network not in numbers:
            claims.append(Claim(statement, "the same pattern", "not trained", None))
            continue
        _, drift, _, edge = drift_claims(numbers, network, arrived)
        holds = None if edge.holds is None else drift.holds and edge.holds
        claims.append(Claim(statement, "the same pattern", f"{drift.found}; {edge.found}", holds))
    return claims
