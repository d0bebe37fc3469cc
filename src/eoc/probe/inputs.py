"""A model's inputs: parsed, checked, and copied so that the caller's own stay untouched."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from eoc.core.arrays import in_native_order
from eoc.core.errors import EocError
from eoc.core.signatures import signature
from eoc.probe.isolation import Sandbox, blaming_model, working_dtype
from eoc.probe.nested import map_tensors, tensors_in
from eoc.probe.padding import Padding, is_mask

_FORMS = "Pass a tensor, a tuple of positional arguments, or a mapping of keyword arguments."
_NOT_SIGNAL = ("labels", "position_ids", "token_type_ids", "cache_position")
# Far more than a verdict needs. A token counts as the vector that it will become.
_MOST_SAMPLES, _LEAST_SAMPLES, _MOST_VALUES, _TOKEN_SIZE = 4096, 64, 2**22, 256
_LENGTHS = ("lengths", "lens", "length")


@dataclass(frozen=True)
class Inputs:
    """One batch of arguments for a model.

    Attributes:
        data: the tensors that carry the signal, so not masks, lengths or labels.
        paddings: what the masks say about the places of `data`.
        samples: the batch size.
    """

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    data: list[Tensor]
    paddings: list[Padding]
    samples: int

    @classmethod
    def of(cls, inputs: Any, sandbox: Sandbox) -> Inputs:
        """Check what a user passed, and copy it to the sandbox's device and precision."""
        return cls.viewed(inputs, sandbox).copied(sandbox)

    @classmethod
    def viewed(cls, inputs: Any, sandbox: Sandbox) -> Inputs:
        """Check what a user passed. It is still their memory: choose samples, then `copied`."""
        inputs = map_tensors(_view, map_tensors(from_numpy, inputs, np.ndarray))
        args: tuple[Any, ...]
        if isinstance(inputs, Mapping):
            args, kwargs = (), dict(inputs)
        elif isinstance(inputs, Tensor | PackedSequence):
            args, kwargs = (inputs,), {}
        elif isinstance(inputs, tuple | list):
            args, kwargs = tuple(inputs), {}
        else:
            raise EocError(f"The inputs cannot be {type(inputs).__name__}. {_FORMS}")

        arguments = [*zip(_positional_names(sandbox.model, len(args)), args, strict=True)]
        named = [
            (name, tensor)
            for name, value in (*arguments, *kwargs.items())
            for tensor in tensors_in(value.data if isinstance(value, PackedSequence) else value)
        ]
        # A sparse tensor is structure, such as a graph's adjacency.
        named = [(name, tensor) for name, tensor in named if tensor.layout == torch.strided]
        if not named:
            raise EocError(f"The inputs hold no tensor, or only sparse ones. {_FORMS}")
        data, paddings = _sort_out(named, sandbox.model)
        _check(data, paddings)
        return cls(args, kwargs, data, paddings, _count_samples(data[0], paddings, sandbox.model))

    @property
    def given(self) -> Any:
        """In the form that a user passes."""
        return self.args or self.kwargs

    def copied(self, sandbox: Sandbox) -> Inputs:
        """Copies for the sandbox's device and precision, with zero for NaN at padded places."""
        given = self.args, self.kwargs
        staying = self._staying(sandbox)
        new = {id(t): _copy_for(sandbox, t, id(t) in staying) for t in tensors_in(given)}
        args, kwargs = map_tensors(lambda tensor: new[id(tensor)], given)
        data = [new[id(tensor)] for tensor in self.data]
        for tensor in data if self.paddings else ():
            if tensor.is_floating_point():
                tensor.nan_to_num_(0, 0, 0)
        paddings = [Padding(padding.real.to(data[0].device)) for padding in self.paddings]
        return Inputs(args, kwargs, data, paddings, self.samples)

    def _staying(self, sandbox: Sandbox) -> set[int]:
        """The ids of the tensors that keep their device: packing wants lengths on the host."""
        if self.data[0].device == sandbox.device:  # The caller has placed the batch.
            tensors = tensors_in((self.args, self.kwargs))
            return {id(t) for t in tensors if t.ndim <= 1 and not t.is_floating_point()}
        names = _positional_names(sandbox.model, len(self.args))
        return {
            id(value.batch_sizes if isinstance(value, PackedSequence) else value)
            for name, value in (*zip(names, self.args, strict=True), *self.kwargs.items())
            if isinstance(value, PackedSequence) or name.endswith(_LENGTHS)
        }

    def mapped(self, function: Callable[[Tensor], Tensor]) -> Inputs:
        """The same inputs, with `function` applied to each tensor of `data`."""
        new = {id(tensor): function(tensor) for tensor in self.data}
        args, kwargs = map_tensors(lambda t: new.get(id(t), t), (self.args, self.kwargs))
        return Inputs(args, kwargs, list(new.values()), self.paddings, self.samples)

    def sliced(self, rows: slice) -> Inputs:
        """Some of the samples, if every tensor plainly has a row for each. Otherwise all."""
        tensors = tensors_in((self.args, self.kwargs))
        square = (self.samples, self.samples)  # It may relate places, as a causal mask does.
        if any(
            t.shape[:1] != square[:1] or (t.shape == square and len(tensors) > 1) for t in tensors
        ):
            return self
        cut = {id(tensor): tensor[rows] for tensor in tensors}
        args, kwargs = map_tensors(lambda t: cut[id(t)], (self.args, self.kwargs))
        paddings = [Padding(padding.real[rows]) for padding in self.paddings]
        data = [cut[id(tensor)] for tensor in self.data]
        return Inputs(args, kwargs, data, paddings, len(data[0]))

    def bounded(self, sandbox: Sandbox) -> Inputs:
        """Evenly spaced samples of a whole data set, unless a BatchNorm needs every one."""
        each = (
            sum(t.numel() * (1 if t.is_floating_point() else _TOKEN_SIZE) for t in self.data)
            / self.samples
        )
        most = min(_MOST_SAMPLES, max(_LEAST_SAMPLES, _MOST_VALUES / each))
        if self.samples <= most or sandbox.mode != "eval":
            return self
        return self.sliced(slice(None, None, math.ceil(self.samples / most)))

    def real_places(self, tensor: Tensor) -> Tensor | None:
        """A boolean mask that broadcasts over `tensor`, or None if none of it is padding."""
        masks = (padding.over(tensor) for padding in self.paddings)
        return next((mask for mask in masks if mask is not None), None)

    def feed(self, model: Callable[..., Any]) -> Any:
        """Call the model. Its failure becomes an `EocError`."""
        shapes = ", ".join(f"{tuple(t.shape)} {t.dtype}" for t in self.data).replace("torch.", "")
        with blaming_model(
            f"The model failed on inputs of shape {shapes}; check that it takes them"
        ):
            return model(*self.args, **self.kwargs)


