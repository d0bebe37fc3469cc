"""Does the exponent predict overfitting and fragility, and better than simpler numbers do?

Feng, Zhang and Lai close with two claims: that the gap between training and test grows with
chaos, and that chaotic networks are fragile. Here each epoch of each run is one point.
"""

import math
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from eoc.core.estimate import Estimate
from eoc.core.seeds import torch_generator
from eoc.experiments import drawing
from eoc.experiments.claims import Claim, Findings
from eoc.experiments.curves import Rows, Runs, column, groups, rank_correlation
from eoc.experiments.learning.loop import evaluate, training_job
from eoc.experiments.learning.measures import MEASURES, Subject
from eoc.experiments.learning.settings import Recipe, Training
from eoc.experiments.papers.shared import feng
from eoc.experiments.runs.jobs import Job, Row

# The data, AdamW's decays, and the sizes of the noise and of the step, for pixels in [0, 1].
_NETWORKS = {
    "mlp2-100": ("fashion-mnist", (0.0, 0.03, 0.1), {"noise": 0.15, "step": 0.02}),
    "cnn5": ("cifar-10", (0.0, 0.2, 0.6), {"noise": 0.05, "step": 1 / 255}),
}
_PREDICTORS = {"lyapunov": "exponent", "epoch": "epoch", "weight_norm": "weights' norm"}
_OUTCOMES = {
    "loss_gap": "gap between test and training loss",
    "lost_to_noise": "accuracy lost to noise",
    "lost_to_step": "accuracy lost to a gradient-sign step",
}
_BATCH = 125


def jobs(budget: str, seed: int) -> list[Job]:
    small = feng.LONG_RECIPE | {"epochs": 12, "limit": 10_000, "interim_test": 1000}
    # Seeds, recipe, images and orbits, for the MLP and then the CNN.
    sizes: Any = {
        "smoke": [(1, feng.SMOKE_RECIPE | {"epochs": 1}, 8, feng.SMOKE_STABILITY)] * 2,
        "short": [
            (3, {"epochs": 20}, 5000, feng.SHORT_STABILITY | {"images": 16}),
            (3, small, 1000, {"images": 4, "steps": 100, "burn_in": 50}),
        ],
        "paper": [(10, {"epochs": 50}, 10_000, feng.PAPER_STABILITY)] * 2,
    }[budget]
    found = []
    for network, (seeds, recipe, images, orbits) in zip(_NETWORKS, sizes, strict=True):
        data, decays, strengths = _NETWORKS[network]
        for own, decay in product(range(seed, seed + seeds), decays):
            training = Training(
                data=data,
                architecture=network,
                recipe=Recipe(**recipe, optimizer="adamw", weight_decay=decay),
                measure={"stability": orbits, "frailty": {"images": images} | strengths},
                seed=own,
            )
            name = f"{network}_decay{decay:g}-seed{own}"
            found.append(training_job(name, training, measures=MEASURES | {"frailty": frailty}))
    return found


def frailty(subject: Subject, images: int, noise: float, step: float) -> Row:
    """The loss gap, and the points of accuracy lost under each perturbation, on so many images.

    The images and the noise are the same at every epoch, so that they add no scatter to a run.
    """
    model = subject.model.eval()
    inputs, labels = subject.images.first(images)
    draws = torch.randn(inputs.shape, generator=torch_generator(subject.seed, "input noise"))
    parts = []
    for x, y, draw in zip(*(t.split(_BATCH) for t in (inputs, labels, draws)), strict=True):
        scores = model(x := x.clone().requires_grad_())
        losses = functional.cross_entropy(scores, y, reduction="none")
        (slope,) = torch.autograd.grad(losses.sum(), x)
        moved = (_right(model, x + shift, y) for shift in (noise * draw.to(x), step * slope.sign()))
        parts.append(torch.stack([losses.detach(), 100.0 * (scores.argmax(1) == y), *moved]))
    loss, clean, noisy, stepped = torch.cat(parts, dim=1).mean(1).tolist()
    fitted, _ = evaluate(model, subject.images, subject.images.train.first(images))
    weights = [p.detach().norm().item() for p in model.parameters() if p.ndim > 1]
    return {
        "loss_gap": loss - fitted,
        "clean_accuracy": clean,
        "lost_to_noise": clean - noisy,
        "lost_to_step": clean - stepped,
        "weight_norm": math.hypot(*weights),
    }


