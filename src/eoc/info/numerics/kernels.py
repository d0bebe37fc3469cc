"""Sums of a Gaussian kernel over all pairs of rows, one tile at a time."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from eoc.core.errors import EocError
from eoc.core.progress import progress
from eoc.info.numerics.tiles import FLOAT32_REACH, Block, kernel_tile
from eoc.info.variables import Classes, Values
from eoc.probe.precision import full_precision

_MOST_ROWS = 1_000_000
# Tall tiles multiply fastest, and narrow ones waste little along the diagonal.
_DOWN, _ACROSS = 2048, 512
_MOST_RECTANGLES = 16
_LOG2_E = math.log2(math.e)


def pair_sums(values: Values, classes: Classes | None, variance: float) -> np.ndarray:
    """Sum exp(-|m_i - m_j|² / 2v) over j other than i.

    Returns:
        Shape (2, 2, rows): for v = `variance` and a quarter of it; over all j, and over the j of
        i's class.
    """
    count = len(values)
    with full_precision(values.device), progress("Summing kernels", count**2 / 2) as advance:
        layout = _Layout(values, classes, variance)
        sums = torch.zeros(2, 2, count, dtype=torch.float64, device=values.device)
        # Each pair is computed once, below the diagonal, and counts for both its rows.
        above = sums.new_ones(min(count, _ACROSS), min(count, _ACROSS), dtype=torch.bool).triu()

        def leave_out_above(exponent: Tensor) -> None:
            width = exponent.shape[1]
            exponent[:width].masked_fill_(above[:width, :width], -math.inf)

        for number, start, across in layout.strips():
            for down in (layout.blocks[number].part(start), *layout.blocks[number + 1 :]):
                is_own = down.rows.start == across.rows.start
                tile = kernel_tile(down, across, FLOAT32_REACH, leave_out_above if is_own else None)
                advance(len(down.rough) * len(across.rough))
                if tile is None:
                    continue
                for power in range(2):
                    if power:
                        tile.square_().square_()
                    for scope, rows, columns, part in layout.parts(tile, down, across):
                        sums[power, scope, down.rows][rows] += part.sum(1)
                        sums[power, scope, across.rows][columns] += _column_sums(part)
    return sums.cpu().numpy()[:, :, np.argsort(layout.order)]


def noisy_sums(
    values: Values, classes: Classes | None, variance: float, draws: int, random: Generator
) -> np.ndarray:
    """For z = m_i + noise, sum N(z; m_j, v) / N(z; m_i, v) over j other than i.

    Returns:
        Shape (2, rows, draws): over all j, and over the j of i's class.
    """
    count, device = len(values), values.device
    with full_precision(device), progress("Sampling noise", count * draws) as advance:
        layout = _Layout(values, classes, variance)
        sums = torch.zeros(2, count, draws, dtype=torch.float64, device=device)

        def add(number: int, start: int, strip: Block, draw: int) -> None:
            centres = strip.load(strip.rows)
            noise = torch.from_numpy(random.normal(0, _LOG2_E**0.5, centres.shape)).to(device)
            noisy = Block.of(lambda _: centres + noise, strip.rows, noise.square().sum(1) / 2)

            def leave_out_own(exponent: Tensor) -> None:
                exponent.diagonal(-start).fill_(-math.inf)

            for down in layout.blocks:
                own = leave_out_own if down is layout.blocks[number] else None
                # Monte Carlo noise hides far more rounding than a formula does.
                if (tile := kernel_tile(down, noisy, 64 * FLOAT32_REACH, own)) is not None:
                    for scope, _, columns, part in layout.parts(tile, down, noisy):
                        sums[scope, strip.rows, draw][columns] += _column_sums(part)

        for number, start, strip in layout.strips():
            for draw in range(draws):
                add(number, start, strip, draw)
                advance(len(strip.rough))
    return sums.cpu().numpy()[:, np.argsort(layout.order)]


class _Layout:
    """The rows in an order that puts classes together, cut into blocks."""

    def __init__(self, values: Values, classes: Classes | None, variance: float) -> None:
        count, device = len(values), values.device
        if count > _MOST_ROWS:
            raise EocError(
                f"This estimator compares all pairs of rows, and takes at most {_MOST_ROWS:,}, not "
                f"{count:,}. Pass a random subset, or use KSG, EDGE or Binning."
            )
        order = np.arange(count) if classes is None else np.argsort(classes.codes, kind="stable")
        # A median, since one wild row would drag the mean away from all the others.
        centre = torch.tensor(np.median(values.sample(63), axis=0), device=device).double()
        scale = math.sqrt(_LOG2_E) / math.sqrt(variance)

        def load(rows: slice) -> Tensor:
            raw = torch.from_numpy(values.array[order[rows]]).to(device)
            return raw.double().sub_(centre).mul_(scale)

        starts = range(0, count, _DOWN)
        self.blocks = [Block.of(load, slice(start, min(start + _DOWN, count))) for start in starts]
        self.order, self._codes = order, None if classes is None else classes.codes[order]

    def strips(self) -> Iterator[tuple[int, int, Block]]:
        """Narrow runs of rows, each with the number of its block and its start within it."""
        for number, block in enumerate(self.blocks):
            for start in range(0, len(block.rough), _ACROSS):
                yield number, start, block.part(start, start + _ACROSS)

    def parts(
        self, tile: Tensor, down: Block, across: Block
    ) -> Iterator[tuple[int, slice, slice, Tensor]]:
        """The whole tile in scope 0. In scope 1, a rectangle for each class, or a mask for many."""
        whole = slice(None)
        yield 0, whole, whole, tile
        if self._codes is None:
            return
        first, second = self._codes[down.rows], self._codes[across.rows]
        shared = range(max(first[0], second[0]), min(first[-1], second[-1]) + 1)
        if len(shared) > _MOST_RECTANGLES:
            left, right = (torch.from_numpy(codes).to(tile.device) for codes in (first, second))
            yield 1, whole, whole, tile * (left[:, None] == right)
            return
        for code in shared:
            rows, columns = (slice(*v.searchsorted([code, code + 1])) for v in (first, second))
            yield 1, rows, columns, tile[rows, columns]


def _column_sums(tile: Tensor) -> Tensor:
    """Summed band by band, so that each thread stays on the rows that are in its own cache."""
    return tile.unflatten(0, (math.gcd(len(tile), 16), -1)).sum(1).sum(0)
