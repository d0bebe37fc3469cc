"""Depth 200 and width 400 on MNIST: from the paper's four starts, and from `init_`'s own."""

from itertools import product
from typing import Any

import numpy as np

from eoc.experiments import drawing
from eoc.experiments.claims import Claim, Findings, near, so_far
from eoc.experiments.curves import Rows, chosen_on_validation, column, first_where, groups
from eoc.experiments.learning.settings import Start
from eoc.experiments.papers.shared import abrol
from eoc.experiments.runs.jobs import Job, Row

# Test accuracy after 100 epochs, and the epochs to 90%.
PUBLISHED = {
    "relu-gaussian": (93.60, 25),
    "relu-orthogonal": (95.21, 20),
    "tanh-gaussian": (95.86, 6),
    "tanh-orthogonal": (96.45, 5),
}

# The first was chosen on validation data, by benchmarks/deep_tanh_rates.toml. The others were fixed
# beforehand, below the 0.01 / depth that suits narrower networks. `paper` also tries a third of
# each and three times each, and chooses on validation data.
_RATES = {
    "tanh-auto": 5e-6,
    "relu-auto": 2e-5,
    "relu-gaussian": 2e-5,
    "relu-orthogonal": 2e-5,
    "tanh-gaussian": 1e-5,
    "tanh-orthogonal": 1e-5,
}


def jobs(budget: str, seed: int) -> list[Job]:
    size = {"depth": 6, "width": 16} if budget == "smoke" else {"depth": 200, "width": 400}
    plane = abrol.SMOKE_PLANE if budget == "smoke" else {"images": 2000, "layers": 12}
    if budget == "paper":
        plane = plane | {"images": 10_000}
    found = []
    for name, factor in product(_RATES, (1 / 3, 1, 3) if budget == "paper" else (1,)):
        activation, weights = name.split("-")
        ours = weights == "auto"
        start = {"weights": weights, "q_star": None if ours else abrol.Q_STAR[activation]}
        rate = factor * _RATES[name]
        recipe: dict[str, Any] = {
            "smoke": abrol.SMOKE_RECIPE,
            "short": {"epochs": 10 if name == "tanh-auto" else 2},
            # The paper's slowest start passes 90% at epoch 25.
            "long": {"epochs": 10 if ours else 25},
            "paper": {"epochs": 10 if ours else 100, "validation": abrol.VALIDATION},
        }[budget] | {"learning_rate": rate}
        network, job = size | {"activation": activation}, f"{name}_rate{rate:.2g}"
        found.append(
            abrol.mnist_job(job, network, Start.model_validate(start), recipe, plane, seed)
        )
    return found


def _chosen(rows: Rows) -> dict[str, list[Row]]:
    """Each start's run at its best learning rate."""
    return {
        name: runs[chosen_on_validation(runs) if len(runs) > 1 else 0]
        for name, runs in groups(rows).items()
    }


def conclude(rows: Rows, budget: str) -> Findings:
    numbers = {}
    for name, run in _chosen(rows).items():
        accuracy = column(run, "test_accuracy")
        numbers[name] = {
            "job": next(job for job, own in rows.items() if own is run),
            "epochs": len(run) - 1,
            "accuracy": accuracy[-1],
            "epochs_to_90": first_where(accuracy >= 90),
            "test_accuracy": accuracy,
            "last_plane": run[-1].get("plane"),
        }
    claims = [claim for name in PUBLISHED for claim in _paper_claims(name, numbers[name], budget)]
    claims += [_plane_claim(name, numbers[name], budget) for name in PUBLISHED]
    for activation in abrol.Q_STAR:
        own, (best, epochs) = numbers[f"{activation}-auto"], PUBLISHED[f"{activation}-orthogonal"]
        claims += [
            Claim(
                f"After init_, {activation} passes 90% within one epoch.",
                f"{epochs} epochs at best",
                f"{own['test_accuracy'][1]:.2f}% after one epoch",
                own["test_accuracy"][1] >= 90,
                "This epoch is the first of several, and ends at the peak learning rate.",
                ours=True,
            ),
            Claim(
                f"After init_, {activation} beats the paper's best within 10 epochs.",
                f"{best:.2f}% after 100 epochs",
                f"{own['accuracy']:.2f}% after {own['epochs']} epochs",
                so_far(own["accuracy"] > best, own["epochs"] >= 10),
                ours=True,
            ),
        ]
    return Findings(numbers, claims)


def _paper_claims(name: str, own: dict[str, Any], budget: str) -> list[Claim]:
    accuracy, epochs = PUBLISHED[name]
    reached, ended = own["epochs_to_90"], f"{own['accuracy']:.2f}% after {own['epochs']} epochs"
    return [
        Claim(
            f"{name} passes 90% no later than published.",
            f"epoch {epochs}",
            ended if reached is None else f"epoch {reached}",
            so_far(reached is not None and reached <= epochs, own["epochs"] >= epochs),
        ),
        Claim(
            f"{name} reaches the published accuracy, less 0.5 points.",
            f"{accuracy:.2f}% after 100 epochs",
            ended,
            so_far(own["accuracy"] >= accuracy - 0.5, budget == "paper"),
        ),
    ]


def _plane_claim(name: str, own: dict[str, Any], budget: str) -> Claim:
    plane = own["last_plane"] or {"input": [], "input_ceiling": []}
    pairs = list(zip(plane["input"], plane["input_ceiling"], strict=True))[:-1]
    full = sum(near(bits, ceiling, 1) for bits, ceiling in pairs)
    return Claim(
        f"After training, most hidden layers of {name} are within 1 bit of KDE's largest I(X;M).",
        "all but the last layer",
        f"{full} of the {len(pairs)} measured",
        so_far(2 * full > len(pairs), budget == "paper"),
    )


def draw(rows: Rows) -> drawing.Figures:
    runs = _chosen(rows)
    figure, [axes] = drawing.panels(1, len(abrol.Q_STAR), (4.2, 3.2), sharey=True)
    for ax, activation in zip(axes, abrol.Q_STAR, strict=True):
        for name in sorted(name for name in runs if name.startswith(activation)):
            label = name.split("-")[1].replace("auto", "init_")
            drawing.per_epoch(ax, [runs[name]], "test_accuracy", label)
        drawing.rule(ax, y=PUBLISHED[f"{activation}-orthogonal"][0])
        ax.set(title=f"{activation} (dashed: best published)", xlabel="epoch")
        drawing.legend(ax)
    axes[0].set_ylabel("test accuracy, %")
    yield "accuracy", figure

    figure, grid = drawing.panels(4, len(runs) // 2, (3.2, 2.3), sharex=True, sharey=True)
    for row, activation in zip((0, 2), abrol.Q_STAR, strict=True):
        for place, name in enumerate(sorted(name for name in runs if name.startswith(activation))):
            planes = [each["plane"] for each in runs[name] if "plane" in each]
            shares = np.linspace(0, 1, len(planes))[:, None].repeat(len(planes[0]["input"]), 1)
            for offset, label in enumerate(("label", "probe")):
                points = abrol.draw_plane(grid[row + offset][place], planes, label, shares)
            grid[row][place].set_title(name)
    abrol.label_planes(grid)
    figure.colorbar(points, ax=figure.axes, label="share of training", aspect=50)
    yield "planes", figure
