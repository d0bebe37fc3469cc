"""The estimators and the plane."""

import math
from functools import cache, partial

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

import eoc
from benchmarks.surface.models import clusters, perceptron
from benchmarks.surface.race import Race, race


def peer(name, *args):
    """One of `benchmarks.information.peers`, imported in its first call."""
    from benchmarks.information import peers

    return getattr(peers, name)(*args)


def bent_pairs(rows, width):
    x, noise = np.random.default_rng(5).standard_normal((2, rows, width))
    return x, np.sinh(0.7 * x + 0.6 * noise)


def layer(rows, width):
    hidden, labels = clusters(rows, width)
    return hidden.tanh().numpy(), labels.numpy()


def between(x, y, name):
    return lambda: eoc.info.mutual_information(x, y, getattr(eoc.info, name)()).value


def of_layer(hidden, labels, name, *settings):
    def ours():
        estimator = getattr(eoc.info, name)(*settings)
        return eoc.info.layer_information(hidden, labels, estimator).input.value

    return ours


def neighbour_peers(x, y):
    names = {"SciPy's trees": "ksg_scipy_tree", "scikit-learn": "ksg_scikit_learn"}
    return {label: partial(peer, name, x, y) for label, name in names.items()}


@race("KSG")
def ksg(large):
    rows, width = (50_000, 2) if large else (800, 2)
    x, y = bent_pairs(rows, width)
    return Race(f"{rows:,} × {width}+{width}", between(x, y, "KSG"), neighbour_peers(x, y), 1e-3)


@race("EDGE")
def edge(large):
    rows = 400_000 if large else 3000
    x, y = bent_pairs(rows, 1)
    others = {"KSG on SciPy's trees": partial(peer, "ksg_scipy_tree", x, y)}
    return Race(f"{rows:,} × 1+1", between(x, y, "EDGE"), others, 0.04)


_pools = cache(ThreadpoolController)


def decoded(hidden, labels):
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    # With more threads, NumPy's pool and SciPy's fight, and it is up to 16 times slower.
    with _pools().limit(limits=1):
        belief = cross_val_predict(LogisticRegression(), hidden, labels, method="predict_proba")
    return np.log2(belief[np.arange(len(labels)), labels] * belief.shape[1]).mean()


@race("Probe")
def probe(large):
    rows, width = (24_000, 256) if large else (900, 12)
    data = layer(rows, width)
    others = {"scikit-learn's logistic": partial(decoded, *data)}
    return Race(f"{rows:,} × {width}", between(*data, "Probe"), others, 0.08)


@race("KDE")
def kde(large):
    rows, width = (12_000, 96) if large else (700, 16)
    data, noise = layer(rows, width), width / 8
    others = {"NumPy, float32": lambda: peer("kde_whole_matrix", *data, noise)[2]}
    return Race(f"{rows:,} × {width}", of_layer(*data, "KDE", noise), others, 1e-3)


@race("NoisyChannel")
def noisy_channel(large):
    rows, width, draws = (8000, 96, 3) if large else (700, 16, 24)
    (hidden, labels), noise = layer(rows, width), width / 8

    def in_torch():
        centres, same, bits = torch.from_numpy(hidden), torch.tensor(labels[:, None] == labels), []
        for _ in range(draws):
            noisy = centres + noise**0.5 * torch.randn_like(centres)
            logs = torch.cdist(noisy, centres).square_() / (-2 * noise)
            whole, within = logs.logsumexp(1), logs.masked_fill(~same, -math.inf).logsumexp(1)
            bits.append([(logs.diagonal() - whole).mean(), (within - whole).mean()])
        return math.log2(rows) + np.mean(bits, 0)[0] / math.log(2)

    ours = of_layer(hidden, labels, "NoisyChannel", noise)
    return Race(f"{rows:,} × {width}", ours, {"torch's `cdist`": in_torch}, 0.03)


@race("Binning")
def binning(large):
    rows, width = (300_000, 24) if large else (3000, 4)
    data = layer(rows, width)
    others = {"NumPy's `unique`": lambda: peer("binning_numpy", *data)[0]}
    return Race(f"{rows:,} × {width}", of_layer(*data, "Binning"), others, 1e-3)


@race("MatrixRenyi")
def matrix_renyi(large):
    rows, width = (1800, 64) if large else (250, 8)
    hidden, labels = layer(rows, width)

    def entropy(gram):
        weights = torch.linalg.eigvalsh(gram / rows).clamp(min=0)
        return math.log2(weights.pow(1.01).sum()) / -0.01

    def in_torch():
        x, same = (
            torch.from_numpy(hidden).double(),
            torch.tensor(labels[:, None] == labels).double(),
        )
        gram = torch.exp(-torch.cdist(x, x).square() / x.var(0, correction=0).sum())
        return entropy(gram) + entropy(same) - entropy(gram * same)

    ours = between(hidden, labels, "MatrixRenyi")
    return Race(f"{rows:,} × {width}", ours, {"torch's `eigvalsh`": in_torch}, 1e-6)


def hooked_plane(model, x, labels):
    found = []
    with torch.no_grad():
        for part in model:
            hidden = (x := part(x)).numpy()
            peer("kde_whole_matrix", hidden, labels, 0.25 * hidden.shape[1] * float(hidden.var()))
            found.append(decoded(hidden, labels))
    return found


def plane_inputs(large):
    rows, depth, width = (5000, 4, 160) if large else (600, 2, 24)
    x, labels = clusters(rows, width)
    return f"MLP {depth} × {width}, {rows:,} rows", perceptron(depth, width), x, labels.numpy()


@race("information_plane")
def plane(large):
    job, *arguments = plane_inputs(large)
    others = {"NumPy and scikit-learn": partial(hooked_plane, *arguments)}
    return Race(job, lambda: eoc.information_plane(*arguments).layers["label"], others, 0.12)


@race("one_unit_information")
def one_unit(large):
    bins = 20_000 if large else 40

    def by_roots():
        from scipy.optimize import brentq
        from scipy.special import entr, ndtr

        levels = np.linspace(-1, 1, bins + 1)[1:-1].tolist()
        cuts = [brentq(lambda x, y=y: math.erf(1.3 * x) - y, -8, 8) for y in levels]
        return entr(np.diff(ndtr([-np.inf, *cuts, np.inf]))).sum() / math.log(2)

    def ours():
        binning = eoc.info.Binning(bins, span=(-1, 1))
        return eoc.info.one_unit_information("erf", 1.3, binning).value

    return Race(f"erf, {bins:,} bins", ours, {"SciPy": by_roots}, 1e-8)


@race("replica")
def replica(large):
    name, depth = ("leaky_relu", 60) if large else ("erf", 3)
    return Race(f"{name}, depth {depth}", lambda: eoc.info.replica(name, depth, 1.9, 1e-3))
