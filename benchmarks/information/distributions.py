"""Distributions whose information is known, in bits. The trust rules were set on these."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import integrate, special, stats

LN2 = math.log(2)


@dataclass(frozen=True)
class Case:
    """`sample(rows, random)` gives (x, y). With `noise_var`, the truths are those of x + noise."""

    name: str
    dimensions: int
    sample: Callable
    truth: float | None
    noise_var: float | None = None
    input_truth: float | None = None
    easy: bool = False


def normal(width, rho, pairs=None, warp=None, name="normal"):
    """The first `pairs` columns are correlated. `warp` is invertible, so it changes nothing."""
    pairs = width if pairs is None else pairs
    strength = rho * (np.arange(width) < pairs)

    def sample(rows, random):
        x, noise = random.normal(size=(2, rows, width))
        y = strength * x + np.sqrt(1 - strength**2) * noise
        return (x, y) if warp is None else (warp(x), warp(y))

    truth = -pairs * math.log2(1 - rho**2) / 2
    easy = warp is None and rho <= (0.9 if width == 1 else 0.6) and width <= 2
    return Case(f"{name} {width}+{width}, {pairs} at {rho}", width, sample, truth, easy=easy)


def uniform_band(half_width):
    def sample(rows, random):
        x = random.random(rows)
        return x, x + random.uniform(-half_width, half_width, rows)

    nats = half_width - math.log(2 * half_width) if half_width <= 0.5 else 1 / (4 * half_width)
    return Case(f"uniform band {half_width}", 1, sample, nats / LN2)


def student(width, freedom):
    def entropy(k):
        half, both = freedom / 2, (freedom + k) / 2
        constant = special.gammaln(half) - special.gammaln(both) + k / 2 * np.log(freedom * np.pi)
        return constant + both * (special.digamma(both) - special.digamma(half))

    def sample(rows, random):
        scale = np.sqrt(random.chisquare(freedom, (rows, 1)) / freedom)
        return tuple(random.normal(size=(2, rows, width)) / scale)

    truth = (2 * entropy(width) - entropy(2 * width)) / LN2
    return Case(f"Student {width}+{width}, {freedom} degrees", width, sample, truth)


def curve(name, function, noise):
    """y = function(x) + Gaussian noise, for x uniform on (0, 1)."""
    centres = function((np.arange(4000) + 0.5) / 4000)
    grid = np.linspace(centres.min() - 6 * noise, centres.max() + 6 * noise, 3000)
    density = stats.norm.pdf(grid[:, None], centres, noise).mean(1)
    nats = integrate.trapezoid(special.entr(density), grid) - stats.norm.entropy(scale=noise)

    def sample(rows, random):
        x = random.random(rows)
        return x, function(x) + noise * random.normal(size=rows)

    return Case(f"{name}, noise {noise}", 1, sample, nats / LN2)


def mixture(name, means, deviations, labels=None, weights=None, noise_var=None, easy=False):
    """Gaussian components, each of one class. The truths are integrals of the exact density."""
    means = np.asarray(means, float)
    count, width = means.shape
    deviations = np.broadcast_to(deviations, means.shape)
    labels = np.arange(count) if labels is None else np.asarray(labels)
    weights = np.full(count, 1 / count) if weights is None else np.asarray(weights)

    def draw(rows, random, spread=deviations):
        which = random.choice(count, rows, p=weights)
        return means[which] + spread[which] * random.normal(size=(rows, width)), labels[which]

    spread = np.sqrt(deviations**2 + (noise_var or 0))
    x, y = draw(40_000, np.random.default_rng(1), spread)
    parts = np.stack(
        [
            -np.square((x - m) / s).sum(1) / 2 - np.log(s).sum()
            for m, s in zip(means, spread, strict=True)
        ],
        1,
    ) + np.log(weights)
    whole = special.logsumexp(parts, 1)
    own = special.logsumexp(np.where(labels == y[:, None], parts, -np.inf), 1)
    truth = np.mean(own - whole - np.log(np.bincount(labels, weights))[y]) / LN2
    input_truth = None
    if noise_var:
        input_truth = (-whole.mean() - width / 2 * (1 + math.log(noise_var))) / LN2
    return Case(name, width, draw, truth, noise_var, input_truth, easy)


def padded(columns, width):
    columns = np.asarray(columns, float).reshape(len(columns), -1)
    return np.pad(columns, [(0, 0), (0, width - columns.shape[1])])


def class_cases(width, noise_var=None):
    random = np.random.default_rng(width)
    easy = width <= 2 and noise_var is None

    def case(name, *args, **kwargs):
        tag = f", noise {noise_var}" if noise_var else ""
        return mixture(f"{name} in {width}{tag}", *args, noise_var=noise_var, easy=easy, **kwargs)

    yield case("no signal", np.zeros((2, width)), 1)
    yield case("two classes", padded([-1, 1], width), 1)
    yield case("two far classes", padded([-4, 4], width), 1)
    yield case("rare class", padded([0, 2], width), 1, weights=[0.9, 0.1])
    yield case("two spreads", np.zeros((2, width)), [[1], [1 + 2 / width**0.5]])
    yield case("ten classes", random.normal(size=(10, width)) * 3 / width**0.5, 1)
    if width > 1:
        corners = [[1, 1], [-1, -1], [1, -1], [-1, 1]]
        yield case("xor", padded(corners, width), 0.5, labels=[0, 0, 1, 1])


def cases():
    for width in (1, 2, 3, 5, 10, 25, 100):
        for rho in (0, 0.3, 0.6, 0.9, 0.99):
            yield normal(width, rho)
        if width > 1:
            yield normal(width, 0.9, pairs=1)
    yield normal(1, 0.99999)
    for width in (1, 2, 3):
        yield normal(width, 0.8, warp=lambda v: v**3, name="cubed")
        yield normal(width, 0.8, warp=lambda v: np.exp(2 * v), name="log-normal")
        yield normal(width, 0.8, warp=special.ndtr, name="uniform margins")
        for freedom in (1, 3):
            yield student(width, freedom)
    for half_width in (0.001, 0.01, 0.1, 0.75):
        yield uniform_band(half_width)
    for waves in (1, 4, 16):
        for noise in (0.05, 0.5):
            yield curve(f"{waves} waves", lambda x, f=waves: np.sin(2 * np.pi * f * x), noise)
    for width in (1, 2, 3, 5, 10, 30, 100):
        yield from class_cases(width)
    for width in (1, 2, 3, 5, 10, 100):
        for noise_var in (0.01, 0.3, width):
            yield from list(class_cases(width, noise_var))[1::2]
            fading = 0.5 ** np.arange(width)
            name = f"linear layer of {width}, noise {noise_var}"
            yield mixture(name, np.zeros((2, width)), fading, noise_var=noise_var)
