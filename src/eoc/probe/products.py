"""Matrix products through oneDNN, up to twice as fast as torch's MKL on AMD with AVX-512."""

import torch
from torch import Tensor
from torch.nn import functional

from eoc.probe.precision import is_reduced

# Each call converts its operands to oneDNN's layouts, which fewer than these do not repay.
_FEWEST_ROWS, _FEWEST_MULTIPLICATIONS = 6, 3_000_000


def suits_onednn(weight: Tensor) -> bool:
    """Whether oneDNN can multiply by this tensor, and would do so in full float32."""
    return (
        weight.is_cpu
        and weight.dtype == torch.float32
        and weight.layout == torch.strided
        and torch.backends.mkldnn.is_available()
        and not is_reduced(weight.device)
    )


def repays_onednn(rows: int, weight: Tensor) -> bool:
    return rows >= _FEWEST_ROWS and rows * weight.numel() >= _FEWEST_MULTIPLICATIONS


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, for a contiguous weight that `suits_onednn`."""
    return functional.linear(x.to_mkldnn(), weight, bias).to_dense()


def fastest_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, through oneDNN where that pays and nothing needs a gradient."""
    operands = (x, weight) if bias is None else (x, weight, bias)
    pays = weight.ndim == 2 and repays_onednn(x.shape[:-1].numel(), weight)
    if pays and all(suits_onednn(t) and not t.requires_grad for t in operands):
        fits = x.shape[-1] == weight.shape[1] and (bias is None or bias.shape == weight.shape[:1])
        if fits and {type(t) for t in operands} <= {Tensor, torch.nn.Parameter}:
            return onednn_linear(*(t.contiguous() for t in operands))
    return functional.linear(x, weight, bias)
