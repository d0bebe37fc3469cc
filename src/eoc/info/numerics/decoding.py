"""A cross-fitted classifier, for `Probe`.

Everything that needs no labels (scaling, principal axes, neighbour lists) is computed once for all
folds. A fold's labels enter none of the class means, votes or weights that predict that fold.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.random import Generator
from scipy.optimize import nnls
from torch import Tensor

from eoc.core.progress import progress
from eoc.info.transforms import normal_scores, sketched, standardised, varying
from eoc.info.variables import Classes, Values
from eoc.probe.precision import full_precision
from eoc.probe.products import fastest_linear

_FOLDS = 5
_MOST_UNITS = 2048
_RIDGES = (1e-4, 1e-2, 0.3, 10.0)
_NEIGHBOURS = (4, 12, 40, 128)
_PRINCIPAL_AXES = 30
# Up to this width, neighbours are sought among normal scores, which heavy tails do not distort.
_NARROW = 16
_CALIBRATION_ROWS = 2048
_INDEX_BITS = 14
_BUCKETS = 1024
_SHARPNESSES = (1.0, 1.5, 2.5, 5.0)
_MIXES = (0.01, 0.04, 0.1, 0.2, 0.35, 0.5)
_MOST_STEPS, _CLOSE_ENOUGH = 30, 2e-4


def held_out_gain(values: Values, classes: Classes, random: Generator) -> np.ndarray:
    """log2 q(y_i | x_i) - log2 p(y_i) for each row, where q has not seen the label of row i."""
    order = random.permutation(len(values))
    values, codes = varying(values), classes.codes[order]
    folds = np.empty(len(codes), int)
    folds[np.argsort(codes, kind="stable")] = np.arange(len(codes)) % _FOLDS
    device = values.device
    with full_precision(device), progress("Decoding labels", _FOLDS + 2) as advance:
        points, spread = _principal_coordinates(values, order, random)
        advance()
        space = points[:, -_PRINCIPAL_AXES:]
        if values.width <= _NARROW:
            space = torch.from_numpy(normal_scores(values).array[order]).float().to(device)
        neighbours = _nearest(space)
        advance()
        labels, fold_of = torch.from_numpy(codes).to(device), torch.from_numpy(folds).to(device)
        prior = torch.from_numpy(classes.counts / len(codes)).float().to(device)
        gain = prior.new_empty(len(codes))
        for fold in range(_FOLDS):
            # Held-out rows get a class of their own, which every sum then drops.
            known = labels.masked_fill(fold_of == fold, len(prior))
            opinions = _experts(points, spread, neighbours, known, prior)
            calibration = (fold_of != fold).nonzero()[:_CALIBRATION_ROWS, 0]
            predict = _calibrated(opinions(calibration), labels[calibration], prior)
            for rows in (fold_of == fold).nonzero()[:, 0].split(_CALIBRATION_ROWS):
                gain[rows] = predict(opinions(rows), labels[rows])
            advance()
    return gain.cpu().numpy().astype(float)[np.argsort(order)]


def _principal_coordinates(
    values: Values, order: np.ndarray, random: Generator
) -> tuple[Tensor, Tensor]:
    """The standardised rows on their principal axes, and the variance of each axis, rising."""
    scaled = standardised(values, np.float32)
    scaled = sketched(Values(scaled.clip(-8, 8, out=scaled)), _MOST_UNITS, random).array
    rows = torch.from_numpy(scaled).to(values.device)
    rows -= rows.mean(0)
    rows /= torch.linalg.vector_norm(rows).clamp(min=1e-30) / rows.numel() ** 0.5
    if len(rows) < rows.shape[1]:
        spread, axes = torch.linalg.eigh((rows @ rows.T).double() / len(rows))
        points = (axes * (spread.clamp(min=0) * len(rows)).sqrt()).float()
    else:
        spread, axes = torch.linalg.eigh((rows.T @ rows).double() / len(rows))
        points = fastest_linear(rows, axes.T.float().contiguous())
    return points[torch.from_numpy(order)], spread.clamp(min=0).float()


def _nearest(space: Tensor) -> Tensor:
    """Near rows of each row, nearest first, among the first 16,384.

    Each distance carries its row's number in its lowest bits, and only the least of each of 1,024
    buckets is sorted. That misses a few far neighbours, which a vote does not feel.
    """
    count = min(len(space), 2**_INDEX_BITS)
    squares = space.square().sum(1, keepdim=True)
    queries = torch.cat([space, squares, torch.ones_like(squares)], 1)
    reference = space.new_zeros(
        count + (-count % _BUCKETS if count > _BUCKETS else 0), queries.shape[1]
    )
    reference[:count, :-2], reference[:count, -1:] = -2 * space[:count], squares[:count]
    reference[:, -2], reference[count:, -1] = 1, 1e30
    numbers = torch.arange(len(reference), dtype=torch.int32, device=space.device)
    keep = min(_NEIGHBOURS[-1], count - 1)
    nearest = torch.empty(len(space), keep, dtype=torch.int16, device=space.device)
    for start in range(0, len(space), 128):
        distances = fastest_linear(queries[start : start + 128], reference)
        distances.diagonal(start).fill_(torch.inf)
        keys = distances.view(torch.int32).bitwise_and_(-(2**_INDEX_BITS)).bitwise_or_(numbers)
        keys = keys.reshape(len(keys), -1, min(count, _BUCKETS)).amin(1)
        if keys.is_cpu:  # NumPy sorts with vector instructions, many times faster.
            keys.numpy().sort()
        else:
            keys = keys.sort().values
        nearest[start : start + 128] = keys[:, :keep] & (2**_INDEX_BITS - 1)
    return nearest


def _experts(
    points: Tensor, spread: Tensor, neighbours: Tensor, known: Tensor, prior: Tensor
) -> Callable[[Tensor], Tensor]:
    """A function from rows to (experts, classes, rows) log-odds, made without a row's own label."""
    count = len(prior)
    sizes = known.bincount(minlength=count + 1)[:count].float()
    sums = points.new_zeros(count + 1, points.shape[1]).index_add_(0, known, points)[:count]
    root = prior.sqrt()[:, None]
    means = sums / sizes[:, None] * root
    # The covariance within classes is the total less that of the means: Woodbury's identity
    # inverts it through a matrix of classes by classes.
    precision = 1 / (spread + spread.new_tensor(_RIDGES)[:, None])
    directions = means * precision[:, None]
    overlap = directions @ means.T
    explained, axes = torch.linalg.eigh(overlap.double())
    sharpen = (axes / (1 - explained.clamp(max=0.98))[:, None] @ axes.mT).float()
    offset = (overlap * sharpen).sum(2, keepdim=True) / (2 * prior[:, None])

    def opinions(rows: Tensor) -> Tensor:
        chosen, own = points[rows], known[rows]
        scores = directions @ chosen.T
        is_own = own == torch.arange(count, device=own.device)[:, None]
        leverage = (precision @ chosen.square_().T)[:, None] * root
        scores += is_own * (scores - leverage) / (sizes[:, None] - 1)
        found = list(sharpen @ scores / root - offset)

        voters = known[neighbours[rows].long()]
        votes = points.new_zeros(len(rows), count + 1)
        for start, stop in zip((0, *_NEIGHBOURS), _NEIGHBOURS, strict=False):
            ring = voters[:, start:stop]
            votes.scatter_add_(1, ring, votes.new_ones(1, 1).expand(ring.shape))
            found.append(torch.log1p(votes[:, :count] / prior).T)
        stacked = torch.stack(found)
        return stacked - stacked.mean(1, keepdim=True)

    return opinions


