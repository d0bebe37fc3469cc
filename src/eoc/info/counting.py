"""Information between discrete variables, from counts."""

import dataclasses

import numpy as np
lazy from scipy.special import digamma

from eoc.info.result import Information
from eoc.info.variables import Classes, Values, Variable
from eoc.info.verdict import Trouble, judged, tolerance


def counted(method: object, x: Classes, y: Classes, remedy: str, remark: str = "") -> Information:
    """H(X) + H(Y) - H(X,Y), with frequencies taken as probabilities."""
    joint = x.crossed(y)
    terms = np.log2(len(x) / x.sizes * joint.sizes / y.sizes)
    value, ceiling = float(terms.mean()), min(x.entropy, y.entropy)

    # A row alone in its cell seems to settle the other variable, whatever that is.
    alone = (x.sizes == 1) | (y.sizes == 1)
    bias = _missing_entropy(joint) - _missing_entropy(x) - _missing_entropy(y)
    doubt = abs(bias) + terms[alone].sum() / len(x)
    trouble = None
    if doubt > 0.7 * tolerance(value):
        trouble = Trouble(
            "ceiling" if value > ceiling - tolerance(ceiling) else "undersampled",
            f"{len(x):,} rows fall in {len(joint.counts):,} cells, so thinly that chance may "
            f"explain {min(doubt, value):.2f} bits, where the ceiling is {ceiling:.2f}. {remedy}",
        )
    return judged(method, terms, trouble, ceiling=ceiling, remark=remark)


def counted_if_discrete(method: object, x: Values, y: Variable) -> Information | None:
    """Count where both variables repeat so much that neighbours or grids would blur them."""
    mostly_unique = isinstance(y, Classes) and len(y.counts) > len(y) / 8
    if not (mostly_unique or all(isinstance(v, Classes) or v.tied.min() > 0.3 for v in (x, y))):
        return None
    symbols = y if isinstance(y, Classes) else y.symbols
    remark = "Equal rows were counted, as for discrete variables."
    result = counted(
        method, x.symbols, symbols, "Use more rows, and pass numbers as floats.", remark
    )
    if result.reliable:
        return result
    # Each variable gives the other away: only more rows can tell how much there is to give.
    same = isinstance(y, Values) and np.array_equal(x.array, y.array)
    matched = (mostly_unique or len(symbols.counts) < len(x)) and np.array_equal(
        x.symbols.sizes, symbols.sizes
    )
    if same or (matched and result.verdict == "ceiling"):
        return dataclasses.replace(result, verdict="ceiling")
    return None


def corrected_terms(x: Classes, y: Classes, joint: Classes) -> np.ndarray:
    """Each row's share of I(X;Y) in bits, with Grassberger's correction for small counts."""

    def log_size(classes: Classes) -> np.ndarray:
        even = classes.counts // 2 * 2
        return (digamma((even + 1) / 2) + np.log(2))[classes.codes]

    return (np.log(len(x)) + log_size(joint) - log_size(x) - log_size(y)) / np.log(2)


def _missing_entropy(classes: Classes) -> float:
    """The jackknife's estimate of how far the counted entropy reads low, in bits."""

    def gain(count: np.ndarray) -> np.ndarray:
        return (count - 1) * np.log2(count / np.maximum(count - 1, 1))

    rows = len(classes)
    rows_by_size = np.bincount(classes.sizes)
    sizes = np.flatnonzero(rows_by_size)
    return float(gain(np.array(rows)) - rows_by_size[sizes] @ gain(sizes) / rows)
