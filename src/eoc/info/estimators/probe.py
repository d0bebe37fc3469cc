"""The label information that a classifier can decode."""

import dataclasses

import numpy as np
from numpy.random import Generator

from eoc.info.estimator import Estimator
from eoc.info.result import Information
from eoc.info.variables import Classes, Values
from eoc.info.verdict import Trouble, judged, tolerance
lazy from eoc.info.numerics.decoding import held_out_gain

_FEWEST_IN_A_CLASS = 4
_MOST_CLASSES = 1024


@dataclasses.dataclass(frozen=True, repr=False)
class Probe(Estimator):
    """Decodable label information: H(Y) less the held-out cross-entropy of a classifier.

    That is a lower bound on I(Y;M) in any dimension, up to sampling error. The classifier is a
    calibrated blend of linear discriminants and nearest-neighbour votes, cross-fitted in five
    folds. A chaotic network may keep all its information and still score 0, which is the point:
    nothing simple can learn from it. Time grows as rows × units², and as rows² up to 16,384 rows.
    """

    draws_rows = True

    def about_classes(self, x: Values, y: Classes, random: Generator) -> Information:
        # Pooling classes is a function of Y, so the result stays a lower bound.
        rank = np.argsort(np.argsort(-y.counts, kind="stable"))
        common = (y.counts >= _FEWEST_IN_A_CLASS) & (rank < _MOST_CLASSES)
        pooled = Classes.of(np.where(common[y.codes], y.codes + 1, 0))
        usable = pooled.sizes >= _FEWEST_IN_A_CLASS
        terms = np.zeros(len(y))
        if usable.any() and len((kept := pooled.take(usable)).counts) > 1:
            terms[usable] = held_out_gain(x if usable.all() else x.take(usable), kept, random)
        trouble = None
        if y.entropy - pooled.entropy > tolerance(y.entropy):
            trouble = Trouble(
                "ceiling",
                f"{(~common).sum():,} classes are too rare to learn and were pooled, which leaves "
                f"a ceiling of {pooled.entropy:.2f} of the labels' {y.entropy:.2f} bits. "
                "Use more rows or fewer classes.",
            )
        return judged(self, terms, trouble, ceiling=y.entropy, kind="lower bound", upper=y.entropy)
