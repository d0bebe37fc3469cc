"""Every use of an interface that torch or Accelerate does not document.

`tests/probe/test_internals.py` has a test for each, which fails when a release changes it.
"""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import torch
from torch import nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm
from torch.utils import _python_dispatch


class DispatchMode(_python_dispatch.TorchDispatchMode):
    """A `TorchDispatchMode` that stays in its thread. Torch's own sets flags for the process."""

    supports_higher_order_operators = True

    def __enter__(self) -> Self:
        _python_dispatch._push_mode(self)
        return self

    def __exit__(self, *_: Any) -> None:
        _python_dispatch._pop_mode()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # `flex_attention` and `torch.cond` run only if they may compile themselves.

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch imports its compiler, which takes a second.


class undispatched:
    """A context without this thread's dispatch modes, for work that is not the model's."""

    def __enter__(self) -> None:
        depth = torch._C._len_torch_dispatch_stack()
        self._modes = [_python_dispatch._pop_mode() for _ in range(depth)]

    def __exit__(self, *_: Any) -> None:
        for mode in reversed(self._modes):
            _python_dispatch._push_mode(mode)


def decomposed(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Run an operator that torch defines by other operators, as those; else `NotImplemented`.

    Autograd does this before a dispatch mode is called, but not in inference mode, nor for the
    operators that the mode itself calls.
    """
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    if not torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key):
        return NotImplemented
    return op.decompose(*args, **kwargs)


def eager() -> AbstractContextManager[Any]:
    """Turn `torch.compile` off in this thread. `set_stance` would turn it off in all of them."""
    compiler = sys.modules.get("torch._dynamo.eval_frame")
    return compiler._use_eager_on_nested_compile() if compiler else nullcontext()


def uncompiled(module: nn.Module) -> nn.Module:
    """The module inside the wrapper that `torch.compile` returns."""
    return module._modules.get("_orig_mod", module)  # type: ignore[return-value]


def uncompiled_name(name: str) -> str:
    """A parameter's name without those wrappers."""
    return name.replace("_orig_mod.", "")


def drop_accelerates_autocast(module: nn.Module) -> None:
    """Accelerate wraps `forward`, and keeps the original beside it. A snapshot undoes this."""
    if "_original_forward" in (state := vars(module)):
        state["forward"] = state["_original_forward"]


def weight_hooks(module: nn.Module) -> dict[str, Any]:
    """By the weight's name, the hooks of pruning and of the older weight and spectral norms."""
    hooks: dict[str, Any] = {}
    for hook in module._forward_pre_hooks.values():
        if isinstance(hook, WeightNorm | SpectralNorm):
            hooks[hook.name] = hook
        elif isinstance(hook, BasePruningMethod):
            hooks[hook._tensor_name] = hook
    return hooks
