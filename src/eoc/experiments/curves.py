"""Numbers out of rows. Rows are strict JSON: infinities are text, and a missing value is None."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.stats import rankdata

from eoc.experiments.runs.jobs import Row

Rows = Mapping[str, list[Row]]
Runs = Sequence[list[Row]]


def column(rows: Sequence[Row], key: str) -> np.ndarray:
    """One value of each row, or one list of each; NaN where there is none."""
    return np.array([row.get(key) for row in rows], dtype=float)


def groups(rows: Rows) -> dict[str, Runs]:
    """Jobs named GROUP_MEMBER, such as the seeds of a network, by group."""
    found: dict[str, list[list[Row]]] = {}
    for name, own in rows.items():
        found.setdefault(name.rpartition("_")[0], []).append(own)
    return dict(found)


def mean_curve(runs: Runs, key: str) -> tuple[np.ndarray, np.ndarray]:
    """The mean over the runs that have a finite value, and its standard error (NaN for one)."""
    values = np.stack([column(rows, key) for rows in runs])
    finite = np.where(np.isfinite(values), values, np.nan)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        error = np.nanstd(finite, axis=0, ddof=1) / np.sqrt(np.isfinite(values).sum(axis=0))
        return np.nanmean(finite, axis=0), error


def commonest(runs: Runs, key: str) -> list[str]:
    """The label that most runs have, row by row. A tie goes to the earlier run."""
    labels = zip(*([row.get(key, "undecided") for row in rows] for rows in runs), strict=True)
    return [Counter(each).most_common(1)[0][0] for each in labels]


def first_where(condition: np.ndarray, start: int = 0) -> int | None:
    """The first index from `start` on at which `condition` holds.

    >>> first_where(np.array([True, False, True]), start=1)
    2
    """
    hits = np.flatnonzero(condition[start:])
    return start + int(hits[0]) if len(hits) else None


def rank_correlation(x: np.ndarray, y: np.ndarray) -> float:
    """Spearman's, over the pairs without a NaN. It is NaN where either side never varies.

    >>> rank_correlation(np.array([1, 2, 3, np.nan]), np.array([np.inf, 5, 4, 9]))
    -1.0
    """
    kept = ~(np.isnan(x) | np.isnan(y))
    if any(len(np.unique(side[kept])) < 2 for side in (x, y)):
        return np.nan
    return float(np.corrcoef(rankdata(x[kept]), rankdata(y[kept]))[0, 1])


def chosen_on_validation(runs: Runs) -> int:
    """Which run ends with the best validation accuracy. The test set has no say."""
    return int(np.argmax([rows[-1]["validation_accuracy"] for rows in runs]))
