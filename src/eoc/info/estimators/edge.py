"""An ensemble of hashed grids (Noshad, Zeng and Hero)."""

import dataclasses
import math

import numpy as np
from numpy.random import Generator

from eoc.info.counting import corrected_terms, counted_if_discrete
from eoc.info.estimator import Estimator
from eoc.info.estimators.ksg import second_opinion
from eoc.info.result import Information
from eoc.info.transforms import normal_scores, sketched, varying
from eoc.info.variables import Classes, Values, Variable
from eoc.info.verdict import Trouble, judged, mean_and_error, tolerance

_WIDTHS = np.array([1.0, 1.2, 1.45, 1.7, 2.0])
# The least-norm weights that sum to 1 and cancel orders 2 and 4 of the width. Random offsets have
# already cancelled the odd orders.
_WEIGHTS = np.linalg.pinv(np.stack([_WIDTHS**0, _WIDTHS**2, _WIDTHS**4]))[:, 0]
_ROWS_A_CELL = 6
_FINEST, _COARSEST = 2.0**-14, 4.0
_SKETCH_WIDTH = 256
_MOST_CLASS_DIRECTIONS = 64


@dataclasses.dataclass(frozen=True, repr=False)
class EDGE(Estimator):
    """Count pairs in randomly offset grids of several widths, and extrapolate to zero width.

    Columns are mapped to normal scores first, the finest grid is the one that leaves about six
    rows a cell, and what shuffled pairs score is taken off, so independent data read 0. Where
    there are more dimensions than the rows can fill, each half of the rows is projected on the
    most correlated directions of the other half; that finds a part of the information, as a lower
    bound. Time is linear in the rows.
    """

    draws_rows = True

    def about_classes(self, x: Values, y: Variable, random: Generator) -> Information:
        if exact := counted_if_discrete(self, x, y):
            return exact
        ceiling = y.entropy if isinstance(y, Classes) else math.log2(len(x))
        x = normal_scores(varying(x))
        y = y if isinstance(y, Classes) else normal_scores(varying(y))
        dimensions = x.width + (0 if isinstance(y, Classes) else y.width)
        room = max(2, int(math.log(len(x), 5)))
        if dimensions > room and len(x) >= 4:
            partial = Trouble(
                "undersampled",
                f"{len(x):,} rows cannot fill {dimensions} dimensions, so this is only the "
                f"information in the best {room}. For classes, use Probe.",
            )
            terms = _projected_terms(x, y, room, random)
            return judged(self, terms, partial, ceiling=ceiling, kind="lower bound")
        by_width = _terms_by_width(x, y, random)
        terms = _WEIGHTS @ by_width
        trouble = _trouble(terms, by_width, ceiling)
        if trouble is None and len(x) > 3:
            trouble = second_opinion(x, y, max(float(terms.mean()), 0), random)
        return judged(self, terms, trouble, ceiling=ceiling)

    about_values = about_classes


def _trouble(terms: np.ndarray, by_width: np.ndarray, ceiling: float) -> Trouble | None:
    value = float(terms.mean())
    loss, error = mean_and_error(by_width[0] - by_width[-1])
    # Where y is a function of x, each halving adds a whole bit, however many there are already.
    settled = loss - error <= min(3 * tolerance(value), 0.6)
    if settled or ceiling - value < tolerance(value) / 2:
        return None
    return Trouble(
        "ceiling" if loss > 0.9 else "unconverged",
        f"Halving the cells still adds {loss:.2f} bits at the finest grid that the rows can fill, "
        "so the truth is higher. Use more rows, or KSG.",
    )


def _terms_by_width(x: Values, y: Variable, random: Generator) -> np.ndarray:
    """(widths, rows): each row's share of the information, averaged over offsets."""
    from eoc.info.numerics.hashing import cells

    def gridded(variable: Variable, width: float) -> Classes:
        if isinstance(variable, Classes):
            return variable
        offset = random.random(variable.width)
        return cells(variable, lambda rows: np.floor(rows / width + offset))

    def grids(width: float) -> tuple[Classes, Classes, Classes]:
        first, second = gridded(x, width), gridded(y, width)
        return first, second, first.crossed(second)

    fine, coarse = _FINEST, _COARSEST
    for _ in range(6):
        middle = math.sqrt(fine * coarse)
        if len(grids(middle)[2].counts) * _ROWS_A_CELL > len(x):
            fine = middle
        else:
            coarse = middle
    # A fine grid hardly feels its offset; a coarse one does.
    offsets = 8 if coarse > 0.25 else 2
    terms = np.zeros((len(_WIDTHS), len(x)))
    for _ in range(offsets):
        shuffle = random.permutation(len(x))
        for total, factor in zip(terms, _WIDTHS, strict=True):
            first, second, joint = grids(coarse * factor)
            total += corrected_terms(first, second, joint)
            # The bias that remains comes from lone rows. Shuffling dependent data makes many more
            # of those, so it would overstate that bias.
            shuffled = Classes(second.codes[shuffle])
            chance = corrected_terms(first, shuffled, first.crossed(shuffled)).mean()
            total -= min(chance, np.count_nonzero(joint.counts == 1) / len(x))
    return terms / offsets


def _projected_terms(x: Values, y: Variable, room: int, random: Generator) -> np.ndarray:
    first = sketched(x, _SKETCH_WIDTH, random).array
    if isinstance(y, Classes):
        common = np.argsort(-y.counts, kind="stable")[:_MOST_CLASS_DIRECTIONS]
        second = np.equal.outer(y.codes, common).astype(float)
        keep = min(room - 1, max(len(common) - 1, 1))
    else:
        second = sketched(y, _SKETCH_WIDTH, random).array
        keep = min(room // 2, x.width, y.width)
    halves = np.array_split(random.permutation(len(x)), 2)
    terms = np.empty(len(x))
    for fitted, held_out in (halves, halves[::-1]):
        left, right = _canonical_directions(first[fitted], second[fitted])
        a = normal_scores(Values(first[held_out] @ left[:, :keep]))
        b: Variable = y.take(held_out)
        if isinstance(b, Values):
            b = normal_scores(Values(second[held_out] @ right[:, :keep]))
        terms[held_out] = _WEIGHTS @ _terms_by_width(a, b, random)
    return terms


def _canonical_directions(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Columns that project x and y on their most correlated directions, the best first."""

    def whitening(centred: np.ndarray) -> np.ndarray:
        spread, axes = np.linalg.eigh(centred.T @ centred)
        ridge = (spread.mean() or 1.0) * (1e-6 + len(spread) / len(centred))
        return axes / np.sqrt(spread + ridge)

    x, y = x - x.mean(0), y - y.mean(0)
    left, right = whitening(x), whitening(y)
    u, _, vt = np.linalg.svd(left.T @ (x.T @ y) @ right, full_matrices=False)
    return left @ u, right @ vt.T
