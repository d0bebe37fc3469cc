"""Train a BatchNorm and the ReLU after it in two passes each way, on bfloat16 maps.

PyTorch's own kernels for them take a quarter of a step of a ResNet or DenseNet on a CPU.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from eoc.core.compiling import jit

# The kernels take so many pixels as one row, since a pixel's few channels would not fill a vector.
_PIXELS = 16

_kernel = jit(nogil=True, error_model="numpy")


@_kernel
def _widened(bits: Any) -> Any:
    return np.uint32(np.uint32(bits) << 16).view(np.float32)


@_kernel
def _rounded(value: Any) -> Any:
    """The bits of the nearest bfloat16, with ties to even."""
    bits = np.float32(value).view(np.uint32)
    return np.uint16(np.uint32(bits + np.uint32(0x7FFF) + ((bits >> 16) & 1)) >> 16)


@_kernel
def _spread(by_channel: Any) -> Any:
    row = np.empty((_PIXELS, len(by_channel)), np.float32)
    for pixel in range(_PIXELS):
        for channel in range(len(by_channel)):
            row[pixel, channel] = by_channel[channel]
    return row.ravel()


@_kernel
def _means(sums: Any, rows: int) -> Any:
    means = np.zeros(len(sums) // _PIXELS)
    for pixel in sums.reshape(_PIXELS, -1):
        for channel in range(len(means)):
            means[channel] += pixel[channel]
    return means / (rows * _PIXELS)


@_kernel
def _forward(x: Any, weight: Any, bias: Any, eps: float, floor: Any, y: Any) -> Any:
    """Write y, and return each channel's mean and variance."""
    rows, width = x.shape
    # Sums about a typical value keep the variance's digits.
    origin = _spread(np.array([_widened(bits) for bits in x[rows // 2, : len(weight)]]))
    first, second = np.zeros(width, np.float32), np.zeros(width, np.float32)
    for i in range(rows):
        for j in range(width):
            value = _widened(x[i, j]) - origin[j]
            first[j] += value
            second[j] += value * value
    offset = _means(first, rows)
    mean, variance = origin[: len(weight)] + offset, np.maximum(_means(second, rows) - offset**2, 0)
    gain = weight / np.sqrt(variance + eps)
    scale, shift = _spread(gain), _spread(bias - mean * gain)
    for i in range(rows):
        for j in range(width):
            value = _widened(x[i, j]) * scale[j] + shift[j]
            y[i, j] = _rounded(floor if value < floor else value)
    return mean, variance


@_kernel
def _backward(
    x: Any, pull: Any, weight: Any, bias: Any, mean: Any, inverse: Any, floor: Any, to_x: Any
) -> Any:
    """Write the gradient of x, and return those of the weight and the bias."""
    rows, width = x.shape
    gain = weight * inverse
    scale, shift, centre = _spread(gain), _spread(bias - mean * gain), _spread(mean)
    first, second, zero = np.zeros(width, np.float32), np.zeros(width, np.float32), np.float32(0)
    for i in range(rows):
        for j in range(width):
            value, passed = _widened(x[i, j]), _widened(pull[i, j])
            passed = passed if value * scale[j] + shift[j] > floor else zero
            first[j] += passed
            second[j] += passed * (value - centre[j])
    to_bias, to_weight = _means(first, rows), _means(second, rows) * inverse
    level, slope = _spread(to_bias), _spread(to_weight * inverse)
    for i in range(rows):
        for j in range(width):
            value, passed = _widened(x[i, j]), _widened(pull[i, j])
            passed = passed if value * scale[j] + shift[j] > floor else zero
            to_x[i, j] = _rounded((passed - level[j] - (value - centre[j]) * slope[j]) * scale[j])
    count = rows * _PIXELS
    return (to_weight * count).astype(np.float32), (to_bias * count).astype(np.float32)


def _bits(maps: Tensor) -> np.ndarray:
    """A view of channels-last maps."""
    pixels = maps.detach().permute(0, 2, 3, 1).view(torch.uint16).numpy()
    return pixels.reshape(-1, _PIXELS * maps.shape[1])


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, layer: Any, floor: np.float32
    ) -> Tensor:
        y, affine = torch.empty_like(x), (weight.detach().numpy(), bias.detach().numpy())
        mean, variance = _forward(_bits(x), *affine, layer.eps, floor, _bits(y))
        count = x.numel() // len(mean)
        unbiased = variance * count / (count - 1)
        for running, new in ((layer.running_mean, mean), (layer.running_var, unbiased)):
            running.lerp_(torch.from_numpy(new).float(), layer.momentum)
        layer.num_batches_tracked += 1
        ctx.save_for_backward(x)
        ctx.rest = *affine, mean, (variance + layer.eps) ** -0.5, floor
        return y

    @staticmethod
    def backward(ctx: Any, pull: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = ctx.saved_tensors
        pull, to_x = pull.contiguous(memory_format=torch.channels_last), torch.empty_like(x)
        to_affine = _backward(_bits(x), _bits(pull), *ctx.rest, _bits(to_x))
        return to_x, *map(torch.from_numpy, to_affine), None, None


def _normalised(layer: nn.BatchNorm2d, floor: np.float32, x: Tensor) -> Tensor:
    x = x.to(torch.bfloat16).contiguous(memory_format=torch.channels_last)
    return _Normalise.apply(x, layer.weight, layer.bias, layer, floor)


@contextmanager
def fused_batch_norms(model: nn.Module) -> Iterator[None]:
    """For training our own architectures on a CPU. Their maps have a multiple of 16 pixels."""
    rectifiers: dict[nn.Module, nn.Module] = {
        norm: after
        for sequence in model.modules()
        if isinstance(sequence, nn.Sequential)
        for norm, after in pairwise(sequence)
        if type(norm) is nn.BatchNorm2d and type(after) is nn.ReLU
    }
    forwards: dict[nn.Module, Any] = dict.fromkeys(rectifiers.values(), lambda x: x)
    for layer in model.modules():
        if type(layer) is nn.BatchNorm2d:
            floor = np.float32(0 if layer in rectifiers else -np.inf)
            forwards[layer] = partial(_normalised, layer, floor)
    for layer, forward in forwards.items():
        layer.forward = forward
    try:
        yield
    finally:
        for layer in forwards:
            del layer.forward
