"""Run code in a wider floating type than its own tensors have."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from eoc.probe.nested import map_tensors


class _Widening(TorchFunctionMode):
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = map_tensors(self._tensor, (args, kwargs or {}))
        args, kwargs = map_tensors(self._type, (args, kwargs), torch.dtype)
        if func in (Tensor.float, Tensor.half, Tensor.bfloat16):
            return self._tensor(args[0].to(self.dtype))
        result = func(*args, **kwargs)
        return self._tensor(result) if isinstance(result, Tensor) else result

    def _type(self, dtype: torch.dtype) -> torch.dtype:
        narrow = dtype.is_floating_point and dtype.itemsize < self.dtype.itemsize
        return self.dtype if narrow else dtype

    def _tensor(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._type(tensor.dtype))


def widened(function: Callable[..., Any], dtype: torch.dtype) -> Callable[..., Any]:
    """`function`, with every narrower floating tensor that it touches converted to `dtype`."""

    def call(*args: Any) -> Any:
        with _Widening(dtype):
            return function(*args)

    return call
