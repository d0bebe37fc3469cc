"""Tiles of a Gaussian kernel matrix, at the speed of float32 and the accuracy of float64.

A tile is one float32 matrix product, |a|² + |b|² - 2ab. That cancels badly on long vectors, so
there it only screens, and the pairs near enough to matter are recomputed in float64.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from eoc.probe.products import fastest_linear

# Kernels below 2 ** _FLOOR count as zero. Its fourth power is still a normal float32.
_FLOOR = -30.0
# The squared lengths up to which each precision keeps an exponent right to about 3e-5.
FLOAT32_REACH, _FLOAT64_REACH = 2.0**8, 2.0**36


@dataclass(frozen=True)
class Block:
    """Rows, scaled so that the kernel of a and b is 2 ** (lift(a) + lift(b) - |a - b|² / 2).

    Only the float32 form is kept. `load(rows)` gives float64 rows again when they are needed.
    """

    load: Callable[[slice], Tensor]
    rows: slice
    lift: Tensor
    rough: Tensor
    size: float

    @classmethod
    def of(cls, load: Callable[[slice], Tensor], rows: slice, lift: Tensor | None = None) -> Block:
        """The block of `rows`, whose `size` is their greatest squared length."""
        exact = load(rows)
        lift = exact.new_zeros(len(exact)) if lift is None else lift
        size = float(torch.linalg.vector_norm(exact, dim=1).max()) ** 2
        return cls(load, rows, lift, _extended(exact, lift, torch.float32), size)

    def part(self, start: int, stop: int | None = None) -> Block:
        """A run of its rows."""
        within, rows = slice(start, stop), range(self.rows.start, self.rows.stop)[start:stop]
        place = slice(rows.start, rows.stop)
        return Block(self.load, place, self.lift[within], self.rough[within], self.size)

    @cached_property
    def swapped(self) -> Tensor:
        """`rough`, as the second factor of a product."""
        return _swapped(self.rough)


def kernel_tile(
    down: Block, across: Block, reach: float, leave_out: Callable[[Tensor], object] | None
) -> Tensor | None:
    """The kernel between two blocks, or None if all of it is negligible.

    Args:
        reach: The largest `size` at which float32 is good enough.
        leave_out: Sets the exponents of unwanted pairs to -inf.
    """
    size = max(down.size, across.size)
    exponent = fastest_linear(down.rough, across.swapped)
    if size > 1e30:  # The product may have overflowed, so it rules nothing out.
        exponent.zero_()
    if leave_out is not None:
        leave_out(exponent)
    if size > reach:
        lowest = _FLOOR - min(size, 1e30) * 2e-7 * (4 + math.sqrt(down.rough.shape[1]))
        if exponent.amax() < lowest:
            return None
        exponent = _recomputed(down, across, exponent > lowest, size)
    return torch.threshold_(exponent, _FLOOR, -math.inf).exp2_()


def _recomputed(down: Block, across: Block, near: Tensor, size: float) -> Tensor:
    left, right = down.load(down.rows), across.load(across.rows)
    if near.count_nonzero() > near.numel() / 64 and size < _FLOAT64_REACH:
        second = _swapped(_extended(right, across.lift, torch.float64))
        exponent = (_extended(left, down.lift, torch.float64) @ second.T).float()
        return exponent.where(near, -math.inf)
    exponent = torch.full_like(near, -math.inf, dtype=torch.float32)
    for pairs in near.nonzero().split(max(1, 2**18 // left.shape[1])):
        rows, columns = pairs.unbind(1)
        squares = (left[rows] - right[columns]).square_().sum(1)
        exponent[rows, columns] = (down.lift[rows] + across.lift[columns] - squares / 2).float()
    return exponent


def _extended(rows: Tensor, lift: Tensor, dtype: torch.dtype) -> Tensor:
    """(row, offset, 1), whose product with another's (row, 1, offset) is the exponent."""
    offset = lift - torch.linalg.vector_norm(rows, dim=1).square() / 2
    result = rows.new_empty(len(rows), rows.shape[1] + 2, dtype=dtype)
    result[:, :-2], result[:, -2], result[:, -1] = rows, offset, 1
    return result


def _swapped(extended: Tensor) -> Tensor:
    return torch.cat([extended[:, :-2], extended[:, -2:].flip(1)], 1)
