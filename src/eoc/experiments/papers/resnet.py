"""ResNets on CIFAR-10."""

from typing import Any

from eoc.experiments.claims import Findings
from eoc.experiments.curves import Rows
from eoc.experiments.drawing import Figures
from eoc.experiments.papers.shared import feng, feng_drift
from eoc.experiments.papers.shared.feng_plots import draw_training
from eoc.experiments.runs.jobs import Job

PUBLISHED = {
    "resnet20": 89.0,
    "resnet32": 88.7,
    "resnet44": 88.9,
    "resnet56": 88.8,
    "resnet20-plain": 88.9,
}

_RECIPE = {"pixels": "centred", "shift": 3.2, "flip": True, "weight_decay": 2e-4}
_SMALLEST = ("resnet20", "resnet20-plain")


def jobs(budget: str, seed: int) -> list[Job]:
    recipe: Any
    networks, recipe, options = {
        "smoke": (_SMALLEST, feng.SMOKE_RECIPE, feng.SMOKE_STABILITY),
        # At a constant rate the accuracy jumps by several points from one early epoch to the next.
        "short": (_SMALLEST[:1], {"epochs": 12, "cooldown": 0.25}, feng.SHORT_STABILITY),
        "long": (_SMALLEST[:1], feng.LONG_RECIPE | {"epochs": 100}, feng.SHORT_STABILITY),
        "paper": (PUBLISHED, {"epochs": 1000}, feng.PAPER_STABILITY),
    }[budget]
    shared = "cifar-10", _RECIPE | recipe, range(seed, seed + 1), options
    return [job for network in networks for job in feng.seeded_jobs(network, *shared)]


def conclude(rows: Rows, budget: str) -> Findings:
    numbers, complete = feng.summarise(rows), budget == "paper"
    claims = feng.accuracy_claims(numbers, PUBLISHED, 1, complete)
    claims.append(feng.tail_claim(numbers, "resnet20", "89.0% with it, 88.9% without", complete))
    # The paper shows ResNet20 on the edge at epoch 572.
    claims += feng_drift.drift_claims(numbers, "resnet20", complete)
    claims += feng_drift.family_claims(numbers, ["resnet32", "resnet44", "resnet56"], complete)
    return Findings(numbers, claims)


def draw(rows: Rows) -> Figures:
    return draw_training(rows, separation=True)
