"""Turn a survey into one verdict, a culprit and advice."""

import math
from dataclasses import dataclass

import numpy as np

from eoc.depth import blame
from eoc.depth.course import Course, Measure, distance_of, gain_of, scale_of, typical_scale_of
from eoc.depth.cuts import Cuts
from eoc.depth.outliers import OUTLIER_DECADES, greatest_outlier
from eoc.depth.survey import Survey

# In decades of a squared quantity, in the order in which the verdicts apply. They are set on the
# calibration half of the trainability benchmark; see docs/trainability.md.
LIMITS = {"exploding": 6.0, "vanishing": 6.0, "chaotic": 5.5, "ordered": 6.0, "collapsed": 2.8}
# A case is marginal within this share of a limit.
_MARGIN = 0.2

_FINDINGS = {
    "exploding": "The signal's mean square grows to {}.",
    "vanishing": "The signal's mean square falls to {}.",
    "chaotic": "Relative to the signal, a small change of the input has a gain of {}.",
    "ordered": "Relative to the signal, a small change of the input has a gain of only {}.",
    "collapsed": "Different inputs end up alike: one minus their cosine falls to {} of its start.",
}
_REPAIR = "Call eoc.init_(model, inputs), or "
_ADVICE = {
    "exploding": _REPAIR + "make the weights smaller from {} on.",
    "vanishing": _REPAIR + "make the weights larger from {} on, and look for dead units there.",
    "chaotic": _REPAIR + "make the weights smaller or add skip connections from {} on.",
    "ordered": _REPAIR + "make the weights larger and the biases smaller from {} on.",
    "collapsed": _REPAIR + "add skip connections or use a centred activation from {} on.",
}


@dataclass(frozen=True)
class Judgement:
    """The verdict, with a sentence on what was found and one on what to do."""

    verdict: str
    culprit: str | None
    finding: str
    advice: str
    marginal: bool = False


@dataclass(frozen=True)
class Trial:
    """One test on one course. `series` rises toward trouble, and ends at its worst."""

    verdict: str
    course: Course
    series: np.ndarray
    local: Measure
    worst: float
    shown: float

    @property
    def share(self) -> float:
        return self.worst / LIMITS[self.verdict]

    def culprit(self, survey: Survey) -> str:
        level = min(LIMITS[self.verdict], np.nanmax(self.series[1:]))
        crossing = 1 + int(np.argmax(self.series[1:] >= level))
        return blame.onset(survey, self.course, self.series[: crossing + 1], self.local)


def judge(survey: Survey, courses: list[Course], trials: dict[str, Trial], cuts: Cuts) -> Judgement:
    """Apply the tests in order, and report the first that fails."""
    failed = [trial for trial in trials.values() if trial.share > 1]
    broken = blame.first_nonfinite(survey, courses)
    if broken is not None:
        return _nonfinite(survey, blame.name_at(broken), trials.get("exploding"))
    layer = blame.first_nonfinite_gradient(survey)
    if layer is not None and not failed:
        where = _quoted(layer.call.name)
        advice = f"Look in {where} for a root, logarithm or division at zero, and add an epsilon."
        return Judgement(
            "nonfinite", layer.call.name, f"The gradient is not finite behind {where}.", advice
        )

    outlier = greatest_outlier(survey, courses)
    excess = outlier.excess / OUTLIER_DECADES if outlier else 0.0
    if outlier and excess > 1:
        where = _quoted(outlier.name)
        finding = (
            f"{where} amplifies {_power(outlier.excess)} times more than the same layer does in "
            f"{outlier.peers} like block{'s' * (outlier.peers > 1)}."
        )
        advice = f"Check how the weights of {where} were loaded or scaled, or call eoc.init_."
        return Judgement("exploding", outlier.name, finding, advice, excess < 1 + _MARGIN)
    if failed:
        first = failed[0]
        culprit = first.culprit(survey)
        finding = _FINDINGS[first.verdict].format(_power(first.shown))
        advice = _ADVICE[first.verdict].format(_quoted(culprit))
        if first.verdict in ("exploding", "vanishing") and abs(first.course.scale[0]) > 3:
            advice = (
                f"Standardise the inputs: their mean square is {_power(first.course.scale[0])}."
            )
        marginal = all(trial.share < 1 + _MARGIN for trial in failed)
        return Judgement(first.verdict, culprit, finding, advice, marginal)
    if cuts.blocked_at is not None:
        finding = f"No gradient passes {_quoted(cuts.blocked_at)}: {cuts.places[cuts.blocked_at]}."
        advice = "Remove the cut or, if it is meant, freeze the parameters before it."
        return Judgement("vanishing", cuts.blocked_at, finding, advice)

    finding = "The signal, a perturbation and the differences between inputs all reach the output."
    if "collapsed" not in trials:
        finding = "The signal and a perturbation both reach the output."
    nearest = max(trials.values(), key=lambda trial: trial.share, default=None)
    if nearest is not None and nearest.share > 1 - _MARGIN:
        advice = f"It is close to {nearest.verdict}; if it trains slowly, call eoc.init_."
        return Judgement("healthy", None, finding, advice, marginal=True)
    advice = "If it does not train, look at the learning rate, the loss and the data."
    return Judgement("healthy", None, finding, advice, excess > 1 - _MARGIN)


