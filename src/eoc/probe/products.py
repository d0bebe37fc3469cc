"""Matrix products through oneDNN, up to twice as fast as torch's MKL on AMD with AVX-512."""

import torch
from torch import Tensor
from torch.nn import functional

# Below this many multiplications oneDNN's cost per call outweighs its faster kernels.
LEAST_PRODUCTS = 800_000


def suits_onednn(weight: Tensor) -> bool:
    return (
        weight.is_cpu
        and weight.dtype == torch.float32
        and weight.layout == torch.strided
        and torch.backends.mkldnn.is_available()
    )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, for a weight that `suits_onednn`. It has no derivative."""
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


def fastest_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, through oneDNN where that pays and nothing needs a gradient."""
    operands = (x, weight) if bias is None else (x, weight, bias)
    # The weight is laid out anew in each call, which only many rows repay.
    pays = weight.ndim == 2 and x.numel() * len(weight) >= 8 * max(
        LEAST_PRODUCTS, 4 * weight.numel()
    )
    if pays and all(suits_onednn(t) and not t.requires_grad for t in operands):
        fits = x.shape[-1] == weight.shape[1] and (bias is None or bias.shape == weight.shape[:1])
        if fits and {type(t) for t in operands} <= {Tensor, torch.nn.Parameter}:
            return linear(*(t.contiguous() for t in operands))
    return functional.linear(x, weight, bias)
