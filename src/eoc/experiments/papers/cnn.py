"""Three CNNs, and the plain one, on CIFAR-10."""

from eoc.experiments.claims import Findings
from eoc.experiments.curves import Rows
from eoc.experiments.drawing import Figures
from eoc.experiments.papers.shared import feng
from eoc.experiments.papers.shared.feng_plots import draw_training
from eoc.experiments.runs.jobs import Job

# Our copy of Table S2 has lost its first three headings. This order is our guess.
PUBLISHED = {"cnn5": 73.0, "cnn3": 62.2, "cnn7": 75.5, "cnn5-plain": 74.7}


def jobs(budget: str, seed: int) -> list[Job]:
    networks, seeds, recipe, options = {
        "smoke": (("cnn5", "cnn5-plain"), 1, feng.SMOKE_RECIPE, feng.SMOKE_STABILITY),
        "short": (("cnn5",), 2, {"epochs": 8}, feng.SHORT_STABILITY),
        "long": (PUBLISHED, 2, {"epochs": 50}, feng.SHORT_STABILITY),
        "paper": (PUBLISHED, 10, {"epochs": 50}, feng.PAPER_STABILITY),
    }[budget]
    own = range(seed, seed + seeds)
    return [job for n in networks for job in feng.seeded_jobs(n, "cifar-10", recipe, own, options)]


def conclude(rows: Rows, budget: str) -> Findings:
    numbers, complete = feng.summarise(rows), budget in ("long", "paper")
    claims = feng.accuracy_claims(numbers, PUBLISHED, 1, complete)
    claims.append(feng.tail_claim(numbers, "cnn5", "73.0% with it, 74.7% without", complete))
    return Findings(numbers, claims + feng.edge_claims(numbers, "cnn5", 5, complete))


def draw(rows: Rows) -> Figures:
    return draw_training(rows)
