"""Tensors inside the containers and objects that models take and return."""

import copy
import dataclasses
import functools
import weakref
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import torch
from torch import Tensor

_PLAIN = frozenset({int, float, bool, str, type(None), slice, torch.dtype})
_SEQUENCES = (tuple, list)


def tensors_in(value: Any) -> list[Tensor]:
    """Every tensor in `value`, in order."""
    if isinstance(value, Tensor):
        return [value]
    found = []
    for item in _items(value):
        if isinstance(item, Tensor):
            found.append(item)
        elif type(item) not in _PLAIN:
            found += tensors_in(item)
    return found


def map_tensors(function: Callable[[Any], Any], value: Any, kind: Any = Tensor) -> Any:
    """`value` with `function` applied to each tensor, or each instance of `kind`."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, _SEQUENCES):
        items = [map_tensors(function, item, kind) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    if type(value) in _PLAIN:
        return value
    if type(value) is dict:
        return {key: map_tensors(function, item, kind) for key, item in value.items()}
    if isinstance(value, MutableMapping):
        twin = copy.copy(value)
        for key, item in value.items():
            twin[key] = map_tensors(function, item, kind)
        return twin
    if isinstance(value, Mapping):
        return {key: map_tensors(function, item, kind) for key, item in value.items()}
    if (names := _fields(value)) and (kind is not Tensor or tensors_in(value)):
        twin = copy.copy(value)
        for name in names:
            object.__setattr__(twin, name, map_tensors(function, getattr(twin, name, None), kind))
        return twin
    return value


def main_tensor(value: Any) -> Tensor | None:
    """The tensor that stands for a module's input or output: its first floating one."""
    found = [t for t in tensors_in(value) if t.is_floating_point() and t.numel()]
    return next((tensor for tensor in found if tensor.ndim), found[0] if found else None)


def storage_of(tensor: Tensor) -> Any:
    """The memory that a tensor shares with its views. None for a sparse or a wrapped tensor."""
    is_plain = type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
    return tensor.untyped_storage() if is_plain and tensor.layout is torch.strided else None


class ByIdentity[V]:
    """A value for each of some tensors, which neither marks them nor keeps them alive."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[Any, V]] = {}

    def get(self, tensor: Tensor) -> V | None:
        entry = self._entries.get(id(tensor))
        return entry[1] if entry else None

    def __setitem__(self, tensor: Tensor, value: V) -> None:
        # A callback written in Python could swallow a Ctrl-C.
        forget = functools.partial(self._entries.pop, id(tensor))
        self._entries[id(tensor)] = weakref.ref(tensor, forget), value

    def clear(self) -> None:
        self._entries.clear()


def _items(value: Any) -> Any:
    if isinstance(value, _SEQUENCES):
        return value
    if isinstance(value, (dict, Mapping)):
        return value.values()
    return [getattr(value, name, None) for name in _fields(value)]


def _fields(value: Any) -> list[str]:
    """Of a dataclass, or of a batch that moves to a device as a whole, such as one of graphs."""
    if hasattr(type(value), "__dataclass_fields__"):
        return [field.name for field in dataclasses.fields(value)]
    is_batch = hasattr(type(value), "to") and not isinstance(value, (Tensor, torch.nn.Module))
    return list(getattr(value, "__dict__", ())) if is_batch else []
