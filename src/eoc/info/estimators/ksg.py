"""Nearest-neighbour counts (Kraskov, Stögbauer and Grassberger; Ross for classes)."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from eoc.core.errors import EocError, require_int
from eoc.info.counting import counted, counted_if_discrete
from eoc.info.estimator import Estimator
from eoc.info.estimators.ksg_checks import Evidence, find_trouble
from eoc.info.estimators.mixture import require_noise, varies_within
from eoc.info.result import Information
from eoc.info.transforms import normal_scores, standardised, varying
from eoc.info.variables import Classes, Values, Variable
from eoc.info.verdict import LN2, Trouble, judged, tolerance
lazy from eoc.info.numerics.neighbours import Tree

_JITTER = 1e-10
# Neighbours share their luck: over repeated samples, estimates scatter this much more widely
# than independent terms would.
_SPREAD = 1.3
_FLOAT32_FROM_WIDTH = 8
_WIDE, _MOST_WIDE_ROWS = 20, 1_000_000
_ROWS_FOR_AN_OPINION = 10_000


@dataclasses.dataclass(frozen=True, repr=False)
class KSG(Estimator):
    """ψ(k) + ψ(n) - mean ψ(a_i) - mean ψ(b_i), on standardised columns.

    a_i and b_i count the rows that, in x and in y alone, are nearer to row i than its k-th
    neighbour is in both, in the maximum norm. A seeded jitter breaks ties. It is the best choice
    for a few dimensions, and reads low in many. Time grows from rows × log(rows) in few dimensions
    to rows² × columns in many.

    Args:
        k: The number of neighbours. More lowers the variance and raises the bias.
        noise_var: Add noise of this variance to x, or to the layer. I(X;M) is then the layer's
            entropy (Kozachenko and Leonenko) less the noise's, which has no ceiling. Without
            noise, I(X;M) needs `inputs=`.
    """

    k: int = 3
    noise_var: float | None = None

    draws_rows = True

    @property
    def symmetric(self) -> bool:
        return self.noise_var is None

    def __post_init__(self) -> None:
        self._settle(k=require_int("k", self.k, 1, 1000))
        if self.noise_var is not None:
            self._settle(noise_var=require_noise("noise_var", self.noise_var))

    def about_values(self, x: Values, y: Values, random: Generator) -> Information:
        x = self._noisy(x, random)
        if exact := counted_if_discrete(self, x, y):
            return exact
        self._require_rows(len(x))
        x, y = varying(x), varying(y)
        joint, first, second = _trees([x, y], random)
        psi = _digamma(len(x))

        def terms(k: int, rows: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
            radius = joint.radius(k, rows)
            counts = psi[first.count(radius, rows)] + psi[second.count(radius, rows)]
            return psi[k] + psi[-1] - counts, radius

        return self._judge(terms, x, y, psi[-1] - psi[self.k], random)

    def about_classes(self, x: Values, y: Classes, random: Generator) -> Information:
        x = self._noisy(x, random)
        if exact := counted_if_discrete(self, x, y):
            return exact
        alone = y.sizes == 1
        if alone.all():
            return counted(
                self, x.symbols, y, "Every row is its own class: pass numbers as floats."
            )
        if alone.any():  # They have no neighbour to measure.
            result = dataclasses.replace(self, noise_var=None).about_classes(
                x.take(~alone), y.take(~alone), random
            )
            return _without_lone_rows(dataclasses.replace(result, method=str(self)), alone, y)
        x = varying(x)
        (everyone,) = _trees([x], random)
        members = y.members()
        trees = [Tree(everyone.points[rows]) for rows in members]
        psi = _digamma(len(x))

        def terms(k: int, rows: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
            chosen = slice(None) if rows is None else rows
            wanted = np.zeros(len(x), bool)
            wanted[chosen] = True
            radius = np.empty(len(x), everyone.points.dtype)
            for tree, own in zip(trees, members, strict=True):
                if len(asked := np.flatnonzero(wanted[own])):
                    radius[own[asked]] = tree.radius(min(k, len(own) - 1), asked)
            radius, sizes = radius[chosen], y.sizes[chosen]
            inside = psi[np.minimum(k, sizes - 1)] - psi[everyone.count(radius, rows)]
            return inside + psi[-1] - psi[sizes], radius

        return self._judge(terms, x, y, y.entropy * LN2, random)

    def about_input(
        self, hidden: Values, inputs: Values | None, random: Generator
    ) -> Information | None:
        if self.noise_var is None or (inputs is not None and varies_within(hidden, inputs.symbols)):
            return super().about_input(hidden, inputs, random)
        self._require_rows(len(hidden))
        # A constant unit plus noise has the noise's entropy, which cancels exactly.
        hidden = varying(hidden)
        signal = (hidden.array - hidden.moments[0]) / math.sqrt(self.noise_var)
        tree = Tree(signal + random.standard_normal(signal.shape))
        psi = _digamma(len(hidden))

        def terms(k: int, rows: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
            # Noise that rounding has swallowed leaves twins; the verdict then is "undersampled".
            radius = np.maximum(tree.radius(k, rows), _JITTER)
            volume = hidden.width * np.log(2 * radius / math.sqrt(2 * math.pi * math.e))
            return psi[-1] - psi[k] + volume, radius

        return self._judge(terms, Values(tree.points), None, None, random)

    def _judge(
        self,
        terms: Callable[[int, np.ndarray | None], tuple[np.ndarray, np.ndarray]],
        x: Values,
        y: Values | Classes | None,
        most_nats: float | None,
        random: Generator,
    ) -> Information:
        nats, radius = terms(self.k, None)
        ceiling = None if most_nats is None else float(most_nats / LN2)
        evidence = Evidence(
            x, y, self.k, nats / LN2, radius, ceiling, lambda k, rows: terms(k, rows)[0] / LN2
        )
        trouble = find_trouble(evidence, random)
        return judged(self, evidence.terms, trouble, ceiling=ceiling, spread=_SPREAD)

    def _noisy(self, x: Values, random: Generator) -> Values:
        if self.noise_var is None:
            return x
        return Values(x.array + random.normal(0, math.sqrt(self.noise_var), x.array.shape))

    def _require_rows(self, rows: int) -> None:
        if rows <= self.k:
            raise EocError(f"KSG with k={self.k} needs over {self.k} rows, not {rows}. Lower k.")


def second_opinion(x: Values, y: Variable, bits: float, random: Generator) -> Trouble | None:
    """For estimators on a grid, which cannot see what their cells hide. KSG rarely reads high."""
    if isinstance(y, Classes) and y.entropy - bits < tolerance(bits) / 2:
        return None
    rows = random.choice(len(x), min(len(x), _ROWS_FOR_AN_OPINION), replace=False)
    x, y = normal_scores(x.take(rows)), y.take(rows)
    opinion = KSG().about(x, y if isinstance(y, Classes) else normal_scores(y), random)
    if opinion is None or opinion.value < bits - tolerance(bits) / 2:
        return None
    if opinion.value - (opinion.stderr or 0) - bits > 0.7 * tolerance(bits):
        return Trouble(
            "unconverged",
            f"Nearest neighbours find {opinion.value:.2f} bits, so there is structure that the "
            "cells are too coarse to show. Use KSG.",
        )
    if not opinion.reliable:
        return Trouble(
            opinion.verdict,
            "Nearest neighbours cannot rule out structure that the cells are too coarse to show. "
            "Use more rows or fewer columns.",
        )
    return None


def _digamma(rows: int) -> np.ndarray:
    """ψ(0), ..., ψ(rows), with 0 in place of the pole."""
    return np.concatenate([[0, 0], np.cumsum(1 / np.arange(1, rows))]) - np.euler_gamma


def _trees(variables: list[Values], random: Generator) -> list[Tree]:
    """Trees over all the columns together, and over each variable's if there are two."""
    rows, width = len(variables[0]), sum(variable.width for variable in variables)
    if rows > _MOST_WIDE_ROWS and width >= _WIDE:
        raise EocError(
            f"From {_WIDE} columns on, KSG compares all pairs of rows, and takes at most "
            f"{_MOST_WIDE_ROWS:,}, not {rows:,}. Pass a random subset, or use EDGE."
        )
    parts = [standardised(variable) for variable in variables]
    for part in parts:
        part += _JITTER * random.random(part.shape)
    if width >= _FLOAT32_FROM_WIDTH and all(map(_is_spread, parts)):
        parts = [part.astype(np.float32) for part in parts]
    joint = [np.hstack(parts)] if len(parts) > 1 else []
    return [Tree(points) for points in (*joint, *parts)]


def _is_spread(points: np.ndarray) -> bool:
    """Whether float32, which is twice as fast, still tells the values of every column apart."""
    return bool(Values(Values(points).sample(2048).astype(np.float32) + 4).tied.max() < 0.01)


def _without_lone_rows(result: Information, alone: np.ndarray, y: Classes) -> Information:
    note = f"{alone.sum():,} rows, each alone in its class, were left out. {result.reason}".strip()
    verdict = result.verdict
    if result.reliable and alone.mean() * math.log2(len(y)) > max(0.05, 0.07 * result.value):
        verdict = "undersampled"
    return dataclasses.replace(result, verdict=verdict, reason=note)
