"""Operations that have no formula on single numbers, in terms of those that have."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from eoc.dynamics.compiler.formulas import LOWERED
from eoc.dynamics.compiler.tape import aten


def decomposition(op: Any) -> Callable[..., Any] | None:
    """What to record in the place of `op`, if anything."""
    if op in _CORE:
        return _CORE[op]
    if op.__name__.partition(".")[0].rstrip("_") in LOWERED or op not in _torchs():
        return None
    return _torchs()[op]


@functools.cache
def _torchs() -> Any:
    return torch.export.default_decompositions()


def _variance_and_mean(
    x: Tensor, dim: Any = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    squares = (x - x.mean(dim, keepdim=True)).square().sum(dim, keepdim)
    freedom = x.numel() // squares.numel() - (1 if correction is None else correction)
    return squares / freedom, x.mean(dim, keepdim)


def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).erf())


def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    return torch.where(x > 0, scale * x, alpha * scale * (input_scale * x).expm1())


def _softmax(x: Tensor, dim: int, _half_to_float: bool) -> Tensor:
    weights = (x - x.amax(dim, keepdim=True)).exp()
    return weights / weights.sum(dim, keepdim=True)


def _log_softmax(x: Tensor, dim: int, _half_to_float: bool) -> Tensor:
    shifted = x - x.amax(dim, keepdim=True)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


def _layer_norm(x: Tensor, shape: list[int], weight: Any, bias: Any, eps: float) -> Any:
    variance, mean = _variance_and_mean(x, list(range(-len(shape), 0)), correction=0, keepdim=True)
    inverse = (variance + eps).rsqrt()
    y = (x - mean) * inverse
    y = y if weight is None else y * weight
    return y if bias is None else y + bias, mean, inverse


def _group_norm(
    x: Tensor, weight: Any, bias: Any, rows: int, channels: int, _: int, groups: int, eps: float
) -> Any:
    grouped = x.reshape(rows, groups, -1)
    y, mean, inverse = _layer_norm(grouped, [grouped.shape[2]], None, None, eps)
    y = y.reshape(rows, channels, -1)
    y = y if weight is None else y * weight[:, None]
    y = y if bias is None else y + bias[:, None]
    return y.reshape(x.shape), mean[..., 0], inverse[..., 0]


def _padded(x: Tensor, widths: list[int], value: float = 0) -> Any:
    if min(widths) < 0:
        return NotImplemented
    for axis, ends in enumerate(zip(widths[::2], widths[1::2], strict=True), 1):
        before, after = (
            [x.new_zeros(*x.shape[:-axis], width, *x.shape[x.ndim - axis + 1 :]) + value]
            if width
            else []
            for width in ends
        )
        x = torch.cat([*before, x, *after], -axis)
    return x


# Torch's table stops at its core set of operators, which these belong to.
_CORE: dict[Any, Callable[..., Any]] = {
    aten.var_mean.correction: _variance_and_mean,
    aten.var.correction: lambda *args, **kwargs: _variance_and_mean(*args, **kwargs)[0],
    aten.gelu.default: _gelu,
    aten.elu.default: _elu,
    aten.leaky_relu.default: lambda x, slope=0.01: torch.where(x > 0, x, slope * x),
    aten._softmax.default: _softmax,
    aten._log_softmax.default: _log_softmax,
    aten.native_layer_norm.default: _layer_norm,
    aten.native_group_norm.default: _group_norm,
    aten.constant_pad_nd.default: _padded,
}
