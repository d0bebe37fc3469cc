"""Follow the signal through a model's own `torch.func` transforms, such as `vmap` and `grad`.

Tensors in there are wrappers that cannot be read, so a transform counts as one opaque operation.
What comes out is another tensor, but shares its storage with what was computed inside.
"""

from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch._C import _functorch


def in_transform() -> bool:
    return _functorch.peek_interpreter_stack() is not None


def unwrapped(tensor: Tensor) -> Tensor:
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor


class Origins:
    """What each tensor that was computed inside a transform was computed from."""

    def __init__(self) -> None:
        self._noted: WeakKeyDictionary[Any, tuple[Any, ...]] = WeakKeyDictionary()

    def note(self, tensor: Tensor, origins: Iterable[Any]) -> None:
        if tensor.layout is torch.strided:
            every = (*self.of(tensor), *origins)
            self._noted[tensor.untyped_storage()] = tuple({id(o): o for o in every}.values())

    def of(self, tensor: Tensor) -> tuple[Any, ...]:
        if not self._noted or tensor.layout is not torch.strided:
            return ()
        return self._noted.get(tensor.untyped_storage(), ())
