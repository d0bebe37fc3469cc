"""What we use of torch beyond its documented interface. Each has a test that notices a change."""

from typing import Any, Self

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode


class DispatchMode(TorchDispatchMode):
    """A dispatch mode that only its own thread notices.

    Torch's also sets process-wide flags, which stick when two threads enter and leave in turn.
    """

    def __enter__(self) -> Self:
        _push_mode(self)
        return self

    def __exit__(self, *_: object) -> None:
        _pop_mode()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch imports its compiler, which takes a second.


def decomposed(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Run an operator that torch defines by other operators, as those; else `NotImplemented`.

    Autograd does this before a dispatch mode is called, but not in inference mode, nor for the
    operators that the mode itself calls.
    """
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    if not torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key):
        return NotImplemented
    return op.decompose(*args, **kwargs)
