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
from eoc.depth.checks import run_checks
from eoc.depth.cuts import Cuts, find_cuts
from eoc.depth.findings import Finding
from eoc.depth.limits import LIMITS
from eoc.depth.meter import Reading
from eoc.depth.observation import observe
from eoc.depth.tables import shown_layers, tabulate
from eoc.depth.trace import Trace
from eoc.probe.graph import OPAQUE
from eoc.probe.hooks import named_layers
from eoc.probe.inputs import Inputs
from eoc.probe.internals import uncompiled_name
from eoc.probe.isolation import Sandbox, isolated, require_module
from eoc.probe.ranks import Ranks
lazy from eoc.depth.plots import plot_diagnosis

_MOST_LISTED = 4
_LOOK_ELSEWHERE = "If it does not train, look at the learning rate, the loss and the data."


@record
class Diagnosis(Result):
    """Where a network stands between order and chaos, along its depth.

    Attributes:
        verdict: "healthy" if no finding is an error. Otherwise that of the first error: "ordered",
            "chaotic", "vanishing", "exploding", "collapsed", "nonfinite" or "faulty".
        findings: what is wrong or nearly so, worst first.
        culprit: the module where the first error is; "" for the model's own `forward`.
        marginal: whether the verdict is close to a limit.
        finding, advice: the first error's message and fix, or a sentence that there is none.
        gain: the squared gain of a perturbation relative to the signal's, up to the output layer.
        mean_square, cosine: of the signal, at the same place. `cosine` is None if not measured.
        leanings: for each verdict, how many decades the network has gone toward it.
        layers, blocks: a row for each module call, and for each repeated block.
        roles: parameter name -> what it is for, such as "matrix", "bias" or "norm".
        cuts: module name -> how `detach` or `no_grad` stops the gradient there.
        not_measured: quantity or module name -> why.
        mode: "train" or "eval", or "batch statistics" if a BatchNorm used them.
    """

    verdict: str
    findings: tuple[Finding, ...]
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
    roles: dict[str, str]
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
            *([self.finding] if self.verdict == "healthy" else []),
            *(map(str, self.findings) if self.findings else [self.advice]),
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

    The model runs once forward and once backward, as it does in training: in its own mode and
    precision, with its dropout, and under the caller's autocast. A random perturbation travels
    beside the signal, and a random cotangent comes back, so no labels are needed.

    Args:
        model: any module. It is left as it was. If it is under FSDP2 or is a DDP wrapper, every
            rank must call, and all get the diagnosis of the rank that is worst off.
        inputs: a tensor, a tuple of positional arguments, or a mapping of keyword arguments.
            Real data is best, and 16 to 64 samples are enough.
        seed: for the perturbation, the cotangent and dropout.

    >>> import torch
    >>> from torch import nn
    >>> model = nn.Sequential(*[m for _ in range(50) for m in (nn.Linear(64, 64), nn.ReLU())])
    >>> diagnose(model, torch.randn(32, 64)).verdict
    'ordered'
    """
    module = require_module(model)
    ranks = Ranks(model)
    with isolated(module, "own", seed=seed, precise=False) as sandbox:
        batch = ranks.own(lambda: Inputs.viewed(inputs, sandbox))
        return max(ranks.gathered(lambda: _diagnose(sandbox, batch, seed)), key=trouble)


def trouble(diagnosis: Diagnosis) -> tuple[bool, float]:
    """A key that sorts diagnoses from the best to the worst."""
    shares = (lean / LIMITS[verdict] for verdict, lean in diagnosis.leanings.items())
    worst = math.inf if diagnosis.verdict == "nonfinite" else max(shares, default=0.0)
    return diagnosis.verdict != "healthy", worst


def _diagnose(sandbox: Sandbox, batch: Inputs, seed: int) -> Diagnosis:
    used = batch.bounded(sandbox).copied(sandbox)
    trace = observe(sandbox, used, seed)
    verdict, findings = run_checks(trace)
    errors = [finding for finding in findings if finding.severity == "error"]
    cuts, (layers, blocks) = find_cuts(trace), tabulate(trace)
    not_measured = _gaps(trace, cuts, sandbox.model, used.samples)
    if used.samples < batch.samples:
        not_measured["samples"] = f"an even {used.samples:,} of {batch.samples:,} were used"
    main = trace.profiles[0]
    last = trace.readings[main.nodes[max(main.body - 2, 0)]]
    sound = "The signal and a perturbation both reach the output."
    if "collapsed" in trace.excursions:
        sound = (
            "The signal, a perturbation and the differences between inputs all reach the output."
        )
    return Diagnosis(
        verdict=verdict,
        findings=findings,
        culprit=errors[0].where if errors else None,
        marginal=all(f.marginal for f in errors) if errors else any(f.marginal for f in findings),
        finding=errors[0].message if errors else sound,
        advice=findings[0].fix if findings else _LOOK_ELSEWHERE,
        gain=_gain(main.gain[main.body - 1], last),
        mean_square=last.mean_square,
        cosine=None if math.isnan(last.cosine) else last.cosine,
        leanings={verdict: excursion.worst for verdict, excursion in trace.excursions.items()},
        layers=layers,
        blocks=blocks,
        roles={uncompiled_name(name): role.value for name, role in trace.roles.by_name().items()},
        cuts=cuts.places,
        not_measured=not_measured,
        mode=sandbox.mode,
        samples=used.samples,
    )


def _gain(decades: float, reading: Reading) -> Estimate[float]:
    if math.isnan(decades) or decades > 200:  # The perturbation or the signal overflowed.
        return Estimate(math.inf, math.inf)
    if not reading.perturbation > 0 or decades < -200:
        return Estimate(0.0, 0.0)
    gain = 10 ** float(decades)
    return Estimate(gain, gain * reading.perturbation_error / reading.perturbation)


def _gaps(trace: Trace, cuts: Cuts, model: nn.Module, samples: int) -> dict[str, str]:
    gaps = {}
    if "collapsed" not in trace.excursions:
        gaps["collapse"] = (
            "the samples do not differ" if samples > 1 else "it needs two samples or more"
        )
    gaps.update(dict.fromkeys(cuts.starved, "no gradient reaches its parameters, behind a cut"))
    for node in trace.estimated:
        gaps[node.where] = "it has no second derivative, so its gain is a mean over directions"
    for layer in shown_layers(trace):
        if math.isnan(layer.reading.count):
            gaps.setdefault(layer.call.name, "its output holds no floating-point tensor")
        elif (
            layer.end
            and layer.end.op == OPAQUE
            and layer.call.is_leaf
            and [*layer.call.module.children()]
        ):
            reason = "it runs under a torch.func transform, and was measured only as a whole"
            gaps.setdefault(layer.call.name, reason)
    owners = {uncompiled_name(name).rpartition(".")[0] for name in trace.roles.by_name()}
    called = {layer.call.module for layer in trace.layers}
    for module, name in named_layers(model).items():
        own = [*module.parameters(recurse=False)]
        if (
            own
            and module not in called
            and name not in owners
            and not any(map(trace.roles.uses, own))
        ):
            gaps[name] = "it did not run on these inputs"
    return gaps


def _listed(label: str, reasons: dict[str, str]) -> list[str]:
    lines = [f"{label} {name or 'the model'} ({why})" for name, why in reasons.items()]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED - 1 :] = [f"{label} {len(lines) - _MOST_LISTED + 1} more"]
    return lines