def _calibrated(
    opinions: Tensor, labels: Tensor, prior: Tensor
) -> Callable[[Tensor, Tensor], Tensor]:
    """A function from the experts' opinions and the true labels to each row's gain in bits.

    Mislabelled rows make a softmax timid everywhere. A sharper one that is mixed with the prior
    then does better, and with the least mix no surprise can cost more than log2(rows).
    """
    weights = _blend(opinions, labels, prior)
    mixes = prior.new_tensor([1 / len(labels), *_MIXES])[:, None, None]

    def gains(opinions: Tensor, labels: Tensor) -> Tensor:
        odds = torch.tensordot(weights, opinions, 1)
        beliefs = [
            (sharpness * odds + prior.log()[:, None]).softmax(0).gather(0, labels[None])
            for sharpness in _SHARPNESSES
        ]
        return torch.log2((1 - mixes) * torch.cat(beliefs) / prior[labels] + mixes).flatten(0, 1)

    best = gains(opinions, labels).mean(1).argmax()
    return lambda opinions, labels: gains(opinions, labels)[best]


def _blend(opinions: Tensor, labels: Tensor, prior: Tensor) -> Tensor:
    """The non-negative weights on the experts' log-odds that predict `labels` best."""
    count, rows = len(opinions), len(labels)
    scale = opinions.square().mean((1, 2)).sqrt().clamp(min=1e-6)
    opinions = opinions / scale[:, None, None]
    flat, identity = opinions.flatten(1), np.eye(count)
    truth = opinions.gather(1, labels.expand(count, 1, rows)).mean((1, 2))

    def evaluate(weights: np.ndarray) -> tuple[float, Tensor]:
        logits = (flat.new_tensor(weights) @ flat).view(-1, rows) + prior.log()[:, None]
        log_belief = logits.log_softmax(0)
        surprise = -float(log_belief.gather(0, labels[None]).mean())
        return surprise + weights @ weights / (2 * rows), log_belief.exp_()

    weights = np.zeros(count)
    loss, belief = evaluate(weights)
    # Newton's method, in which each step is a non-negative least-squares problem.
    for _ in range(_MOST_STEPS):
        expected = (opinions * belief).sum(1, keepdim=True)
        deviations = ((opinions - expected) * belief.sqrt()).flatten(1)
        curvature = ((deviations @ deviations.T).cpu().double().numpy() + identity) / rows
        slope = (expected.mean((1, 2)) - truth).cpu().numpy() + weights / rows
        root = np.linalg.cholesky(curvature + 1e-5 * curvature.max() * identity)
        step = (
            nnls(root.T, root.T @ weights - np.linalg.solve(root, slope), maxiter=1000)[0] - weights
        )
        while (promised := -slope @ step) > _CLOSE_ENOUGH:
            new_loss, belief = evaluate(weights + step)
            if new_loss < loss:
                weights, loss = weights + step, new_loss
                break
            step /= 2
        if promised <= _CLOSE_ENOUGH:
            break
    return flat.new_tensor(weights) / scale
