"""How far a profile goes toward each verdict, and how far is too far."""

import math
from dataclasses import dataclass

import numpy as np

from eoc.depth.profile import Measure, Profile, distance_of, gain_of, scale_of, typical_scale_of

# In decades of a squared quantity. They are set on the calibration half of the trainability
# benchmark; see docs/trainability.md.
LIMITS = {"exploding": 6.0, "vanishing": 6.0, "chaotic": 5.5, "ordered": 6.0, "collapsed": 2.8}
# A case is marginal within this share of a limit.
MARGIN = 0.2


@dataclass(frozen=True)
class Excursion:
    """One profile's way toward one verdict.

    Attributes:
        series: in decades, rising toward trouble.
        local: the same quantity for any readings.
        worst, shown: the figure that is held against the limit, and the one that a user is told.
    """

    verdict: str
    profile: Profile
    series: np.ndarray
    local: Measure
    worst: float
    shown: float

    @property
    def share(self) -> float:
        """Of the limit."""
        return self.worst / LIMITS[self.verdict]


def worst_excursions(profiles: list[Profile]) -> dict[str, Excursion]:
    """For each verdict that could be tested, the excursion that leans furthest toward it."""
    excursions = [
        excursion
        for profile in profiles
        for excursion in _excursions(profile)
        if not math.isnan(excursion.worst)
    ]
    return {
        verdict: max(tried, key=lambda excursion: excursion.worst)
        for verdict in LIMITS
        if (tried := [excursion for excursion in excursions if excursion.verdict == verdict])
    }


def _excursions(profile: Profile) -> list[Excursion]:
    body = profile.body
    finite = np.where(profile.scale < 300, profile.scale, math.nan)  # Infinity has its own verdict.
    gains, distances = profile.gain[:body], profile.distance[:body]
    gain, distance = _last_known(gains), _last_known(distances)
    # Inputs that draw together only as fast as a perturbation shrinks are ordered, not collapsed.
    # In a narrow network the two also wander together, and this takes that noise out.
    collapse = min(gain, -distance / 2) - distance
    return [
        _of_scale("exploding", profile, finite, scale_of, 1),
        _of_scale("vanishing", profile, profile.typical_scale[:body], typical_scale_of, -1),
        Excursion("chaotic", profile, gains, gain_of, gain, gain),
        Excursion("ordered", profile, -gains, _signed(gain_of, -1), -gain, gain),
        Excursion("collapsed", profile, -distances, _signed(distance_of, -1), collapse, distance),
    ]


def _last_known(series: np.ndarray) -> float:
    known = series[1:][~np.isnan(series[1:])]
    return float(known[-1]) if len(known) else math.nan


def _of_scale(
    verdict: str, profile: Profile, scale: np.ndarray, local: Measure, sign: int
) -> Excursion:
    """The scale counts in full where the body ends, and by half where a later layer undoes it.

    The residual stream of a healthy T5 passes 1e5 before its last normalisation.
    """
    series = sign * scale
    counted = (series - max(series[0], 0)) / 2
    counted[profile.body - 1 :] = series[profile.body - 1 :]
    at = 1 + int(np.argmax(np.nan_to_num(counted[1:], nan=-math.inf)))
    return Excursion(
        verdict, profile, series, _signed(local, sign), float(counted[at]), float(scale[at])
    )


def _signed(measure: Measure, sign: int) -> Measure:
    return lambda readings: sign * measure(readings)
