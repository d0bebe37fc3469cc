"""`diagnose`, and the result that it gives."""

import math
import textwrap
from typing import Any

import pandas as pd
from torch import nn
lazy from matplotlib.axes import Axes

from eoc.core.errors import EocError
from eoc.core.estimate import Estimate
from eoc.core.result import Result, record
from eoc.core.seeds import DEFAULT_SEED
from eoc.depth.course import Course
from eoc.depth.cuts import Cuts, find_cuts
from eoc.depth.meter import Reading
from eoc.depth.survey import Survey
from eoc.depth.tables import shown_layers, tabulate
from eoc.depth.verdict import judge, worst_trials
from eoc.probe.graph import OPAQUE
from eoc.probe.inputs import Inputs
from eoc.probe.isolation import isolated, require_module
from eoc.probe.taps import named_layers
lazy from eoc.depth.plots import plot_diagnosis

_MOST_LISTED = 4


@record
class Diagnosis(Result):
    """Where a network stands between order and chaos, along its depth.

    Attributes:
        verdict: "healthy", "ordered", "chaotic", "vanishing", "exploding", "collapsed" or
            "nonfinite".
        culprit: the module where the trouble starts; "" for the model's own `forward`.
        marginal: whether the case is close to a threshold.
        finding, advice: a sentence each on what was seen and on what to do.
        gain: the squared gain of a perturbation relative to the signal's, up to the output layer.
        mean_square, cosine: of the signal, at the same place. `cosine` is None if not measured.
        leanings: for each verdict, how many decades the network has gone toward it.
        layers, blocks: a row for each module call, and for each repeated block.
        cuts: module name -> how `detach` or `no_grad` stops the gradient there.
        not_measured: quantity or module name -> why.
        mode: "eval", or "batch statistics" if a BatchNorm used them.
    """

    verdict: str
    culprit: str | None
    marginal: bool
    finding: str
    advice: str
    gain: Estimate[float]
    mean_square: float
    cosine: float | None
    leanings: dict[str, float]
    layers: pd.DataFrame
    blocks: pd.DataFrame
    cuts: dict[str, str]
    not_measured: dict[str, str]
    mode: str
    samples: int

    def check(self) -> None:
        """Raise an `EocError` unless the verdict is healthy. For use in tests."""
        if self.verdict != "healthy":
            raise EocError(self.summary())

    def plot(self, ax: Axes | None = None) -> Axes:
        """Scale, gain and cosine against depth, with the culprit marked."""
        return plot_diagnosis(self, ax)

    def summary(self) -> str:
        title = f"Diagnosis: {self.verdict}{' (marginal)' * self.marginal}"
        if self.culprit:
            title += f", from {self.culprit!r}"
        cosine = "not measured" if self.cosine is None else f"{self.cosine:.6g}"
        lines = [
            self.finding,
            self.advice,
            f"mean square {self.mean_square:.3g}, relative gain {self.gain.value:.3g} "
            f"± {self.gain.stderr:.2g}, cosine {cosine}",
            f"{len(self.layers)} module calls in {len(self.blocks)} blocks, "
            f"{self.samples} sample{'s' * (self.samples > 1)}, mode: {self.mode}",
            *_listed("Gradient cut at", self.cuts),
            *_listed("Not measured:", self.not_measured),
        ]
        wrapped = (
            textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="  ") for line in lines
        )
        return "\n".join([title, *wrapped])

    def _repr_html_(self) -> str:
        table = self.blocks.to_html(max_rows=20, float_format="{:.3g}".format, na_rep="")
        return super()._repr_html_() + table


def diagnose(model: nn.Module, inputs: Any, *, seed: int = DEFAULT_SEED) -> Diagnosis:
    """Will this network train, and if not, which layer is to blame?

    One pass carries a random perturbation forward beside the signal, and one sends a random
    cotangent back, so no labels are needed. Together they cost a few training steps. Dropout is
    off, and a BatchNorm uses the batch's statistics if it is in train mode or has seen no data.

    Args:
        model: any module. It is left as it was.
        inputs: a tensor, a tuple of positional arguments, or a mapping of keyword arguments.
            Real data is best, and 16 to 64 samples are enough.
        seed: for the perturbation and the cotangent.

    >>> import torch
    >>> from torch import nn
    >>> model = nn.Sequential(*[m for _ in range(50) for m in (nn.Linear(64, 64), nn.ReLU())])
    >>> diagnose(model, torch.randn(32, 64)).verdict
    'ordered'
    """
    with isolated(require_module(model), "batch", seed=seed) as sandbox:
        batch = Inputs.viewed(inputs, sandbox)
        survey = Survey(sandbox, batch.bounded(sandbox).copied(sandbox), seed)
        courses = [Course.toward(end, survey) for end in survey.ends]
        cuts = find_cuts(survey)
        trials = worst_trials(courses)
        judgement = judge(survey, courses, trials, cuts)
        layers, blocks = tabulate(survey, courses)
        not_measured = _gaps(survey, cuts, "collapsed" in trials)
    if survey.inputs.samples < batch.samples:
        not_measured["samples"] = (
            f"an even {survey.inputs.samples:,} of {batch.samples:,} were used"
        )
    main = courses[0]
    last = survey.readings[main.nodes[max(main.body - 2, 0)]]
    return Diagnosis(
        **vars(judgement),
        gain=_gain(main.gain[main.body - 1], last),
        mean_square=last.mean_square,
        cosine=None if math.isnan(last.cosine) else last.cosine,
        leanings={verdict: trial.worst for verdict, trial in trials.items()},
        layers=layers,
        blocks=blocks,
        cuts=cuts.places,
        not_measured=not_measured,
        mode=sandbox.mode,
        samples=survey.inputs.samples,
    )


def _gain(decades: float, reading: Reading) -> Estimate[float]:
    if math.isnan(decades) or decades > 200:  # The perturbation or the signal overflowed.
        return Estimate(math.inf, math.inf)
    if not reading.perturbation > 0 or decades < -200:
        return Estimate(0.0, 0.0)
    gain = 10 ** float(decades)
    return Estimate(gain, gain * reading.perturbation_error / reading.perturbation)


def _gaps(survey: Survey, cuts: Cuts, collapse_measured: bool) -> dict[str, str]:
    gaps = {}
    if not collapse_measured:
        several = survey.inputs.samples > 1
        gaps["collapse"] = (
            "the samples do not differ" if several else "it needs two samples or more"
        )
    gaps.update(dict.fromkeys(cuts.starved, "no gradient reaches its parameters, behind a cut"))
    for layer in shown_layers(survey):
        if math.isnan(layer.reading.count):
            gaps.setdefault(layer.call.name, "its output holds no floating-point tensor")
        elif layer.end is not None and layer.end.op == OPAQUE and layer.call.module._modules:
            reason = "it runs under a torch.func transform, and was measured only as a whole"
            gaps.setdefault(layer.call.name, reason)
    used = {id(parameter) for node in survey.nodes for parameter in node.parameters}
    called = {layer.call.module for layer in survey.layers}
    for module, name in named_layers(survey.sandbox.model).items():
        if module not in called:
            own = [id(parameter) for parameter in module.parameters(recurse=False)]
            if own and used.isdisjoint(own):
                gaps[name] = "it did not run on these inputs"
    return gaps


def _listed(label: str, reasons: dict[str, str]) -> list[str]:
    lines = [f"{label} {name or 'the model'} ({why})" for name, why in reasons.items()]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED - 1 :] = [f"{label} {len(lines) - _MOST_LISTED + 1} more"]
    return lines