def _nonfinite(survey: Survey, name: str, exploding: Trial | None) -> Judgement:
    finding = f"The output of {_quoted(name)} holds NaN or infinity."
    # float32 ends at a square of 1e77.
    if exploding is not None and np.nanmax(exploding.series) > 60:
        culprit = exploding.culprit(survey)
        finding += f" The signal overflows, having grown from {_quoted(culprit)} on."
        return Judgement(
            "nonfinite", culprit, finding, _ADVICE["exploding"].format(_quoted(culprit))
        )
    advice = "Check its weights, and look for a division, root or logarithm there."
    return Judgement("nonfinite", name, finding, advice)


def worst_trials(courses: list[Course]) -> dict[str, Trial]:
    """For each verdict that could be tested, the trial that leans furthest toward it."""
    trials = [
        trial for course in courses for trial in _trials(course) if not math.isnan(trial.worst)
    ]
    return {
        verdict: max(tried, key=lambda trial: trial.worst)
        for verdict in LIMITS
        if (tried := [trial for trial in trials if trial.verdict == verdict])
    }


def _trials(course: Course) -> list[Trial]:
    body = course.body
    finite = np.where(course.scale < 300, course.scale, math.nan)  # Infinity has its own verdict.
    gains, distances = course.gain[:body], course.distance[:body]
    gain, distance = _last_known(gains), _last_known(distances)
    # Inputs that draw together only as fast as a perturbation shrinks are ordered, not collapsed.
    # In a narrow network the two also wander together, and this takes that noise out.
    collapse = min(gain, -distance / 2) - distance
    return [
        _excursion("exploding", course, finite, scale_of, 1),
        _excursion("vanishing", course, course.typical_scale[:body], typical_scale_of, -1),
        Trial("chaotic", course, gains, gain_of, gain, gain),
        Trial("ordered", course, -gains, _signed(gain_of, -1), -gain, gain),
        Trial("collapsed", course, -distances, _signed(distance_of, -1), collapse, distance),
    ]


def _last_known(series: np.ndarray) -> float:
    known = series[1:][~np.isnan(series[1:])]
    return float(known[-1]) if len(known) else math.nan


def _excursion(verdict: str, course: Course, scale: np.ndarray, local: Measure, sign: int) -> Trial:
    """The scale counts in full where the body ends, and by half where a later layer undoes it.

    The residual stream of a healthy T5 passes 1e5 before its last normalisation.
    """
    series = sign * scale
    counted = (series - max(series[0], 0)) / 2
    counted[course.body - 1 :] = series[course.body - 1 :]
    at = 1 + int(np.argmax(np.nan_to_num(counted[1:], nan=-math.inf)))
    return Trial(
        verdict, course, series, _signed(local, sign), float(counted[at]), float(scale[at])
    )


def _signed(measure: Measure, sign: int) -> Measure:
    return lambda readings: sign * measure(readings)


def _power(decades: float) -> str:
    if abs(decades) > 200:
        return "infinity" if decades > 0 else "0"
    return f"{10**decades:.1e}"


def _quoted(name: str) -> str:
    return repr(name) if name else "the model's own forward"
