"""Follow a `torch.autograd.Function` whose `apply` was bound early, as in `clip = Clip.apply`.

That `apply` is native code, and cannot be replaced. It does look up `forward` at every call.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import Function, forward_ad
from torch.autograd.function import BackwardCFunction, FunctionCtx, FunctionMeta

from eoc.probe.nested import map_tensors, tensors_in
from eoc.probe.switches import replaced


@contextmanager
def watching_forwards(perform: Callable[..., Any]) -> Iterator[None]:
    """Repeat each such call through `perform(function, args, kwargs)`.

    The real call's result takes the marks and the perturbation of the repeat's.
    """
    last, own_jvp = threading.local(), BackwardCFunction.apply_jvp

    def watched(cls: Any) -> Callable[..., Any]:
        declared = next(vars(base)["forward"] for base in cls.__mro__ if "forward" in vars(base))
        forward = declared.__get__(None, cls)

        @functools.wraps(forward)
        def run(*args: Any, **kwargs: Any) -> Any:
            # Only `apply` turns forward mode off.
            if torch._C._is_fwd_grad_enabled() or not torch._C._is_torch_function_mode_enabled():
                return forward(*args, **kwargs)
            given = args[1:] if args and isinstance(args[0], FunctionCtx) else args
            with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):
                with torch._C.DisableTorchFunction():
                    copies = map_tensors(_copy, (given, kwargs))
                repeat = perform(_NATIVE_APPLY.__get__(None, cls), *copies)
                with torch._C.DisableTorchFunction():
                    tangents = map_tensors(lambda t: forward_ad.unpack_dual(t).tangent, repeat)
            with torch._C.DisableTorchFunction():
                # Torch would want the perturbation of a view to be a view too.
                unchanged = {id(t): t._version for t in tensors_in(given)}
                result = map_tensors(
                    lambda t: (
                        t.clone() if unchanged.get(id(t)) == t._version or t._is_view() else t
                    ),
                    forward(*args, **kwargs),
                )
            for tensor, twin in zip(tensors_in(result), tensors_in(repeat), strict=True):
                vars(tensor).update(vars(twin))
            last.tangents = [tangents]
            return result

        return run

    def jvp(context: Any, *given: Any) -> Any:
        found = vars(last).pop("tangents", None)
        return found[0] if found else own_jvp(context, *given)

    with (
        replaced(FunctionMeta, "forward", property(watched)),
        replaced(BackwardCFunction, "apply_jvp", jvp),
    ):
        yield


_NATIVE_APPLY = vars(Function)["apply"]


def _copy(tensor: Tensor) -> Tensor:
    """The function may work in place, and must do so to the real arguments only once."""
    if isinstance(tensor, nn.Parameter):
        return tensor
    copy = tensor.clone()
    vars(copy).update(vars(tensor))
    return copy
