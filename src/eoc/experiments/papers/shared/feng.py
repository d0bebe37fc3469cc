"""Jobs, numbers and claims common to Feng, Zhang and Lai's training experiments."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from eoc.experiments.claims import Claim, near, so_far
from eoc.experiments.curves import Rows, Runs, commonest, first_where, groups, mean_curve
from eoc.experiments.learning.loop import training_job
from eoc.experiments.learning.measures import MEASURES, Measure
from eoc.experiments.learning.settings import Recipe, Training
from eoc.experiments.runs.jobs import Job

SMOKE_RECIPE = {"epochs": 2, "limit": 32, "batch_size": 16}
SMOKE_STABILITY = {"images": 1, "steps": 16, "burn_in": 4}
# The paper follows 100 images for 500 steps.
PAPER_STABILITY = {"images": 100, "steps": 250, "burn_in": 250}
SHORT_STABILITY = {"images": 4, "steps": 150, "burn_in": 100}
# Two cores can afford many epochs of a ResNet or DenseNet only so.
LONG_RECIPE = {"precision": "bfloat16", "interim_test": 2000}

EPOCHS_APART = 2
_UNSTABLE = ("chaotic", "divergent")


def seeded_jobs(
    network: str,
    data: str,
    recipe: dict[str, Any],
    seeds: range,
    stability: dict[str, Any],
    arguments: dict[str, Any] | None = None,
    **more: tuple[Measure, dict[str, Any]],
) -> list[Job]:
    """A job for each seed, with `more` measurements and their options beside `stability`.

    The first seed has Poincaré plots. A plain network has no operator, and so is only trained.
    """
    functions = MEASURES | {name: function for name, (function, _) in more.items()}
    jobs = []
    for seed in seeds:
        measure = {"stability": stability} | {name: options for name, (_, options) in more.items()}
        if seed == seeds[0]:
            measure["poincare"] = {"steps": 2 * stability["steps"]}
        training = Training(
            data=data,
            architecture=network,
            arguments=arguments or {},
            recipe=Recipe(**recipe),
            measure={} if network.endswith("-plain") else measure,
            seed=seed,
        )
        jobs.append(training_job(f"{network}_seed{seed}", training, measures=functions))
    return jobs


def summarise(rows: Rows) -> dict[str, dict[str, Any]]:
    """Each network's numbers, from its curves averaged over the seeds."""
    return {network: _summary(runs) for network, runs in groups(rows).items()}


def _summary(runs: Runs) -> dict[str, Any]:
    accuracy, error = mean_curve(runs, "test_accuracy")
    loss = np.nan_to_num(mean_curve(runs, "test_loss")[0], nan=np.inf)
    numbers = {
        "seeds": len(runs),
        "epochs": len(accuracy) - 1,
        "accuracy": accuracy[-1],
        "accuracy_stderr": error[-1],
        "peak_accuracy": accuracy.max(),
        "lowest_loss_epoch": int(loss.argmin()),
        "test_accuracy": accuracy,
        "test_loss": loss,
    }
    if "phase" not in runs[0][0]:
        return numbers
    curves = {key: mean_curve(runs, key)[0] for key in ("jacobian_norm", "lyapunov", "separation")}
    phases = commonest(runs, "phase")
    return numbers | {
        "edge_epoch": first_where(curves["jacobian_norm"] >= 1, start=1),
        "unstable_epoch": first_where(np.isin(phases, _UNSTABLE), start=1),
        "phase": phases,
        **curves,
    }


def describe_accuracy(numbers: dict[str, Any]) -> str:
    error = f" ± {numbers['accuracy_stderr']:.2f}" if numbers["seeds"] > 1 else ""
    return (
        f"{numbers['accuracy']:.2f}{error}% after {numbers['epochs']} epochs "
        f"(peak {numbers['peak_accuracy']:.2f}%; {numbers['seeds']} seed(s))"
    )


def accuracy_claims(
    numbers: dict[str, Any], published: Mapping[str, float], points: float, complete: bool
) -> list[Claim]:
    """The tables hold accuracies after the full recipe, so no shorter run can judge them."""
    margin = "a point" if points == 1 else f"{points:g} points"
    return [
        Claim(
            f"{network} ends within {margin} of the published test accuracy.",
            f"{value:.1f}%",
            describe_accuracy(numbers[network]) if network in numbers else "not trained",
            near(numbers[network]["accuracy"], value, points) if complete else None,
        )
        for network, value in published.items()
    ]


def tail_claim(numbers: dict[str, Any], network: str, published: str, complete: bool) -> Claim:
    statement = f"The image-shaped tail changes {network}'s accuracy by at most 2 points."
    if f"{network}-plain" not in numbers:
        return Claim(statement, published, "not trained without it", None)
    tailed, plain = numbers[network]["accuracy"], numbers[f"{network}-plain"]["accuracy"]
    found = f"{tailed:.2f}% with it, {plain:.2f}% without"
    return Claim(statement, published, found, near(tailed, plain, 2) if complete else None)


def edge_claims(numbers: dict[str, Any], main: str, epoch: int, complete: bool) -> list[Claim]:
    """That `main` meets the edge near `epoch`, and that every network is best where it does."""

    def crossing(own: dict[str, Any]) -> str:
        if own["edge_epoch"] is None:
            return f"the norm stays below 1 for {own['epochs']} epochs"
        return f"the norm reaches 1 at epoch {own['edge_epoch']}"

    def told(own: dict[str, Any]) -> bool:
        """Whether the run went on long enough after the earlier of the two events."""
        earlier = min(own["edge_epoch"] or own["epochs"], own["lowest_loss_epoch"])
        return complete or own["epochs"] >= earlier + EPOCHS_APART

    own = numbers[main]
    claims = [
        Claim(
            f"{main}'s Jacobian norm reaches 1 within {EPOCHS_APART} epochs of epoch {epoch}.",
            f"epoch {epoch}",
            crossing(own),
            near(own["edge_epoch"], epoch, EPOCHS_APART),
        ),
        Claim(
            f"{main} starts at a fixed point, and later turns chaotic or diverges.",
            "fixed point, cycles, chaos, divergence",
            _course(own["phase"]),
            so_far(own["phase"][0] == "fixed_point" and own["unstable_epoch"], complete),
        ),
    ]
    return claims + [
        Claim(
            f"{network}'s test loss is lowest within {EPOCHS_APART} epochs of the norm reaching 1.",
            "the same epoch",
            f"lowest at epoch {own['lowest_loss_epoch']}; {crossing(own)}",
            near(own["edge_epoch"], own["lowest_loss_epoch"], EPOCHS_APART) if told(own) else None,
        )
        for network, own in numbers.items()
        if "edge_epoch" in own
    ]


def _course(phases: list[str]) -> str:
    firsts = {phase: phases.index(phase) for phase in phases}
    return ", ".join(f"{phase.replace('_', ' ')} at epoch {n}" for phase, n in firsts.items())