def from_numpy(array: np.ndarray) -> Tensor:
    """A C-ordered tensor of an array's numbers, which may share its memory."""
    if array.dtype.kind not in "biufc":
        raise EocError(f"The inputs hold an array of {array.dtype}, not of numbers. Convert it.")
    array = in_native_order(array)
    dtype = np.float64 if array.dtype == np.longdouble else None
    # An axis of one entry may have a negative stride and still count as ordered.
    reversed_axis = min(array.strides, default=0) < 0
    return torch.from_numpy(np.require(array.copy() if reversed_axis else array, dtype, ["C", "W"]))


def _view(tensor: Tensor) -> Tensor:
    if tensor.is_meta:
        raise EocError("The inputs are on the meta device and have no values. Pass real ones.")
    return tensor.detach()


def _copy_for(sandbox: Sandbox, tensor: Tensor, stays: bool) -> Tensor:
    dtype = tensor.dtype
    if tensor.is_floating_point():
        dtype = sandbox.dtype or working_dtype(dtype)
    device = tensor.device if stays else sandbox.device or tensor.device
    return tensor.to(device, dtype, copy=True)


def _positional_names(model: Any, count: int) -> list[str]:
    names: list[str] = []
    if count > 1 and isinstance(model, nn.Module):
        parameters = signature(model.forward).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return (names + [""] * count)[:count]


def _sort_out(named: list[tuple[str, Tensor]], model: Any) -> tuple[list[Tensor], list[Padding]]:
    """Split the tensors into the signal and what describes its padding."""
    masks = [(n, t) for i, (n, t) in enumerate(named) if (i or "mask" in n) and is_mask(n, t)]
    lengths = [t for n, t in named if n.endswith(_LENGTHS) and t.ndim == 1]
    aside = {id(t) for _, t in masks} | {id(t) for t in lengths}
    signal = {id(t): t for n, t in named if id(t) not in aside and n not in _NOT_SIGNAL}
    data = list(signal.values()) or [named[0][1]]

    found = [Padding.from_mask(name, mask, data) for name, mask in masks if mask.numel()]
    first = data[0]
    if first.ndim >= 2:
        for vector in lengths:
            places = first.shape[1 if first.shape[0] == len(vector) else 0]
            found.append(Padding.from_lengths(vector, places))
    if not masks and not lengths and first.ndim == 2 and not first.is_floating_point():
        found.append(_padding_of_ids(first, model))
    return data, [padding for padding in found if padding is not None]


def _padding_of_ids(ids: Tensor, model: Any) -> Padding | None:
    modules = model.modules() if isinstance(model, nn.Module) else ()
    pad = next((m.padding_idx for m in modules if isinstance(m, nn.Embedding)), None)
    if pad is None:
        return None
    real = ids != pad
    return Padding(real) if real.any() and not real.all() else None


def _check(data: list[Tensor], paddings: list[Padding]) -> None:
    if data[0].numel() == 0:
        shape = tuple(data[0].shape)
        raise EocError(f"The batch is empty (shape {shape}). Pass at least one sample.")
    for tensor in data:
        # A finite sum settles it, and takes no memory.
        if not tensor.is_floating_point() or not tensor.numel() or math.isfinite(tensor.sum()):
            continue
        bad = ~tensor.isfinite()
        for padding in paddings:
            real = padding.over(tensor)
            if real is not None:
                bad &= real
        if bad.any():
            kind = "NaN" if tensor.isnan().any() else "infinite"
            raise EocError(
                f"The inputs hold {kind} values ({int(bad.sum()):,} of {bad.numel():,} are not "
                "finite). Clean the batch, or take another."
            )


def _count_samples(first: Tensor, paddings: list[Padding], model: Any) -> int:
    if paddings:
        return len(paddings[0].real)
    if first.ndim == 0 or (first.ndim == 1 and first.is_floating_point()):
        return 1
    return first.shape[1 if first.ndim == 3 and _takes_time_first(model) else 0]


def _takes_time_first(model: Any) -> bool:
    """Whether the model is itself one of torch's sequence layers in their default layout."""
    sequence_layers = (
        nn.RNNBase,
        nn.MultiheadAttention,
        nn.Transformer,
        nn.TransformerEncoder,
        nn.TransformerEncoderLayer,
        nn.TransformerDecoder,
        nn.TransformerDecoderLayer,
    )
    if not isinstance(model, sequence_layers):
        return False
    return not any(getattr(module, "batch_first", False) for module in model.modules())
