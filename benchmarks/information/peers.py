"""The usual ways to compute the same numbers, each on as many threads as eoc gets.

Each imports its own library, so that a first call pays for no other.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from eoc.info.numerics.threads import thread_count

K = 3


def kde_whole_matrix(hidden, labels, noise_var):
    """Both bounds of both quantities, in the data's own precision, from one matrix of distances."""
    squares = np.square(hidden).sum(1)
    distances = squares[:, None] + squares - 2 * hidden @ hidden.T
    found = []
    for variance in (4 * noise_var, noise_var):
        kernel = np.exp(distances / (-2 * variance))
        within = sum(
            -np.log2(kernel[np.ix_(rows, rows)].mean(1)).sum() / len(hidden)
            for rows in (np.flatnonzero(labels == label) for label in np.unique(labels))
        )
        whole = -np.log2(kernel.mean(1)).mean()
        found += [whole, whole - within]
    return found


def _ksg(rows, counts):
    from scipy.special import digamma

    return (digamma(K) + digamma(rows) - sum(digamma(c).mean() for c in counts)) / np.log(2)


def ksg_scikit_learn(x, y):
    """Its own function for one column each; otherwise its trees, as that function uses them."""
    from sklearn import neighbors
    from sklearn.feature_selection import mutual_info_regression

    if x.shape[1] == y.shape[1] == 1:
        return mutual_info_regression(x, y[:, 0], n_neighbors=K, random_state=0)[0] / np.log(2)
    x, y = x / x.std(0), y / y.std(0)
    search = neighbors.NearestNeighbors(n_neighbors=K, metric="chebyshev", n_jobs=thread_count())
    radius = np.nextafter(search.fit(np.hstack([x, y])).kneighbors()[0][:, -1], 0)

    def count(part):
        tree = neighbors.KDTree(part, metric="chebyshev")
        return tree.query_radius(part, radius, count_only=True)

    with ThreadPoolExecutor(thread_count()) as pool:
        return _ksg(len(x), pool.map(count, (x, y)))


def ksg_scipy_tree(x, y):
    """Single columns are counted by bisection, which is much faster than a tree."""
    from scipy.spatial import KDTree

    x, y = x / x.std(0), y / y.std(0)
    joint, threads = np.hstack([x, y]), thread_count()
    radius = KDTree(joint).query(joint, [K + 1], p=np.inf, workers=threads)[0][:, 0] * (1 - 1e-11)

    def count(part):
        if part.shape[1] > 1:
            tree = KDTree(part)
            return tree.query_ball_point(part, radius, np.inf, workers=threads, return_length=True)
        order = np.argsort(part[:, 0])
        line, reach = part[order, 0], radius[order]
        return np.searchsorted(line, line + reach, "right") - np.searchsorted(line, line - reach)

    return _ksg(len(x), map(count, (x, y)))


def ksg_scipy_cdist(x, y):
    from scipy.spatial.distance import cdist

    x, y = x / x.std(0), y / y.std(0)

    def count(start):
        first, second = (cdist(part[start : start + 32], part, "chebyshev") for part in (x, y))
        radius = np.partition(np.maximum(first, second), K)[:, K, None]
        return (first < radius).sum(1), (second < radius).sum(1)

    with ThreadPoolExecutor(thread_count()) as pool:
        return _ksg(len(x), np.hstack(list(pool.map(count, range(0, len(x), 32)))))


def binning_numpy(hidden, labels, bins=30):
    low, high = hidden.min(0), hidden.max(0)
    codes = np.minimum((hidden - low) / (high - low) * bins, bins - 1).astype(np.uint8)
    symbols = np.unique(codes.view(f"V{codes.shape[1]}").ravel(), return_inverse=True)[1]

    def entropy(values):
        shares = np.unique(values, return_counts=True)[1] / len(values)
        return -shares @ np.log2(shares)

    own = entropy(symbols)
    return own, own + entropy(labels) - entropy(symbols * (labels.max() + 1) + labels)
