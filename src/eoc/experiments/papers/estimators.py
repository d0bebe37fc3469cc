"""I(X;M) in random networks without biases, against weight scale and depth, by four estimators."""

from typing import Any

import numpy as np
import torch

import eoc
from eoc import info
from eoc.core.seeds import torch_generator
from eoc.experiments import drawing
from eoc.experiments.claims import Claim, Findings, near
from eoc.experiments.curves import Rows, column
from eoc.experiments.networks import deep_mlp
from eoc.experiments.runs.jobs import Job, Row, scan

_PAIRS = {
    "replica": ("hardtanh", "relu"),
    "KDE": ("tanh", "relu", "hardtanh", "elu"),
    "EDGE": ("tanh", "relu"),
    "KSG": ("hardtanh", "elu"),
}
# KSG has only a footnote in the paper, and on 10,000 rows would take most of the time.
_KSG_ROWS = 2000
_CLASS = {"EDGE": "PlainEDGE"}
# The paper states no noise and no cell width. PlainEDGE's, 1, blurs about as much as this does.
_NOISE_VAR = 0.1
_REPLICA_NOISE_VAR = 1e-5


def jobs(budget: str, seed: int) -> list[Job]:
    width, samples, step, depths, replica_depths = {
        "smoke": (8, 60, 1.0, [1, 2], [1, 2]),
        "short": (1000, 2000, 0.25, [2, 4, 6], [2, 4, 6]),
        # The paper names the depths 2 to 6 only, and its planes have the ceiling of 10,000 rows.
        "long": (1000, 10_000, 0.25, [2, 4, 6], [2, 4, 6]),
        "paper": (1000, 10_000, 0.1, [2, 4, 6, 10, 20, 50], [2, 3, 4, 5, 6, 10]),
    }[budget]
    scales = (step * np.arange(1, round(3 / step) + 1)).round(2).tolist()
    found = []
    for method, activations in _PAIRS.items():
        own: dict[str, Any] = {"depths": replica_depths}
        if method != "replica":
            rows = min(samples, _KSG_ROWS) if method == "KSG" and budget != "paper" else samples
            own = {"method": _CLASS.get(method, method), "width": width, "samples": rows}
            own |= {"depths": depths, "seed": seed}
        work = _replica if method == "replica" else _sampled
        found += [scan(f"{method}_{a}", work, scales, activation=a, **own) for a in activations]
    return found


def _replica(scale: float, activation: str, depths: list[int]) -> Row:
    found = [info.replica(activation, depth, scale**2, _REPLICA_NOISE_VAR) for depth in depths]
    values, reliable = [each.value for each in found], [each.reliable for each in found]
    return {"scale": scale, "depths": depths, "bits": values, "reliable": reliable}


def _sampled(
    scale: float,
    method: str,
    activation: str,
    width: int,
    samples: int,
    depths: list[int],
    seed: int,
) -> Row:
    # Every scale gets the same draws, so that the curves are smooth.
    random = torch_generator(seed, "random network")
    inputs = torch.randn(samples, width, generator=random)
    model = deep_mlp(max(depths), width, activation, inputs=width).requires_grad_(False)
    for parameter in model.parameters():
        parameter.normal_(0, scale / width**0.5 if parameter.ndim > 1 else 0, generator=random)
    estimator = getattr(info, method)(**({} if "EDGE" in method else {"noise_var": _NOISE_VAR}))
    names = [str(2 * depth - 1) for depth in depths]
    plane = eoc.information_plane(model, inputs, layers=names, estimator=estimator, seed=seed)
    # A layer whose values are too extreme to measure has no row.
    table = plane.layers.set_index("name").reindex(names)
    reliable = table["input_reliable"].eq(True)
    errors = {key: table[f"input_{key}"] for key in ("stderr", "lower")}
    return {"scale": scale, "depths": depths, "bits": table["input"], "reliable": reliable} | errors


