"""x <- tanh(gain W x) with random W, over gain and size."""

from typing import Any

import numpy as np
import torch

import eoc
from eoc.core import style
from eoc.core.seeds import derive_seed, torch_generator
from eoc.dynamics.maps import RandomTanh
from eoc.experiments import drawing
from eoc.experiments.claims import Claim, Findings, near
from eoc.experiments.curves import Rows, column, first_where
from eoc.experiments.runs.jobs import Job, Row, scan

_CYCLES = ("periodic", "quasiperiodic")
_STACKED = ("fixed_point", *_CYCLES, "undecided", "chaotic")
_TOLERANCE = 0.1


def jobs(budget: str, seed: int) -> list[Job]:
    sizes, draws, step, steps = {
        "smoke": ([8, 16], 2, 0.6, 60),
        "short": ([32, 128, 512, 2048], 12, 0.05, 1500),
        "paper": ([16, 32, 64, 128, 256, 512, 1024, 2048, 4096], 50, 0.02, 4000),
    }[budget]
    gains = np.linspace(0.7, 2.5, round(1.8 / step) + 1).round(2).tolist()
    seeds = [derive_seed(seed, f"draw {draw}") for draw in range(draws)]
    return [scan(f"size{n}", _network, seeds, size=n, gains=gains, steps=steps) for n in sizes]


def _network(seed: int, size: int, gains: list[float], steps: int) -> Row:
    network = RandomTanh(size, 1.0, seed=seed)
    start = torch.randn(1, size, generator=torch_generator(seed, "start"))
    found = eoc.bifurcation(network, start, gains, steps=steps, burn_in=steps // 2, seed=seed)
    # The origin is fixed at every gain, and its Jacobian is the gain times W.
    radius = eoc.dynamics.fixed_point(network, torch.zeros(1, size), seed=seed).spectral_radius
    return {
        "size": size,
        "gains": gains,
        "phase": found.phase,
        "lyapunov": found.lyapunov.value,
        "unstable_from": 1 / radius,
        **_attractors(network, start, torch.tensor(gains)[:, None], steps // 4),
    }


def _attractors(network: RandomTanh, start: torch.Tensor, gains: torch.Tensor, steps: int) -> Row:
    """At each gain, the attractor's spread, and |J|_F / sqrt(N) at its mean (the paper's Eq. 3)."""
    states = [start.expand(len(gains), -1)]
    for _ in range(2 * steps):
        states = [*states[-steps + 1 :], network(states[-1], gains)]
    variance, mean = torch.var_mean(torch.stack(states), dim=0)
    slopes = gains * (1 - network(mean, gains) ** 2)
    norms = (slopes**2 * network.weight.square().sum(dim=1)).mean(dim=1).sqrt()
    return {"spread": variance.mean(dim=1).sqrt(), "norm_at_mean": norms}


def _numbers(draws: list[Row]) -> dict[str, Any]:
    gains, phases = np.array(draws[0]["gains"]), np.array([row["phase"] for row in draws])
    shares = {phase: (phases == phase).mean(axis=0) for phase in _STACKED}
    widths = np.isin(phases, _CYCLES).sum(axis=1) * (gains[1] - gains[0])
    onset = first_where(shares["chaotic"] >= 0.5)
    curves = {
        key: column(draws, key).mean(axis=0) for key in ("lyapunov", "spread", "norm_at_mean")
    }
    return {
        "size": draws[0]["size"],
        "gains": gains,
        "shares": shares,
        "band_width": widths.mean(),
        "band_width_stderr": widths.std(ddof=1) / len(widths) ** 0.5,
        "unstable_from": np.median(column(draws, "unstable_from")),
        "chaotic_from": None if onset is None else gains[onset],
        "norm_at_onset": None if onset is None else curves["norm_at_mean"][onset],
        **curves,
    }


def _analytic_edge() -> float:
    return float(eoc.meanfield.critical_point("tanh", bias_var=0.0).weight_var ** 0.5)


def conclude(rows: Rows, budget: str) -> Findings:
    numbers = {job: _numbers(draws) for job, draws in rows.items()}
    sizes, edge = list(numbers.values()), _analytic_edge()
    largest = sizes[-1]

    def listed(key: str) -> str:
        values = ("none" if own[key] is None else f"{own[key]:.2f}" for own in sizes)
        return ", ".join(f"{v} at N = {own['size']}" for v, own in zip(values, sizes, strict=True))

    onsets = [own["chaotic_from"] or np.inf for own in sizes]
    claims = [
        Claim(
            "The band of gains with cycles is under half as wide at the largest size as at the "
            "smallest.",
            "it narrows as N grows",
            listed("band_width"),
            largest["band_width"] < sizes[0]["band_width"] / 2,
        ),
        Claim(
            f"At the largest size the spectral radius crosses 1 within {_TOLERANCE} of the "
            "analytic edge.",
            f"gain {edge:g} for infinite N",
            listed("unstable_from"),
            near(largest["unstable_from"], edge, _TOLERANCE),
        ),
        Claim(
            "The gain from which half the networks are chaotic falls toward that edge as N grows.",
            f"gain {edge:g} for infinite N",
            listed("chaotic_from"),
            onsets == sorted(onsets, reverse=True) and edge <= onsets[-1] < onsets[0],
        ),
        Claim(
            f"At the largest size, chaos begins where the norm at the attractor's mean is within "
            f"{_TOLERANCE} of 1.",
            "norm 1 (Eq. 3)",
            listed("norm_at_onset"),
            near(largest["norm_at_onset"], 1, _TOLERANCE),
            "Eq. 3 is the limit of large N, and the norm at the onset nears it slowly.",
        ),
    ]
    return Findings(numbers | {"analytic_edge": edge}, claims)


def draw(rows: Rows) -> drawing.Figures:
    sizes, edge = [_numbers(draws) for draws in rows.values()], _analytic_edge()
    figure, grid = drawing.panels(len(sizes), 1, (7.0, 1.3), sharex=True)
    for (ax,), own in zip(grid, sizes, strict=True):
        colours = [style.PHASE_COLOURS[phase] for phase in _STACKED]
        ax.stackplot(own["gains"], *own["shares"].values(), colors=colours, alpha=0.8)
        drawing.rule(ax, x=edge)
        ax.plot([own["unstable_from"]], [0.5], "D", color="white", markeredgecolor=style.INK)
        ax.set(ylabel=f"N = {own['size']}", ylim=(0, 1), xlim=own["gains"][[0, -1]])
    ax.set_xlabel("gain (dashed: the analytic edge; diamond: median gain of spectral radius 1)")
    drawing.phase_legend(figure, set(_STACKED), alpha=0.8)
    yield "phases", figure

    figure, [axes] = drawing.panels(1, 3, (3.6, 3.0))
    quantities = (("lyapunov", "exponent", 0), ("spread", "spread", None))
    for ax, (key, label, level) in zip(
        axes, (*quantities, ("norm_at_mean", "Jacobian norm at the mean", 1)), strict=True
    ):
        for own in sizes:
            ax.plot(own["gains"], own[key], label=f"N = {own['size']}")
        drawing.rule(ax, x=edge)
        drawing.rule(ax, y=level)
        ax.set(xlabel="gain", ylabel=label)
    drawing.legend(axes[0])
    yield "attractors", figure