@torch.no_grad()
def _right(model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
    return 100.0 * (model(inputs.clamp(0, 1)).argmax(1) == labels)


def _points(runs: Runs) -> list[Row]:
    return [row for run in runs for row in run[1:]]


def _jackknifed(runs: Runs, statistic: Callable[[list[Row]], float]) -> Estimate[float]:
    """The epochs of a run are not independent, so the error comes from leaving out whole runs."""
    without = [statistic(_points([*runs[:i], *runs[i + 1 :]])) for i in range(len(runs))]
    return Estimate(statistic(_points(runs)), float(np.std(without)) * math.sqrt(len(runs) - 1))


def _prediction(runs: Runs, outcome: str) -> dict[str, Estimate[float]]:
    """Each predictor's rank correlation with `outcome`, and the exponent's lead over the others."""

    def correlation(key: str) -> Callable[[list[Row]], float]:
        return lambda rows: rank_correlation(column(rows, key), column(rows, outcome))

    def lead(rows: list[Row]) -> float:
        exponent, *rivals = (correlation(key)(rows) for key in _PREDICTORS)
        return exponent - float(np.fmax.reduce(np.abs(rivals)))

    found = {key: _jackknifed(runs, correlation(key)) for key in _PREDICTORS}
    return found | {"lead": _jackknifed(runs, lead)}


def conclude(rows: Rows, budget: str) -> Findings:
    numbers = {
        network: {outcome: _prediction(runs, outcome) for outcome in _OUTCOMES}
        for network, runs in groups(rows).items()
    }
    theirs, ours = [], []
    for network, outcome in product(numbers, _OUTCOMES):
        own = numbers[network][outcome]
        exponent, lead = own["lyapunov"], own["lead"]
        rival = max(("epoch", "weight_norm"), key=lambda key: abs(own[key].value))
        how = "better" if lead.value < -2 * lead.stderr else "as well, within the error"
        theirs.append(
            Claim(
                f"On {network}, the {_OUTCOMES[outcome]} grows with the exponent: their rank "
                "correlation is above 0.3, and above 0 by two standard errors.",
                "seen by eye" if outcome == "loss_gap" else "stated, not measured",
                str(exponent),
                exponent.value > max(0.3, 2 * exponent.stderr),
            )
        )
        ours.append(
            Claim(
                f"On {network}, the exponent ranks the {_OUTCOMES[outcome]} better than the epoch "
                "and the weights' norm do, by two standard errors.",
                "not compared",
                f"epoch {own['epoch']}, norm {own['weight_norm']}; the exponent leads by {lead}",
                lead.value > 2 * lead.stderr,
                f"The {_PREDICTORS[rival]} does {how}.",
                ours=True,
            )
        )
    return Findings(numbers, theirs + ours)


def draw(rows: Rows) -> drawing.Figures:
    labels = ("loss gap, nats", "lost to noise, points", "lost to a step, points")
    for network, runs in groups(rows).items():
        figure, grid = drawing.panels(3, 3, (2.9, 2.2), sharex="col", sharey="row")
        decays: dict[str, list[Row]] = {}
        for job, run in rows.items():
            if job.startswith(f"{network}_decay"):
                decays.setdefault(job.split("_decay")[1].split("-seed")[0], []).extend(run[1:])
        for axes, outcome, label in zip(grid, _OUTCOMES, labels, strict=True):
            found = _prediction(runs, outcome)
            for ax, key in zip(axes, _PREDICTORS, strict=True):
                for decay, own in decays.items():
                    ax.plot(column(own, key), column(own, outcome), ".", label=f"decay {decay}")
                ax.set_title(f"ρ = {found[key]}", fontsize="medium")
            drawing.rule(axes[0], x=0)
            axes[0].set_ylabel(label)
        for ax, label in zip(grid[-1], _PREDICTORS.values(), strict=True):
            ax.set_xlabel(label)
        drawing.legend(grid[0][0])
        figure.suptitle(network)
        yield network, figure
