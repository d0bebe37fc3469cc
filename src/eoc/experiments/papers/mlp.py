"""Three MLPs on Fashion-MNIST, measured after every epoch."""

import eoc
from eoc.dynamics.maps import ScaledWeights
from eoc.experiments.claims import Claim, Findings
from eoc.experiments.curves import Rows, column, groups
from eoc.experiments.drawing import Figures, poincare_figure
from eoc.experiments.learning.measures import Subject, poincare_row
from eoc.experiments.papers.shared import feng
from eoc.experiments.papers.shared.feng_plots import draw_training
from eoc.experiments.runs.jobs import Job, Row

PUBLISHED = {"mlp2-100": 89.0, "mlp2-784": 89.4, "mlp3": 88.9}
MAIN = "mlp2-100"

_FRACTIONS = [0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.88, 0.91, 0.94, 0.96, 0.98, 1.0]
_CYCLES = ("periodic", "quasiperiodic")


def jobs(budget: str, seed: int) -> list[Job]:
    seeds, recipe, options = {
        "smoke": (1, feng.SMOKE_RECIPE, feng.SMOKE_STABILITY),
        "short": (2, {"epochs": 20}, feng.PAPER_STABILITY | {"images": 16}),
        "paper": (10, {"epochs": 50}, feng.PAPER_STABILITY),
    }[budget]
    own, found = range(seed, seed + seeds), []
    for network in PUBLISHED:
        more = {"scaled_down": (scaled_down, {"fractions": _FRACTIONS})} if network == MAIN else {}
        found += feng.seeded_jobs(network, "fashion-mnist", recipe, own, options, None, **more)
    return found


def scaled_down(subject: Subject, fractions: list[float]) -> Row:
    """When the norm first reaches 1: the operator with each fraction of its weights."""
    reached = column(subject.rows[1:], "jacobian_norm") >= 1
    if reached.sum() != 1 or not reached[-1]:
        return {}
    operator, states = subject.operator(16)
    rows = []
    for fraction in fractions:
        weaker = ScaledWeights(operator).at(fraction)
        phase = eoc.stability(weaker, states, seed=subject.seed).phase
        series = poincare_row(weaker, states, 1000, subject.seed)
        rows.append({"fraction": fraction, "phase": phase} | series)
    return {"scaled_down": rows}


def _scaled_rows(rows: Rows) -> list[Row]:
    """The row at which each seed of the main network reached the edge."""
    return [row for run in groups(rows)[MAIN] for row in run if "scaled_down" in row]


def conclude(rows: Rows, budget: str) -> Findings:
    numbers, complete = feng.summarise(rows), budget == "paper"
    claims = feng.accuracy_claims(numbers, PUBLISHED, 0.7, complete)
    claims += feng.edge_claims(numbers, MAIN, 7, complete)
    courses = [[each["phase"] for each in row["scaled_down"]] for row in _scaled_rows(rows)]
    cycling = sum(c[0] == "fixed_point" and any(phase in _CYCLES for phase in c) for c in courses)
    claims.append(
        Claim(
            "Scaling the edge epoch's weights down leads through cycles to a fixed point, in at "
            "least half of the seeds.",
            "shown for one network",
            f"in {cycling} of the {len(courses)} seeds that reached the edge",
            2 * cycling >= len(courses) if courses else None,
        )
    )
    return Findings(numbers | {"scaled_down": {"fraction": _FRACTIONS, "phase": courses}}, claims)


def draw(rows: Rows) -> Figures:
    yield from draw_training(rows)
    for row in _scaled_rows(rows)[:1]:
        titled = {f"epoch {row['epoch']} × {r['fraction']:g}": r for r in row["scaled_down"]}
        yield "scaled-down", poincare_figure(titled)
