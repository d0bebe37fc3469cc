"""The theory, against SciPy's quadrature and roots on `math` functions."""

import math
from functools import cache, partial

import numpy as np
import torch
from numpy.polynomial.hermite_e import hermegauss

import eoc
from benchmarks.surface.race import Race, race

NODES, WEIGHTS = hermegauss(120)
WEIGHTS /= WEIGHTS.sum()


def average(f, q):
    """Of an even function."""
    from scipy.integrate import quad

    half = quad(lambda z: f(math.sqrt(q) * z) * math.exp(-z * z / 2), 0, 8)[0]
    return half * math.sqrt(2 / math.pi)


square = partial(average, lambda x: math.atan(x) ** 2)
gain = partial(average, lambda x: (1 + x * x) ** -2)


def spread(q):
    return average(lambda x: (1 + x * x) ** -4, q) / gain(q) ** 2 - 1


def root(f, low, high):
    from scipy.optimize import brentq

    return brentq(f, low, high)


def settled(weight, bias):
    return root(lambda q: weight * square(q) + bias - q, bias, bias + 2.5 * weight)


settled_once = cache(settled)


def paired(f, q, c):
    """E f(u1) f(u2), by a product of Gauss-Hermite rules."""
    first = math.sqrt(q) * NODES
    second = c * first[:, None] + math.sqrt(1 - c * c) * first
    return (WEIGHTS * f(first)) @ f(second) @ WEIGHTS


def correlation_scale(weight, bias):
    q = settled(weight, bias)
    slope = weight * gain(q)
    if slope > 1:
        c = root(lambda c: (weight * paired(np.arctan, q, c) + bias) / q - c, 0, 1 - 1e-5)
        slope = weight * paired(lambda x: 1 / (1 + x * x), q, c)
    return -1 / math.log(slope)


def against_scipy(name, counts, span, ours, theirs, tolerance=1e-6, peer="SciPy"):
    """`ours` gets all the values at once, and `theirs` one at a time."""

    @race(name)
    def build(large):
        values = np.linspace(*span, counts[large])
        other = {peer: lambda: [theirs(value) for value in values.tolist()]}
        job = f"arctan, {len(values):,} point{'s' * (len(values) > 1)}"
        return Race(job, lambda: ours(eoc.meanfield, values), other, tolerance)


def edge_bias(q):
    return q - square(q) / gain(q)


against_scipy(
    "critical_point",
    (1, 300),
    (0.03, 0.4),
    lambda m, bias: m.critical_point(torch.atan, bias_var=bias).q_star,
    lambda bias: root(lambda q: edge_bias(q) - bias, 0.01, 10),
)
against_scipy(
    "solve",
    (1, 2000),
    (1.3, 3.5),
    lambda m, weight: m.solve(torch.atan, weight, 0.07).chi,
    lambda weight: weight * gain(settled(weight, 0.07)),
)
against_scipy(
    "edge_curve",
    (10, 5000),
    (0.01, 9),
    lambda m, q: m.edge_curve(torch.atan, q).bias_var,
    edge_bias,
)
against_scipy(
    "q_star_for_depth",
    (1, 100),
    (40, 4000),
    lambda m, depths: list(map(partial(m.q_star_for_depth, m.as_activation(torch.atan)), depths)),
    lambda depth: root(lambda q: depth * spread(q) - 0.16, 1e-6, 1),
)
against_scipy(
    "variance_map",
    (50, 5000),
    (0.01, 9),
    lambda m, q: m.variance_map(m.solve(torch.atan, 2.2, 0.07), q).next_q,
    lambda q: 2.2 * square(q) + 0.07,
)
against_scipy(
    "correlation_map",
    (20, 2000),
    (-0.99, 0.99),
    lambda m, c: m.correlation_map(m.solve(torch.atan, 2.2, 0.07), c).next_c,
    lambda c: (2.2 * paired(np.arctan, q := settled_once(2.2, 0.07), c) + 0.07) / q,
    peer="Gauss-Hermite",
)
against_scipy(
    "depth_scales",
    (1, 600),
    (2.6, 3.5),
    lambda m, weight: m.depth_scales(m.solve(torch.atan, weight, 0.07)).correlation,
    partial(correlation_scale, bias=0.07),
    1e-4,
    "SciPy, Gauss-Hermite",
)
against_scipy(
    "jacobian_spread",
    (1, 2000),
    (1.3, 3.5),
    lambda m, weight: m.jacobian_spread(m.solve(torch.atan, weight, 0.07), 50).orthogonal,
    lambda weight: 50 * spread(settled(weight, 0.07)),
)


@race("phase_diagram")
def phase_diagram(large):
    side = 50 if large else 5
    weights, biases = np.linspace(0.7, 3.5, side), np.linspace(0.02, 0.4, side)
    return Race(
        f"arctan, {side} × {side}",
        lambda: eoc.meanfield.phase_diagram(torch.atan, weights, biases).chi,
        {"SciPy": lambda: [[w * gain(settled(w, b)) for w in weights] for b in biases]},
        1e-6,
    )


@race("as_activation")
def as_activation(large):
    job, function = "arctan", torch.atan
    if large:
        job, function = "Six kinks", lambda x: sum((x - k / 2.7).clamp(-0.3, 0.4) for k in range(3))
    return Race(job, lambda: eoc.meanfield.as_activation(function))
