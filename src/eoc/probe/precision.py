"""Run code in more precision than its tensors, or the caller's settings, would give it.

Torch's settings for TF32 and bfloat16 products are process-wide, so they are read here and never
written. None of them touches float64.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from eoc.probe.nested import map_tensors, tensors_in

_PRODUCTS = frozenset({"matmul", "__matmul__", "mm", "bmm", "linear", "tensordot", "einsum"})


def widest_dtype(device: torch.device) -> torch.dtype:
    """float64, on a device that has it."""
    return torch.float32 if device.type == "mps" else torch.float64


def is_reduced(device: torch.device, kind: str = "matmul") -> bool:
    """Whether torch is allowed to round float32 further in a "matmul", a "conv" or an "rnn"."""
    backends: Any = torch.backends
    if device.type == "cuda":
        backend = backends.cuda if kind == "matmul" else backends.cudnn
    elif device.type in ("cpu", "xpu"):
        backend = backends.mkldnn
    else:
        return False
    return getattr(backend, kind).fp32_precision in ("tf32", "bf16")


@contextmanager
def without_autocast(devices: Iterable[torch.device]) -> Iterator[None]:
    """Autocast off in this thread, on these devices and the CPU."""
    with ExitStack() as stack:
        for kind in {"cpu", *(device.type for device in devices)}:
            if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        yield


@contextmanager
def full_precision(device: torch.device | str) -> Iterator[None]:
    """Our own float32 matrix products keep all their digits, whatever the caller has set."""
    device = torch.device(device)
    with without_autocast([device]), _ProductsInFloat64() if is_reduced(device) else nullcontext():
        yield


class _ProductsInFloat64(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        product = getattr(func, "__name__", "") in _PRODUCTS
        if product and any(t.dtype == torch.float32 for t in tensors_in(args)):
            return func(*map_tensors(Tensor.double, args), **kwargs).float()
        return func(*args, **kwargs)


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
