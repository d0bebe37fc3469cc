"""Random weight matrices and kernels, laid out as (outputs, inputs, *taps)."""

import math
from typing import Any

import torch
from torch import Tensor

from eoc.probe.precision import full_precision, working_dtype


class Draws:
    """One seeded stream. It is drawn on the host, so that every device gets the same weights."""

    def __init__(self, generator: torch.Generator) -> None:
        self._generator = generator

    def normal(self, shape: tuple[int, ...], like: Tensor) -> Tensor:
        """Standard normal entries, on `like`'s device and in its type, or float32 at least."""
        dtype = working_dtype(like.dtype) if like.is_floating_point() else like.dtype
        drawn = torch.randn(shape, generator=self._generator, dtype=dtype, device="cpu")
        return drawn.to(like.device)

    def orthogonal(self, rows: int, columns: int, like: Tensor, batch: int = 1) -> Tensor:
        """`batch` uniformly random matrices, whose rows or columns are orthonormal."""
        frames = _orthonormalise(self.normal((batch, max(rows, columns), min(rows, columns)), like))
        return frames if rows >= columns else frames.mT

    def narrowing(self, rows: int, frame: Tensor) -> Tensor:
        """Orthonormal rows that span as much as they can of the columns of `frame`."""
        columns = self.normal((len(frame), rows), frame)
        columns[:, : frame.shape[1]] = frame[:, :rows]
        with full_precision(frame.device):
            return self.orthogonal(rows, rows, frame)[0] @ _orthonormalise(columns).T


def _orthonormalise(columns: Tensor) -> Tensor:
    q, r = torch.linalg.qr(columns)
    # Without the signs, QR's result is not uniformly distributed.
    return q * torch.where(r.diagonal(dim1=-2, dim2=-1) < 0, -1, 1).unsqueeze(-2)


def with_unit_gain(weight: Tensor) -> Tensor:
    """Scaled so that the squares of one output's weights sum to 1, on average."""
    return weight * (math.sqrt(len(weight)) / weight.norm())


def at_centre(matrix: Tensor, taps: tuple[int, ...]) -> Tensor:
    """The kernel that applies `matrix` at each place alone, as a delta-orthogonal one does."""
    kernel = matrix.new_zeros(*matrix.shape, *taps)
    centre: Any = (..., *((size - 1) // 2 for size in taps))
    kernel[centre] = matrix
    return kernel


def mirror_outputs(weight: Tensor, outputs: int) -> Tensor:
    """Follow each row by its negative. In an odd width the last unit has no partner."""
    return torch.stack([weight, -weight], 1).flatten(0, 1)[:outputs]


def take_differences(weight: Tensor, pairs: list[int], inputs: int) -> Tensor:
    """Spread the columns over `inputs` units, so that each pair is read by its difference.

    `weight` has a column for each of `read_units(pairs, inputs)`.
    """
    spread = weight.new_zeros(len(weight), inputs, *weight.shape[2:])
    spread[:, read_units(pairs, inputs)] = weight
    spread[:, [unit + 1 for unit in pairs]] = -spread[:, pairs]
    return spread


def read_units(pairs: list[int], inputs: int) -> list[int]:
    """The first of each pair, and the unpaired units.

    An odd width leaves one unit without a partner. It starts unread, since it would bend the map.
    """
    if inputs - 2 * len(pairs) <= 1 and pairs:
        return pairs
    seconds = {unit + 1 for unit in pairs}
    return [unit for unit in range(inputs) if unit not in seconds]
