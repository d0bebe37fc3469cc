"""`init_`, and the result that it gives."""

import textwrap
from collections import Counter
from dataclasses import replace
from typing import Any

from torch import nn
lazy from matplotlib.axes import Axes

from eoc.core.errors import require_choice, require_positive
from eoc.core.result import Result, record
from eoc.core.seeds import DEFAULT_SEED
from eoc.depth import Diagnosis, diagnose
from eoc.depth.diagnosis import trouble
from eoc.initialize.change import Change, propose
from eoc.initialize.goals import Options
from eoc.probe.isolation import require_module


@record
class Initialisation(Result):
    """What `init_` did.

    Attributes:
        changed: the names of the parameters that were set.
        skipped: name -> reason, for every other parameter.
        notes: what else the user should know about this start.
        diagnosis: of the model as it now is.
    """

    changed: list[str]
    skipped: dict[str, str]
    notes: list[str]
    diagnosis: Diagnosis
    _change: Change

    def undo(self) -> None:
        """Put back the values that the model had before. This result keeps them in host memory."""
        self._change.undo()

    def plot(self, ax: Axes | None = None) -> Axes:
        """The diagnosis afterwards."""
        return self.diagnosis.plot(ax)

    def summary(self) -> str:
        total = len(self.changed) + len(self.skipped)
        lines = [
            f"Skipped {count}: {why}." for why, count in Counter(self.skipped.values()).items()
        ]
        lines += self.notes
        title = f"Initialised {len(self.changed)} of {total} parameters"
        if self.diagnosis.verdict != "healthy":
            title += f", but the model is still {self.diagnosis.verdict}"
        wrapped = (
            textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="  ") for line in lines
        )
        return "\n".join([title, *wrapped, self.diagnosis.summary()])


def init_(
    model: nn.Module,
    inputs: Any,
    *,
    weights: str = "auto",
    q_star: float | None = None,
    seed: int = DEFAULT_SEED,
) -> Initialisation:
    """Give a model a start from which it trains, in place. Only values change.

    The order of layers, activations and skips is learnt by running the model on `inputs`. If
    anything fails, the model is left as it was. Frozen parameters are never touched.

    Args:
        model: any module. If it is under FSDP2 or is a DDP wrapper, every rank must call, and the
            first rank's batch sets the weights of all.
        inputs: a batch of real data, scaled as in training, in any form that `diagnose` takes.
        weights: "auto" picks the start for the depth and activation: orthogonal weights, with a
            small q*, mirrored units or centring biases. "gaussian" and "orthogonal" are the starts
            of Abrol and Tanner, with both variances on the edge.
        q_star: the variance of the pre-activations. By default it is chosen from the depth.
        seed: for the new weights.

    >>> import torch
    >>> model = nn.Sequential(*[m for _ in range(50) for m in (nn.Linear(64, 64), nn.ReLU())])
    >>> init_(model, torch.randn(32, 64)).diagnosis.verdict
    'healthy'
    """
    require_module(model)
    options = Options(
        require_choice("weights", weights, ("auto", "gaussian", "orthogonal")),
        None if q_star is None else require_positive("q_star", q_star),
    )
    change = propose(model, inputs, options, seed)
    with change.tried():
        diagnosis = diagnose(model, inputs, seed=seed)
    if change.has_skips and (diagnosis.verdict != "healthy" or diagnosis.marginal):
        # The skips may carry little, as when they are scaled down. Then the branches must work.
        other = propose(model, inputs, replace(options, trust_skips=False), seed)
        with other.tried():
            second = diagnose(model, inputs, seed=seed)
        if trouble(second) < trouble(diagnosis):
            change, diagnosis = other, second
    if diagnosis.verdict != "healthy":
        advice = _advice(change, diagnosis, weights)
        findings = [
            replace(f, fix=advice) if "eoc.init_" in f.fix else f for f in diagnosis.findings
        ]
        diagnosis = replace(diagnosis, advice=advice, findings=tuple(findings))
    result = Initialisation(change.changed, change.skipped, change.notes, diagnosis, change)
    change.apply()
    return result


def _advice(change: Change, diagnosis: Diagnosis, weights: str) -> str:
    """The usual advice is to call `init_`, which is no help here."""
    culprit = diagnosis.culprit
    left = [name for name in change.skipped if culprit and f".{culprit}." in f".{name}"]
    if left:
        return f"init_ could not set {left[0]!r} there: {change.skipped[left[0]]}."
    if diagnosis.cuts or diagnosis.verdict == "nonfinite":
        return diagnosis.advice
    if weights != "auto":
        return 'The edge alone is not enough for this depth and activation. Try weights="auto".'
    return (
        "No start that init_ knows cures this, so look at the architecture there: a constant "
        "factor, a frozen layer, a bottleneck, or a stack that needs skip connections."
    )
