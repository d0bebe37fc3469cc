"""The paper's three estimates of the exponent beside the true one, after every epoch."""

from typing import Any

import numpy as np

import eoc
from eoc.experiments import drawing
from eoc.experiments.claims import Claim, Findings
from eoc.experiments.curves import Rows, Runs, column, groups, mean_curve
from eoc.experiments.learning.loop import training_job
from eoc.experiments.learning.measures import Subject, estimates
from eoc.experiments.learning.settings import Recipe, Training
from eoc.experiments.papers.shared.feng import SMOKE_RECIPE
from eoc.experiments.runs.jobs import Job, Row

_DATA = {"mlp2-100": "fashion-mnist", "cnn5": "cifar-10"}
_LABELS = {
    "log_jacobian_norm": "1: ln Jacobian norm",
    "product_radius": "2: product's radius",
    "separation_rate": "3: separation",
    "lyapunov": "true exponent",
}
_TOLERANCE = 0.1
_AGREEMENT = 0.9


def jobs(budget: str, seed: int) -> list[Job]:
    # Seeds, epochs and orbits, for the MLP and then the CNN.
    sizes = {
        "smoke": ((1, 1, 1), (1, 1, 1)),
        "short": ((3, 20, 16), (1, 6, 2)),
        "paper": ((10, 20, 100), (10, 20, 100)),
    }[budget]
    found = []
    for (network, data), (seeds, epochs, orbits) in zip(_DATA.items(), sizes, strict=True):
        recipe = Recipe.model_validate(
            (SMOKE_RECIPE if budget == "smoke" else {}) | {"epochs": epochs}
        )
        options = {"orbits": orbits, "window": [4, 8] if budget == "smoke" else [100, 200]}
        for own in range(seed, seed + seeds):
            training = Training(
                data=data,
                architecture=network,
                recipe=recipe,
                measure={"methods": options},
                seed=own,
            )
            found.append(
                training_job(f"{network}_seed{own}", training, measures={"methods": methods})
            )
    return found


def methods(subject: Subject, orbits: int, window: list[int]) -> Row:
    """All four estimates on the same orbits, once training has begun."""
    if subject.rows[-1]["epoch"] == 0:
        return {}
    operator, states = subject.operator(orbits)
    found = eoc.dynamics.compare_methods(
        operator, states, window=(window[0], window[1]), orbits=orbits, seed=subject.seed
    )
    return {"phase": found.phase, "separation_reliable": found.reliable} | estimates(
        found, *_LABELS
    )


def _numbers(runs: Runs) -> dict[str, Any]:
    trained = [row for rows in runs for row in rows[1:]]
    norm, product, separation, true = (column(trained, key) for key in _LABELS)

    def gap(first: np.ndarray, second: np.ndarray) -> float:
        both = np.isfinite(first) & np.isfinite(second)
        return float(np.abs(first[both] - second[both]).mean()) if both.any() else np.inf

    positive = np.array([norm, product, separation]) > 0
    return {
        "measurements": len(trained),
        "gap_1_to_2": gap(norm, product),
        "gap_1_to_true": gap(norm, true),
        "gap_2_to_true": gap(product, true),
        "same_sign": float((positive == positive[0]).all(axis=0).mean()),
        **{key: mean_curve(runs, key)[0] for key in _LABELS},
    }


def conclude(rows: Rows, budget: str) -> Findings:
    numbers = {network: _numbers(runs) for network, runs in groups(rows).items()}
    claims = []
    for network, own in numbers.items():
        claims += [
            Claim(
                f"On {network}, methods 1 and 2 are on average within {_TOLERANCE} nats a step.",
                "equivalent",
                f"{own['gap_1_to_2']:.3f}; from the true exponent, method 1 is "
                f"{own['gap_1_to_true']:.3f} off and method 2 {own['gap_2_to_true']:.3f}",
                own["gap_1_to_2"] <= _TOLERANCE,
                "Method 1 is the exponent only if the Jacobians act as independent random "
                "matrices, and a trained network's do not.",
            ),
            # Method 3 saturates and underflows, so only its sign can be compared.
            Claim(
                f"On {network}, all three have one sign after {_AGREEMENT:.0%} of the epochs.",
                "the same transition",
                f"{own['same_sign']:.0%} of {own['measurements']}",
                own["same_sign"] >= _AGREEMENT,
            ),
        ]
    return Findings(numbers, claims)


def draw(rows: Rows) -> drawing.Figures:
    figure, [axes] = drawing.panels(1, len(_DATA), (4.6, 3.5))
    phases: set[str] = set()
    for ax, (network, runs) in zip(axes, groups(rows).items(), strict=True):
        for key, label in _LABELS.items():
            drawing.per_epoch(ax, runs, key, label)
        drawing.rule(ax, y=0)
        phases |= drawing.shade_phases([ax], runs)
        ax.set(title=network, xlabel="epoch", ylabel="nats a step")
    drawing.legend(axes[0])
    drawing.phase_legend(figure, phases)
    yield "methods", figure
