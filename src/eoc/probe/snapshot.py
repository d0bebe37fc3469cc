"""Note all that a forward pass could change in a model, and put it back afterwards."""

import operator
import sys
from collections import deque
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, UntypedStorage, nn

from eoc.probe.nested import storage_of

# A cache is an object, or a list of objects in one. Further away lie trainers and data sets.
_OBJECT_DEPTH, _MOST_ITEMS = 2, 10_000
_MOST_BUFFER_ELEMENTS = 2**18
_CONTAINERS = (dict, list, set, deque)
_PLAIN = frozenset({int, float, bool, str, type(None)})


class Snapshot:
    """Attributes, containers, generators and tensors. Values are copied only before a write."""

    def __init__(self) -> None:
        self._seen: dict[int, Any] = {}
        self._containers: list[tuple[Any, Any]] = []
        self._empty: list[Any] = []
        self._generators: list[tuple[torch.Generator, Tensor]] = []
        self._tensors: list[tuple[Tensor, Tensor, bool, Tensor | None]] = []
        self._values: dict[UntypedStorage, UntypedStorage | None] = {}

    def add(self, value: Any, depth: int = _OBJECT_DEPTH) -> None:
        """Note `value` and what it holds."""
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        items: Any = ()
        if isinstance(value, _CONTAINERS):
            self._containers.append((value, _content(value)))
            items = value.values() if isinstance(value, dict) else value
        elif isinstance(value, Tensor):
            self._add_tensor(value)
        elif isinstance(value, nn.Module):
            self._containers.append((state := vars(value), dict(state)))
            # FSDP registers its `state_dict` hooks in the first forward pass, and must keep them.
            items, depth = [v for key, v in state.items() if "state_dict" not in key], _OBJECT_DEPTH
            for buffer in value.buffers(recurse=False):
                if buffer.numel() <= _MOST_BUFFER_ELEMENTS:  # BatchNorm's writes are undeclared.
                    self.add(buffer)
                    self.before_write(buffer)
        elif isinstance(value, tuple):
            items = value
        elif isinstance(value, torch.Generator):
            self._generators.append((value, value.get_state()))
        elif depth and _is_users_object(value):
            self.add(vars(value), depth - 1)
        for item in items if len(items) <= _MOST_ITEMS else ():
            if isinstance(item, _CONTAINERS) and not item:  # A module has a dozen of these.
                self._empty.append(item)
            elif type(item) not in _PLAIN:
                self.add(item, depth)

    def before_write(self, tensor: Tensor) -> None:
        """Keep the values of `tensor`, if it is the model's and has not been written to yet."""
        if hasattr(tensor, "to_local"):  # This rank's shard, which FSDP may have moved.
            self._values.setdefault((tensor := tensor.to_local()).untyped_storage())
        storage = storage_of(tensor)
        if storage in self._values and self._values[storage] is None:
            self._values[storage] = UntypedStorage(storage.nbytes(), device="cpu").copy_(storage)

    def restore(self) -> None:
        """Put back whatever changed. It may be called again."""
        for container in filter(None, self._empty):
            container.clear()
        for container, content in self._containers:
            if not _holds(container, content):
                container.clear()
                fill = container.update if isinstance(container, dict | set) else container.extend
                fill(content)
        for generator, state in self._generators:
            generator.set_state(state)
        for storage, values in self._values.items():
            if values is not None:  # Below autograd, so a pending backward pass stays valid.
                storage.copy_(values)
        for tensor, data, requires_grad, grad in self._tensors:
            if tensor.data_ptr() != data.data_ptr() or tensor.shape != data.shape:
                tensor.data = data
            if tensor.requires_grad != requires_grad:
                tensor.requires_grad_() if requires_grad else tensor.detach_()
            if tensor.is_leaf and tensor.grad is not grad:
                tensor.grad = grad

    def _add_tensor(self, tensor: Tensor) -> None:
        if not nn.parameter.is_lazy(tensor) and (storage := storage_of(tensor)) is not None:
            grad = tensor.grad if tensor.is_leaf else None
            self._tensors.append((tensor, tensor.data, tensor.requires_grad, grad))
            self._values.setdefault(storage)
            if grad is not None:
                self.add(grad)


def _content(container: Any) -> Any:
    return dict(container) if isinstance(container, dict) else list(container)


def _holds(container: Any, content: Any) -> bool:
    if isinstance(container, dict):
        return container.keys() == content.keys() and _holds(container.values(), content.values())
    return len(container) == len(content) and all(
        map(operator.is_, container, content, strict=True)
    )


def _is_users_object(value: Any) -> bool:
    """Not a logger, a lock or FSDP's state, which other code relies on as it now is."""
    package = type(value).__module__.partition(".")[0]
    theirs = package == "torch" or package in sys.stdlib_module_names or isinstance(value, type)
    return hasattr(value, "__dict__") and (not theirs or type(value) is SimpleNamespace)
