"""DenseNets on CIFAR-10."""

from typing import Any

from eoc.experiments.claims import Claim, Findings
from eoc.experiments.curves import Rows
from eoc.experiments.drawing import Figures
from eoc.experiments.papers.shared import feng, feng_drift
from eoc.experiments.papers.shared.feng_plots import draw_training
from eoc.experiments.runs.jobs import Job

REGULARISED = "densenet40-dropout"
PUBLISHED = {
    "densenet16": 88.5,
    "densenet28": 91.3,
    "densenet40": 92.0,
    REGULARISED: 91.9,
    "densenet16-plain": 88.4,
}

_RECIPE = {"pixels": "standardised", "shift": 5.0, "rotation": 15.0, "flip": True}
_BATCH_NORM = {"eps": 1.1e-5}
# Keras's l2(1e-4), which the authors put on the stem and the transitions only.
_DECAY = {"weight_decay": 2e-4, "decayed": ["operator.0.weight", "operator.??.weight"]}
_SMALLEST = ("densenet16", "densenet16-plain")


def jobs(budget: str, seed: int) -> list[Job]:
    recipe: Any
    networks, recipe, options = {
        "smoke": (_SMALLEST, feng.SMOKE_RECIPE, feng.SMOKE_STABILITY),
        "short": (_SMALLEST[:1], {"epochs": 8, "cooldown": 0.25}, feng.SHORT_STABILITY),
        "long": (_SMALLEST[:1], feng.LONG_RECIPE | {"epochs": 60}, feng.SHORT_STABILITY),
        "paper": (PUBLISHED, {"epochs": 200}, feng.PAPER_STABILITY),
    }[budget]
    found = []
    for network in networks:
        own = _RECIPE | recipe | (_DECAY if network == REGULARISED else {})
        seeds = range(seed, seed + 1)
        found += feng.seeded_jobs(network, "cifar-10", own, seeds, options, _BATCH_NORM)
    return found


def conclude(rows: Rows, budget: str) -> Findings:
    numbers, complete = feng.summarise(rows), budget == "paper"
    claims = feng.accuracy_claims(numbers, PUBLISHED, 1, complete)
    claims.append(feng.tail_claim(numbers, "densenet16", "88.5% with it, 88.4% without", complete))
    # The paper shows DenseNet16 on the edge at epoch 52.
    claims += feng_drift.drift_claims(numbers, "densenet16", numbers["densenet16"]["epochs"] >= 60)
    claims += feng_drift.family_claims(numbers, ["densenet28"], complete)
    return Findings(numbers, [*claims, _regularisation_claim(numbers)])


def _regularisation_claim(numbers: dict[str, Any]) -> Claim:
    statement = (
        "densenet40's exponent is positive over the last fifth of training, and at most half as "
        "far from zero with weight decay and dropout."
    )
    published = "chaotic unless regularised"
    if REGULARISED not in numbers:
        return Claim(statement, published, "not trained", None)
    free, held = (
        feng_drift.mean_ends(numbers[n], "lyapunov")[1] for n in ("densenet40", REGULARISED)
    )
    found = f"{free} without, {held} with"
    return Claim(statement, published, found, free.value > 0 and abs(held.value) <= free.value / 2)


def draw(rows: Rows) -> Figures:
    return draw_training(rows, separation=True)