def conclude(rows: Rows, budget: str) -> Findings:
    scales = column(rows["KDE_tanh"], "scale")
    deepest = {job: column(own, "bits")[:, -1] for job, own in rows.items()}
    unit, double = (int(np.abs(scales - value).argmin()) for value in (1, 2))

    def peak(job: str) -> float:
        """The smallest scale that comes within 1% of the largest value."""
        return float(scales[np.argmax(deepest[job] >= 0.99 * np.nanmax(deepest[job]))])

    def kept(job: str) -> float:
        """The value at the largest scale, as a share of the largest."""
        return float(deepest[job][-1] / max(np.nanmax(deepest[job]), 1e-12))

    def doubts(*names: str) -> str:
        flags = np.concatenate([column(rows[job], "reliable")[:, -1] for job in names])
        return (
            f" ({(flags == 0).sum()} of {len(flags)} values unreliable)" if not flags.all() else ""
        )

    relu = column(rows["replica_relu"], "bits")
    change = relu[:, -1] - relu[:, 0]
    three = ("replica_hardtanh", "KDE_tanh", "EDGE_tanh")
    claims = [
        Claim(
            f"At the greatest depth, {job.replace('_', ' with ')} reaches its maximum within 0.25 "
            "of weight scale 1.",
            "maximum at 1",
            f"at {peak(job):g}{doubts(job)}",
            near(peak(job), 1, 0.25),
            "Where the curve tops out depends on the noise or the cells' width, which the paper "
            "does not state.",
        )
        for job in three
    ]
    claims += [
        Claim(
            "By replica, depth lowers ReLU's information up to scale 1, and raises it from 2 on.",
            "to 0 below √2, growing above",
            ", ".join(f"{change[i]:+.2f} at {scales[i]:g}" for i in (unit, double, -1))
            + " bits a unit"
            + doubts("replica_relu"),
            (change[scales <= 1] < 0).all() and (change[scales >= 2] > 0).all(),
            "At √2 the signal keeps its size, but each ReLU layer still discards information, so "
            "the depths cross at a larger scale.",
        ),
        Claim(
            "Above scale 1 the estimators disagree: the shares of their maxima that they keep at "
            "the largest scale differ by over 0.25.",
            "very different",
            ", ".join(f"{job.split('_')[0]} {kept(job):.2f}" for job in three) + doubts(*three),
            np.ptp([kept(job) for job in three]) > 0.25,
        ),
    ]
    pairs = (("KDE_hardtanh", "KDE_tanh"), ("KDE_elu", "KDE_relu"))
    for first, second in (*pairs, ("KSG_hardtanh", "KDE_hardtanh"), ("KSG_elu", "KDE_elu")):
        both = np.isfinite(deepest[first] + deepest[second])
        with np.errstate(all="ignore"):
            correlation = np.corrcoef(deepest[first][both], deepest[second][both])[0, 1]
        claims.append(
            Claim(
                f"{first} follows {second}: over the scales they correlate above 0.8.".replace(
                    "_", " with "
                ),
                "similar",
                f"{correlation:.2f}{doubts(first, second)}",
                correlation > 0.8,
                "KDE is held at its ceiling of log₂(rows) from a small scale on"
                + (", and this form of KSG has none." if "KSG" in first else "."),
            )
        )
    return Findings(dict(rows), claims)


def _error_bars(rows: list[Row]) -> tuple[np.ndarray, np.ndarray]:
    """Two standard errors each way, and down to the lower bound where there is one."""
    bits = column(rows, "bits")
    error, lower = (
        np.array([row.get(key, [None] * bits.shape[1]) for row in rows], float)
        for key in ("stderr", "lower")
    )
    return np.fmin(bits - 2 * error, lower), bits + 2 * error


def draw(rows: Rows) -> drawing.Figures:
    figure, _ = drawing.panels(2, len(rows) // 2, (2.7, 2.7), sharex=True)
    for ax, (job, own) in zip(figure.axes, rows.items(), strict=True):
        scales, bits, trusted = (column(own, key) for key in ("scale", "bits", "reliable"))
        low, high = _error_bars(own)
        for at, depth in enumerate(own[0]["depths"]):
            values, sure = bits[:, at], trusted[:, at] == 1
            (line,) = ax.plot(scales, values, "o-", ms=4, mfc="white", label=f"depth {depth}")
            ax.vlines(scales, low[:, at], high[:, at], line.get_color(), lw=1, alpha=0.7)
            ax.plot(scales[sure], values[sure], "o", ms=4, color=line.get_color())
        ax.set_title(job.replace("_", ", "))
        ax.set_ylabel("bits a unit" if job.startswith("replica") else "bits")
        drawing.rule(ax, x=2**0.5 if job.endswith("relu") else 1)
        drawing.legend(ax)
    figure.supxlabel(
        "weight scale (hollow: unreliable; bars: 2 standard errors, and down to KDE's lower bound)"
    )
    yield "information", figure
