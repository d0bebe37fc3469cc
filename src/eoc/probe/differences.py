"""Jacobian-vector products by central differences, for what has no derivative of its own."""

from collections.abc import Callable, Sequence

from torch import Tensor

from eoc.probe.precision import widest_dtype


def central_difference(
    function: Callable[..., Sequence[Tensor]],
    values: Sequence[Tensor],
    tangents: Sequence[Tensor],
    spacing: float | Tensor,
) -> list[Tensor]:
    """(f(x + h v) - f(x - h v)) / 2h for each result of `function(*values)`, where h is `spacing`.

    The function is given float64 where the device has it, and the slopes come in the type that it
    returns. If it holds narrower tensors of its own, wrap it in `precision.widened`. A tensor of
    spacings, such as one a row, must broadcast against every value and result.

    >>> import torch
    >>> central_difference(lambda x: [x**2], [torch.tensor(3.0)], [torch.tensor(1.0)], 1e-6)
    [tensor(6.0000, dtype=torch.float64)]
    """
    starts = [x.to(widest_dtype(x.device)) for x in values]
    moves = [(x, spacing * v.to(x.dtype)) for x, v in zip(starts, tangents, strict=True)]
    ahead = function(*(x + move for x, move in moves))
    behind = function(*(x - move for x, move in moves))
    return [(a - b) / (2 * spacing) for a, b in zip(ahead, behind, strict=True)]
